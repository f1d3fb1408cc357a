"""An array with a row for each recent part, looked up by serial."""

import numpy as np
from numpy.typing import DTypeLike

from koopline_edge.arrays import Floats, Ints, Plain

_FIRST_CAPACITY = 64
_NEVER = 2**62


class PartWindow:
    """A ring that grows with the span of serials it holds. A row that is not held reads as NaN."""

    def __init__(self, shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> None:
        self._rows: Floats = np.empty((_FIRST_CAPACITY, *shape), dtype)
        self._serials = np.full(_FIRST_CAPACITY, -1)
        self._oldest = 0
        # The lowest and highest serials ever put. A model may begin when the line has made millions of parts.
        self._lowest, self._highest = _NEVER, -1

    def put(self, serials: Ints, rows: Floats) -> None:
        numbers = serials.tolist()
        if not numbers:
            return
        if (lowest := min(numbers)) < self._oldest:
            wanted = serials >= self._oldest
            self.put(serials[wanted], rows[wanted])
            return
        self._lowest, self._highest = min(self._lowest, lowest), max(self._highest, *numbers)
        span = self._highest - max(self._oldest, self._lowest) + 1
        if span > len(self._serials):
            self._grow(span + span // 4)
        places = serials % len(self._serials)
        self._rows[places] = rows
        self._serials[places] = serials

    def get(self, serials: Ints) -> Floats:
        places = serials % len(self._serials)
        rows = self._rows[places]
        rows[(self._serials[places] != serials) | (serials < self._oldest)] = np.nan
        return rows

    def forget_before(self, serial: int) -> None:
        self._oldest = max(self._oldest, serial)

    def snapshot(self) -> Plain:
        held = self._serials >= self._oldest
        return {"oldest": self._oldest, "serials": self._serials[held], "rows": self._rows[held]}

    def restore(self, state: Plain) -> None:
        self._oldest = state["oldest"]
        self._serials.fill(-1)
        self.put(state["serials"], state["rows"])

    def _grow(self, capacity: int) -> None:
        held = self.snapshot()
        self._rows = np.empty((capacity, *self._rows.shape[1:]), self._rows.dtype)
        self._serials = np.full(capacity, -1)
        self.restore(held)
