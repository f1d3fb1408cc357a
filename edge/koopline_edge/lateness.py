"""Tells a backlog of old inputs from a source whose clock is merely off.

A part's lag is its arrival less its own time. The usual lag is the least seen, and a part well above that is late.
A backlog's lag falls as it drains. One that stays up is a clock that was set back, and becomes the usual.
"""

import numpy as np

from koopline_edge.arrays import Bools, Plain, Times
from koopline_edge.times import SECOND

LATE_AFTER = 30 * SECOND
_PATIENCE = 60 * SECOND
_DRAINING = 5 * SECOND


class Lateness:
    """For the parts leaving one stage."""

    def __init__(self) -> None:
        self._usual: int | None = None
        # The arrival and the lag with which the present late spell, or its latest minute, began.
        self._spell: list[int] | None = None

    def mark(self, arrival: Times, time: Times) -> Bools:
        # A stamp from the future says nothing about how quickly values usually come.
        lags = [max(lag, 0) for lag in (arrival - time).tolist()]
        least = min(lags) if self._usual is None else min(self._usual, *lags)
        if max(lags) - least <= LATE_AFTER:
            self._usual, self._spell = least, None
            return np.zeros(len(lags), bool)
        return np.array([self._is_late(*row) for row in zip(arrival.tolist(), lags, strict=True)])

    def _is_late(self, arrival: int, lag: int) -> bool:
        if self._usual is None or lag - self._usual <= LATE_AFTER:
            self._usual, self._spell = lag if self._usual is None else min(self._usual, lag), None
        elif self._spell is None:
            self._spell = [arrival, lag]
        elif arrival - self._spell[0] > _PATIENCE:
            if abs(self._spell[1] - lag) < _DRAINING:
                self._usual, self._spell = lag, None
            else:
                self._spell = [arrival, lag]
        return self._spell is not None

    def snapshot(self) -> Plain:
        return {"usual": self._usual, "spell": self._spell}

    def restore(self, state: Plain) -> None:
        self._usual, self._spell = state["usual"], state["spell"]
