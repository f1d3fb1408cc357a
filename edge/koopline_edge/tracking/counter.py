"""Counts the parts that a tag reports, whether it is a counter or a trigger that goes on and off."""

from math import isfinite

from msgspec import Struct

# Counters start again from zero, or from the negative end of a signed range, on reaching one of these.
_WRAPS = sorted({2.0**bits for bits in (4, 7, 8, 15, 16, 31, 32)} | {10.0**digits for digits in range(1, 10)})
# A counter that jumps by more parts than this was set by hand.
_LONGEST_JUMP = 1000


class PartCounter(Struct):
    value: float | None = None
    # The least rise seen so far. A mould with four cavities may count four for each cycle.
    step: float | None = None

    def count(self, value: float, *, initial: bool, opening: bool) -> int:
        """How many parts a new value stands for. `opening` says that it came with the line's first samples."""
        if not isfinite(value):
            return 0
        before, self.value = self.value, value
        if before is None:
            # A first value that comes with all the others says where the count stands, and not that it has moved.
            return int(not initial and (value == 1 if opening else value != 0))
        if value > before:
            is_first_write = opening and before == 0 and value > 1
            self.step = min(self.step or value - before, value - before)
            parts = round((value - before) / self.step)
            return 0 if is_first_write else parts if parts <= _LONGEST_JUMP else 1
        if value == before:
            return 0
        step = self.step or 1
        wrapped = before > step and before + step in _WRAPS
        return int(wrapped or (value == step and not initial))
