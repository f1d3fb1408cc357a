"""A value that changes during a batch, so that every row can be given it as it stood at that row's order."""

import numpy as np

from koopline_edge.arrays import Floats, Ints


class Timeline:
    def __init__(self, value: Floats) -> None:
        self._orders: list[int] = []
        self._values = [value]

    @property
    def latest(self) -> Floats:
        return self._values[-1]

    def change(self, order: int, value: Floats) -> None:
        """Orders must not fall."""
        self._orders.append(order)
        self._values.append(value)

    def at(self, orders: Ints) -> Floats:
        """A row for each order, or one row for all if the value has not changed."""
        if not self._orders:
            return self._values[0][None]
        return np.array(self._values)[np.searchsorted(self._orders, orders)]

    def settle(self) -> None:
        """Ends the batch."""
        if self._orders:
            self._orders, self._values = [], [self.latest]
