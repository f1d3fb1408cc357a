"""Tells a line that is running now from a history that is played faster than it happened.

On a running line, time goes on while tags are silent. A history that falls silent has ended.
"""

import numpy as np

from koopline_edge.arrays import Ints, Plain, Times
from koopline_edge.times import SECOND

_MOMENTS_KEPT = 128
_MOMENTS_OF_DELAY = 16
_LONGEST_DELAY = 60 * SECOND


class Pace:
    """A lag is an arrival less a line time. It is steady on a running line, and falls while a history plays."""

    def __init__(self, slack: int) -> None:
        self._slack = slack
        # For each recent moment at which line time advanced: its number, its last arrival and lag, its greatest lag.
        self._moments = np.empty((0, 4), np.int64)

    def observe(self, moment: Times, starts: Ints, arrival: Times, time: Times) -> None:
        """Takes samples that advanced line time. `starts` says where each moment begins among them."""
        lag = arrival - time
        ends = np.append(starts[1:], len(lag)) - 1
        new = np.column_stack([moment[ends], arrival[ends], lag[ends], np.maximum.reduceat(lag, starts)])
        old = self._moments
        if len(old) and old[-1, 0] == new[0, 0]:
            new[0, 3] = max(new[0, 3], old[-1, 3])
            old = old[:-1]
        self._moments = np.concatenate([old, new[-_MOMENTS_KEPT:]])[-_MOMENTS_KEPT:]

    @property
    def lag(self) -> int | None:
        return int(self._moments[-1, 2]) if len(self._moments) else None

    @property
    def is_steady(self) -> bool:
        if not len(self._moments):
            return False
        _, arrival, lag, _ = self._moments.T
        return bool(
            ((arrival <= arrival[-1] - self._slack) & (np.abs(lag - lag[-1]) <= self._slack // 2)).any()
        )

    @property
    def is_fast(self) -> bool:
        return not len(self._moments) or bool(self._moments[:, 3].max() - self._moments[-1, 2] > self._slack)

    @property
    def longest_usual_lag(self) -> int:
        """A gateway that sends in bundles delivers some values well after others. One backlog does not count."""
        lag = int(self._moments[-1, 2])
        greatest = np.sort(self._moments[-_MOMENTS_OF_DELAY:, 3])
        return int(np.clip(greatest[-2], lag, lag + _LONGEST_DELAY)) if len(greatest) > 1 else lag

    def snapshot(self) -> Plain:
        return {"moments": self._moments}

    def restore(self, state: Plain) -> None:
        self._moments = state["moments"]
