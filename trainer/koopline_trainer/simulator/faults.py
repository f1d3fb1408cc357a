"""Faults that can be injected into a simulated line."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from koopline_edge.arrays import Bools, Floats, Ints


@dataclass(frozen=True)
class Fault:
    """A step or a ramp in a variable, which its effects follow, or a sensor stuck at its last value.

    It lasts from the part numbered `start` to the one before `end`. `size` is in the variable's own unit, and
    a ramp reaches it after `ramp` parts. With `sensor`, a step or ramp is only in what the sensor reports.
    """

    name: str
    kind: Literal["step", "ramp", "stuck"]
    start: int
    size: float = 0.0
    ramp: int = 50
    end: int | None = None
    sensor: bool = False

    def covers(self, numbers: Ints) -> Bools:
        return (numbers >= self.start) & (numbers < (np.inf if self.end is None else self.end))

    def shift(self, numbers: Ints) -> Floats:
        grown = np.minimum((numbers - self.start + 1) / self.ramp, 1.0) if self.kind == "ramp" else 1.0
        return np.where(self.covers(numbers), self.size * grown, 0.0)
