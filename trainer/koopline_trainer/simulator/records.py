"""What a simulated line hands out: what the plant would record, and the truth beside it."""

from dataclasses import dataclass
from math import isnan

import numpy as np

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
    def of(cls, stages: list[Passed]) -> "Production":
        time = np.column_stack([passed.time for passed in stages])
        parts = Parts(
            stages[0].line,
            stages[0].ids,
            np.ones(time.shape, bool),
            time,
            np.hstack([passed.signals for passed in stages]),
            np.hstack([passed.readings for passed in stages]),
            {},
        )
        truth = np.hstack([passed.truth for passed in stages])
        return cls(parts, truth, np.hstack([passed.setpoints for passed in stages]))
