"""When a stage's latest estimate no longer stands for the present."""

from collections.abc import Sequence
from statistics import median_low

from koopline_edge.times import SECOND

GAPS_JUDGED = 9
# An estimate is stale after this many of the stage's usual gaps between parts, and no sooner than the floor.
_STALE_GAPS = 5
_STALE_FLOOR = 60 * SECOND


def is_stale(age: int, gaps: Sequence[int]) -> bool:
    """`gaps` are the times between the latest parts."""
    return age > max(_STALE_FLOOR, _STALE_GAPS * median_low(gaps or [0]))
