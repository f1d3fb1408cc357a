"""On delay, off delay and deadband, for many conditions at once. A score is 0 as usual and 1 at its limit."""

import numpy as np

from koopline_edge.alarms.smoothing import counts, previous
from koopline_edge.arrays import Bools, Floats, Ints, Plain


class Latches:
    """Arrays are replaced and never changed in place, so a snapshot stays as it was taken."""

    def __init__(self, count: int, on_delay: int | Ints, off_delay: int | Ints, deadband: float) -> None:
        self._on_delay, self._off_delay, self._clear_below = on_delay, off_delay, 1 - deadband
        self.on: Bools = np.zeros(count, bool)
        self._beyond: Ints = np.zeros(count, int)
        self._inside: Ints = np.zeros(count, int)
        # While it is false, scores within their limits change nothing, and need not be passed in.
        self.busy = False

    def update(self, scores: Floats) -> list[tuple[int, int, bool]]:
        """The row, column and new state of each change. A NaN score counts towards neither delay."""
        beyond = counts(scores > 1, scores <= 1, self._beyond)
        inside = counts(scores < self._clear_below, scores >= self._clear_below, self._inside)
        self._beyond, self._inside = beyond[-1], inside[-1]
        sets, clears = beyond >= self._on_delay, inside >= self._off_delay
        on = counts(sets, clears, self.on.astype(int)) > 0
        rows, columns = np.nonzero(on != previous(on, self.on))
        self.on = on[-1]
        self._note_busy()
        return list(zip(rows.tolist(), columns.tolist(), on[rows, columns].tolist(), strict=True))

    def release(self, which: Bools) -> list[int]:
        """Forgets some conditions at once. Returns those that were on."""
        released: list[int] = np.flatnonzero(self.on & which).tolist()
        self.on, self._beyond = self.on & ~which, self._beyond * ~which
        self._note_busy()
        return released

    def snapshot(self) -> Plain:
        return {"on": self.on, "beyond": self._beyond, "inside": self._inside, "busy": self.busy}

    def restore(self, state: Plain) -> None:
        self.on, self._beyond, self._inside, self.busy = (
            state["on"],
            state["beyond"],
            state["inside"],
            state["busy"],
        )

    def _note_busy(self) -> None:
        self.busy = bool(np.count_nonzero(self.on) or np.count_nonzero(self._beyond))
