"""Reads history files for a line."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from koopline_edge.config.line import Line
from koopline_edge.events import PartValues, Samples, label_code, label_text
from koopline_edge.times import SECOND
from koopline_trainer.history.rows import part_events
from koopline_trainer.history.tables import read_table
from koopline_trainer.parts import Parts


@dataclass(frozen=True)
class History:
    parts: Parts
    notes: list[str]

    def events(self, gauge_delay: float | None = 0.0) -> Iterator[PartValues | Samples]:
        readings = None if gauge_delay is None else self.parts.readings
        return part_events(self.parts, readings, gauge_delay or 0.0)


def read_history(line: Line, paths: Sequence[Path], *, need_quality: bool) -> History:
    table = read_table(paths[0])
    for path in paths[1:]:
        table = table.join(read_table(path), on=line.part or line.time, maintain_order="left")
    time = np.arange(len(table)) * SECOND
    if line.time:
        table = table.sort(line.time, maintain_order=True)
        time = table[line.time].dt.epoch("us").to_numpy()
    ids = table[line.part] if line.part else pl.int_range(1, len(table) + 1, eager=True)
    labels = {}
    values = np.full((len(table), len(line.signals) + len(line.quality)), np.nan)
    for column, name in enumerate([*line.signals, *line.quality]):
        if name in line.text_tags:
            texts = [label_text(cell) for cell in table[name]]
            values[:, column] = [label_code(text) for text in texts]
            labels.update(zip(values[:, column].tolist(), texts, strict=True))
        elif name in table.columns:
            values[:, column] = table[name].cast(pl.Float64, strict=False).to_numpy()
    times = np.repeat(time[:, None], len(line.stages), axis=1)
    signals, readings = np.hsplit(values, [len(line.signals)])
    left = np.ones(times.shape, bool)
    return History(Parts(line, ids.cast(pl.String).to_list(), left, times, signals, readings, labels), [])
