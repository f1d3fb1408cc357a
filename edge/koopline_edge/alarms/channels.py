"""What is watched at one stage. The trainer sets limits on these same channels.

For each signal there are four:
- its *level*, the residual, shows a shift or a drift;
- its *fit*, the residual given the stage's other residuals, shows a sensor that has parted from its neighbours;
- its *drift*, the fit averaged for longer, shows a shift that is small but lasts;
- its *unrest*, the squared innovation given the others, shows jumps and oscillation, also in a signal that wanders.
One more, the Mahalanobis distance of all the stage's innovations, shows small changes in many signals at once.
"""

from functools import cached_property
from math import isnan

import numpy as np

from koopline_edge.alarms.smoothing import previous
from koopline_edge.arrays import Bools, Floats
from koopline_edge.backtrace.pattern import Pattern, complete

# The weight of the latest part in each channel's average.
_WEIGHT = 0.1
_DRIFT_WEIGHT = 0.02


def first_of_jumps(jumped: Bools, jumped_before: bool) -> Bools:
    """The rows to set aside. One part cannot say whether a jump is a step or a glitch, and the next part will."""
    return jumped & ~np.concatenate(([jumped_before], jumped[:-1]))


class Channels:
    def __init__(self, pattern: Pattern, stage: int) -> None:
        self._pattern, self._stage = pattern, stage
        self._fitted = fitted = pattern.stages[stage]
        self.signals = len(fitted.structure)
        self.count = 4 * self.signals + 1
        self.level, self.fit, self.drift, self.unrest = (
            slice(kind * self.signals, (kind + 1) * self.signals) for kind in range(4)
        )
        # The other channels have a sign.
        self.squared = np.arange(self.count) >= self.unrest.start
        self.weights = np.full(self.count, _WEIGHT)
        self.weights[self.drift] = _DRIFT_WEIGHT
        # A setpoint's step is no surprise to the stage, and is judged against its own past alone.
        stepwise, precision = (
            pattern.habits.stepwise[pattern.line.signal_columns[stage]],
            fitted.innovation_precision,
        )
        alone = np.diag(np.diag(np.linalg.inv(precision)) ** -0.5)
        self._to_unrest = np.where(stepwise, alone, precision / np.sqrt(np.diag(precision)))
        self._to_distance = fitted.precision_given(stepwise)
        fit = fitted.residual_precision / np.sqrt(np.diag(fitted.residual_precision))
        self.from_residuals = np.hstack([np.eye(self.signals), fit, fit])
        self._from_signals = fitted.structure.T @ self.from_residuals
        self._lag = fitted.lag.T.copy()

    @property
    def gains(self) -> Floats:
        """What each channel makes of one standard unit in its own signal."""
        fit = np.diag(self.from_residuals[:, self.fit])
        return np.concatenate([np.ones(self.signals), fit, fit, np.diag(self._to_unrest) ** 2, [1.0]])

    @cached_property
    def _precision(self) -> Floats:
        return self._pattern.precision(self._stage)

    def compute(self, signals: Floats, last: Floats, after_break: Bools | None) -> tuple[Floats, Floats]:
        """Each row's channels and residuals. `last` holds those of the row before, or NaN.

        `signals` holds those up to the stage's own, in standard units, NaN where missing.
        """
        gapped = isnan(signals.sum())
        signed = (complete(signals, self._precision) if gapped else signals) @ self._from_signals
        residuals = signed[:, self.level]
        if gapped:
            residuals = np.where(np.isnan(signals) @ (self._fitted.structure.T != 0), np.nan, residuals)
        before = previous(residuals, last)
        if after_break is not None:
            before = np.where(after_break[:, None], np.nan, before)
        innovations = residuals - before @ self._lag
        if isnan(innovations.sum()):
            innovations = residuals - np.nan_to_num(before) @ self._lag
            innovations[np.isnan(before) @ (self._lag != 0)] = np.nan
            innovations = complete(innovations, self._fitted.innovation_precision)
        distance = (innovations @ self._to_distance * innovations).sum(axis=1, keepdims=True)
        return np.concatenate((signed, np.square(innovations @ self._to_unrest), distance), axis=1), residuals
