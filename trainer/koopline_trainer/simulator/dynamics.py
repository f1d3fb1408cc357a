"""One variable as it runs: its disturbance, its sluggishness, its sensor and its operators."""

from collections.abc import Sequence

import numpy as np
from scipy.signal import lfilter, lfilter_zi

from koopline_edge.arrays import Bools, Floats, Ints
from koopline_trainer.simulator.faults import Fault
from koopline_trainer.simulator.plant import Habit, Variable


class Course:
    """Draws the same numbers for each part whatever the setpoints, and however the parts are grouped."""

    def __init__(self, variable: Variable, seed: np.random.SeedSequence) -> None:
        self.variable = variable
        self._process, self._sensor, self._operator = (np.random.default_rng(s) for s in seed.spawn(3))
        self._kept = _share_kept(variable.memory)
        self._disturbance = self._kept * self._process.standard_normal(1)
        lagging = _share_kept(variable.lag)
        self._lag = ([0.0] * variable.dead_time + [1 - lagging], [1.0, -lagging])
        self._lag_state: Floats | None = None
        self._shown: float | None = None
        self._tried = 0.0

    def actual(self, driven: Floats, numbers: Ints, faults: Sequence[Fault]) -> Floats:
        """The true values, given what the variable's rule or setpoint drives it to."""
        if self.variable.lag or self.variable.dead_time:
            if self._lag_state is None:
                self._lag_state = lfilter_zi(*self._lag) * driven[0]
            driven, self._lag_state = lfilter(*self._lag, driven, zi=self._lag_state)
        if self.variable.wander:
            disturbance = self._process.standard_normal(len(driven))
            if self._kept:
                fading = ([np.sqrt(1 - self._kept**2)], [1.0, -self._kept])
                disturbance, self._disturbance = lfilter(*fading, disturbance, zi=self._disturbance)
            driven = driven + self.variable.wander * disturbance
        for fault in faults:
            if fault.kind != "stuck" and not fault.sensor:
                driven = driven + fault.shift(numbers)
        return driven

    def shown(self, actual: Floats, numbers: Ints, faults: Sequence[Fault]) -> Floats:
        """What the sensor or gauge reports."""
        shown: Floats = actual + self.variable.error * self._sensor.standard_normal(len(actual))
        for fault in faults:
            if fault.kind == "stuck":
                before = shown[0] if self._shown is None else self._shown
                shown = _hold(shown, ~fault.covers(numbers), before)
            elif fault.sensor:
                shown = shown + fault.shift(numbers)
        self._shown = shown[-1]
        return shown

    def tried(self, habit: Habit, count: int) -> Floats:
        """How far from the usual setpoint the operators have it for each of the next parts."""
        chance, level = self._operator.random((count, 2)).T
        offsets = _hold(habit.reach * (2 * level - 1), chance < 1 / habit.hold, self._tried)
        self._tried = offsets[-1]
        return offsets


def _share_kept(time_constant: float) -> float:
    return float(np.exp(-1 / time_constant)) if time_constant else 0.0


def _hold(values: Floats, fresh: Bools, before: float) -> Floats:
    """The latest fresh value at each place."""
    latest = np.maximum.accumulate(np.where(fresh, np.arange(len(values)), -1))
    return np.where(latest < 0, before, values[latest])
