"""What a simulated line hands out: what the plant would record, and the truth beside it."""

from dataclasses import dataclass
from math import isnan
from typing import Any

import numpy as np
from numpy.typing import NDArray

from koopline_edge.arrays import Floats, Ints, Plain, Times
from koopline_edge.config.line import Line
from koopline_edge.events import PartValues
from koopline_edge.times import format_times
from koopline_trainer.parts import Parts


@dataclass(frozen=True)
class Passed:
    """Parts that left one stage. Columns are the stage's signals or its quality indices."""

    line: Line
    stage: int
    numbers: Ints
    time: Times
    signals: Floats
    # NaN except for controls.
    setpoints: Floats
    # NaN for the parts that the gauge skipped.
    readings: Floats
    truth: Floats

    @property
    def ids(self) -> list[str]:
        return [f"P{number:06d}" for number in self.numbers.tolist()]

    def event(self) -> PartValues:
        """The signals and readings as the engine takes them, arriving as the parts leave."""
        values = np.hstack([self.signals, self.readings])
        return PartValues(
            self.time, self.time, np.full(len(values), self.stage), self.ids, {self.stage: values}
        )

    def messages(self) -> list[Plain]:
        """A payload for `in/<stage>` for each part."""
        stage = self.line.stages[self.stage]
        names = [*stage.signals, *stage.quality]
        rows = np.hstack([self.signals, self.readings]).tolist()
        return [
            {
                "part": part,
                "time": time,
                "values": {name: value for name, value in zip(names, row, strict=True) if not isnan(value)},
            }
            for part, time, row in zip(self.ids, format_times(self.time), rows, strict=True)
        ]


@dataclass(frozen=True)
class Production:
    """Parts that passed the whole line."""

    parts: Parts
    # Parts by quality indices: the true quality, without the gauge's error.
    truth: Floats
    # Parts by signals, NaN except for controls.
    setpoints: Floats

    @classmethod
    def of(cls, steps: list[Passed]) -> "Production":
        """From a simulation's steps so far. Parts that are still in flight are left out."""
        line = steps[0].line
        by_stage = [[step for step in steps if step.stage == stage] for stage in range(len(line.stages))]
        ids = [part for step in by_stage[-1] for part in step.ids]

        def table(field: str) -> NDArray[Any]:
            columns = [np.concatenate([getattr(step, field) for step in stage]) for stage in by_stage]
            return np.column_stack([column[: len(ids)] for column in columns])

        time = table("time")
        parts = Parts(line, ids, np.ones(time.shape, bool), time, table("signals"), table("readings"), {})
        return cls(parts, table("truth"), table("setpoints"))
