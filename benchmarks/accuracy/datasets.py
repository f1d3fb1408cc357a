"""The public data sets, read through the example line files."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from koopline_edge.arrays import Floats
from koopline_edge.config.line import Line
from koopline_edge.config.loading import load
from koopline_trainer.cleaning import Rule, clean
from koopline_trainer.history import read_history
from koopline_trainer.parts import Parts, collect_parts
from tests.support.data import DATA, ROOT


@dataclass(frozen=True)
class DataSet:
    name: str
    files: tuple[str, ...]
    # Applied once to all rows, so that every method is fitted to and scored on the same readings.
    cleaning: Rule
    # Whether the indices share a unit. If not, each one's squared error is divided by its variance.
    one_unit: bool
    # With gauge feedback: one part in this many is read, and its reading arrives this many parts later.
    reading_every: int
    reading_delay: int

    @property
    def line_file(self) -> Path:
        return ROOT / "examples" / self.name / "line.yaml"

    @property
    def paths(self) -> list[Path]:
        paths = [DATA / self.name / name for name in self.files]
        if not all(path.exists() for path in paths):
            raise SystemExit(f"{paths[0]} is missing. The head of {self.line_file} says where to get it.")
        return paths

    def load(self) -> Parts:
        line = load(self.line_file, Line)
        return clean(
            collect_parts(line, read_history(line, self.paths, need_quality=True).events()), self.cleaning
        ).parts

    def units(self, parts: Parts) -> Floats:
        """What each index's squared error is divided by."""
        return np.ones(parts.readings.shape[1]) if self.one_unit else np.nanvar(parts.readings, axis=0)


MCMP = DataSet("mcmp", ("continuous_factory_process.csv",), "paper", True, 60, 30)
PHARMA = DataSet("pharma", ("Process.csv", "Laboratory.csv"), "none", False, 1, 5)
FLOTATION = DataSet("flotation", ("flotation_hourly.csv",), "none", False, 1, 2)
