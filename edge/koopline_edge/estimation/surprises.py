"""Tells a wild reading from a true step: one surprise counts for little, and three in a row are believed."""

from typing import NamedTuple

import numpy as np

from koopline_edge.arrays import Floats

# In deviations. The estimate gives way a little to each surprise, so the later ones of a step may be nearer.
SURPRISE = 3.0
_SURPRISE_AGAIN = 1.8
_READINGS_FOR_STEP = 3
# The most by which a step may exceed the surprise before it, lest a wild reading complete one.
_STEP_MARGIN = 1.5


class Streak(NamedTuple):
    """One product's latest surprises in a row on one side, for each quality index."""

    length: Floats
    last: Floats
    # 1 if one of them followed a reading of another product. The step is then the product's and not the line's.
    at_changeover: Floats


def extend_streak(
    streak: Streak, miss: Floats, variance: Floats, count: Floats, changeover: Floats
) -> tuple[Streak, Floats | None]:
    """Takes the mean miss of `count` readings. If any index is surprised, also gives each one's step or 0."""
    square, read = miss * miss / variance, count > 0
    again = (streak.length * miss * streak.last > 0) & (square > _SURPRISE_AGAIN**2)
    length = np.where(again | ~read, streak.length + count, (square > SURPRISE**2) * count)
    if not length.any():
        return Streak(length, miss, length), None
    stepped = length >= _READINGS_FOR_STEP
    limit = np.where(count >= _READINGS_FOR_STEP, np.inf, _STEP_MARGIN * np.abs(streak.last))
    step = np.where(stepped, np.sign(miss) * np.minimum(np.abs(miss), limit), 0.0)
    at_changeover = np.maximum(streak.at_changeover * (again | ~read), changeover * read)
    return Streak(length * ~stepped, np.where(read, miss, streak.last), at_changeover), step


def discount(miss: Floats, variance: Floats, unaided: Floats) -> Floats:
    """The factor on a reading's variance. An error as large as the history's is believed; beyond that, the further
    off a reading is, the less it moves the estimate."""
    excess = np.maximum(miss * miss / (SURPRISE**2 * variance + unaided), 1)
    factor: Floats = np.maximum(np.sqrt(excess), excess / 2)
    return factor
