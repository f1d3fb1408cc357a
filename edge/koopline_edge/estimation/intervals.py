"""From a standard deviation to a 90% interval and a chance of being out of limits, and keeping both honest."""

import numpy as np

from koopline_edge.arrays import Floats, Plain
from koopline_edge.estimation.learning import Pool
from koopline_edge.estimation.timeline import Timeline

COVERAGE = 0.9
HALF_WIDTH = 1.645
# The logistic distribution with the same 90% interval as the normal. Its heavier tails suit real gauges better.
_LOGISTIC_SLOPE = np.log((1 + COVERAGE) / (1 - COVERAGE)) / HALF_WIDTH
_STEP = 0.08
_MAX_POOL_STEP = 0.5
_STRETCH_RANGE = (0.01, 100.0)


def chance_out(value: Floats, sd: Floats, lower: Floats, upper: Floats) -> Floats:
    """NaN where there is neither limit."""
    tails = 0.5 + 0.5 * np.tanh(np.array([lower - value, value - upper]) * (_LOGISTIC_SLOPE / 2 / sd))
    below, above = tails
    chance: Floats = np.fmax(below + above, np.fmax(below, above))
    return chance


class Stretch:
    """A factor on each index's variance that rises with every reading outside the interval and falls a ninth as
    much with every one inside, so it settles where nine in ten are covered (adaptive conformal inference)."""

    def __init__(self, factor: Floats) -> None:
        self.factor = Timeline(factor)
        self._waiting: Floats = np.empty((0, len(factor)))

    def learn(self, needed: Floats, pools: list[Pool], waiting: int) -> None:
        """`needed` is the factor that would just have covered each reading."""
        needed = np.concatenate([self._waiting, needed])
        read = ~np.isnan(needed) * (1 - COVERAGE)
        for start, end, order in pools:
            factor = self.factor.latest
            surplus = ((needed[start:end] > factor) - read[start:end]).sum(axis=0)
            factor = factor * np.exp(min(_STEP, _MAX_POOL_STEP / (end - start)) * surplus)
            self.factor.change(order, np.minimum(np.maximum(factor, _STRETCH_RANGE[0]), _STRETCH_RANGE[1]))
        self._waiting = needed[len(needed) - waiting :].copy()

    def snapshot(self) -> Plain:
        return {"factor": self.factor.latest, "waiting": self._waiting}

    def restore(self, state: Plain) -> None:
        self.factor, self._waiting = Timeline(state["factor"]), state["waiting"]
