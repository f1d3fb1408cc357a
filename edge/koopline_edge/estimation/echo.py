"""Lets each reading take effect at once while the filters take readings in pools.

What the filters have yet to learn shows in their latest errors, and a fading average of those is added to the
next estimates. Unlike a filter's update, it can be worked out for a whole batch in a few array operations.
"""

import numpy as np

from koopline_edge.arrays import Floats, Ints, Plain

SPANS = (0.6, 1.5, 3.0, 6.0, 12.0)
# Rows summed in one array operation, and the longest gap between two that counts in full. The growth over so many
# parts at the shortest span must fit in 64 bits.
_BLOCK = 32
_LONGEST_GAP = 8


class Echo:
    def __init__(self, span: Floats, strength: Floats) -> None:
        """For each quality index: the parts over which an error fades, and the share of the average that is added."""
        self._span, self._strength = span, strength
        self._orders: Ints = np.empty(0, int)
        # Before this batch, and after each of its readings: the newest part read, and the average.
        self._serials: Ints = np.array([-1])
        self._averages: Floats = np.zeros((1, len(span)))

    def hear(self, orders: Ints, serials: Ints, errors: Floats) -> None:
        """Takes a batch's errors, with 0 where there is none."""
        newest = np.maximum.accumulate(np.append(self._serials, serials))
        gaps = np.diff(newest)
        weighted = (
            errors * (1 - np.exp(-1 / self._span)) * np.exp((serials - newest[1:])[:, None] / self._span)
        )
        averages = [self._averages]
        for start in range(0, len(gaps), _BLOCK):
            block = slice(start, start + _BLOCK)
            growth = np.exp(np.minimum(gaps[block], _LONGEST_GAP).cumsum()[:, None] / self._span)
            averages.append((averages[-1][-1] + (weighted[block] * growth).cumsum(axis=0)) / growth)
        self._orders, self._serials, self._averages = orders, newest, np.concatenate(averages)

    def at(self, orders: Ints, serials: Ints) -> Floats:
        heard = np.searchsorted(self._orders, orders)
        # Bounded, since an exponential that underflows is slow.
        between = np.minimum(np.abs(serials - self._serials[heard] - 1), _BLOCK * _LONGEST_GAP)
        echo: Floats = self._strength * self._averages[heard] * np.exp(-between[:, None] / self._span)
        return echo

    def settle(self) -> None:
        """Ends the batch."""
        if len(self._orders):
            self.restore(self.snapshot())

    def snapshot(self) -> Plain:
        return {"serial": int(self._serials[-1]), "average": self._averages[-1].copy()}

    def restore(self, state: Plain) -> None:
        self._orders, self._serials = np.empty(0, int), np.array([state["serial"]])
        self._averages = state["average"][None]
