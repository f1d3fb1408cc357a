"""On delay, off delay and deadband, for many conditions at once. A score is 0 as usual and 1 at its limit."""

import numpy as np

from koopline_edge.alarms.smoothing import counts, previous
from koopline_edge.arrays import Bools, Floats, Ints, Plain


class Latches:
    """Arrays are replaced and never changed in place, so a snapshot stays as it was taken."""

    def __init__(self, count: int, on_delay: int | Ints, off_delay: int | Ints, deadband: float) -> None:
        self._delays = np.array([np.broadcast_to(delay, count) for delay in (on_delay, off_delay)])
        self._clear_below = 1 - deadband
        self.on: Bools = np.zeros(count, bool)
        self._beyond: Ints = np.zeros(count, int)
        self._inside: Ints = np.zeros(count, int)
        # While it is false, scores within their limits change nothing, and need not be passed in.
        self.busy = False

    def update(self, scores: Floats) -> list[tuple[int, int, bool]]:
        """The row, column and new state of each change. A NaN score counts towards neither delay."""
        # Few conditions are ever near their limit at once, and the others have nothing to count.
        live = np.flatnonzero((scores > 1).any(axis=0) | self.on | (self._beyond > 0))
        scores, was_on, (on_delay, off_delay) = scores[:, live], self.on[live], self._delays[:, live]
        beyond = counts(scores > 1, scores <= 1, self._beyond[live])
        inside = counts(scores < self._clear_below, scores >= self._clear_below, self._inside[live])
        on = counts(beyond >= on_delay, inside >= off_delay, was_on.astype(int)) > 0
        rows, columns = np.nonzero(on != previous(on, was_on))
        self.on, self._beyond, self._inside = self.on.copy(), self._beyond.copy(), self._inside.copy()
        self.on[live], self._beyond[live], self._inside[live] = on[-1], beyond[-1], inside[-1]
        self._note_busy()
        return list(zip(rows.tolist(), live[columns].tolist(), on[rows, columns].tolist(), strict=True))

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
