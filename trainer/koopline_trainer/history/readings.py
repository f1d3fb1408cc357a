"""Tells readings from the values that a historian held or interpolated between them.

Rows are only ever left out, and the first row with a new value stays, so no row gains knowledge of a later one.
"""

from math import log
from typing import Literal

import numpy as np

from koopline_edge.arrays import Bools, Floats, Ints, Times
from koopline_edge.times import SECOND

# A pattern is put down to the historian when a gauge would make it by itself less often than this.
_TOO_RARE = 1e-8
_ENOUGH_RUNS = 8
_COINCIDENCES = 2
# A gauge that updates a little slower than the log is written still speaks for each row.
_SHORT_HOLD_ROWS = 4
_SHORT_HOLD_TIME = 10 * SECOND
_MAX_DECIMALS = 9


def held(values: Floats, time: Times, repeats: Literal["auto", "readings", "held"] = "auto") -> Bools:
    """Which values only repeat the reading in the row before. NaN parts one run of equal values from the next."""
    repeat: Bools = np.append(False, values[1:] == values[:-1])
    if repeats != "auto" or not repeat.any():
        return repeat if repeats == "held" else np.zeros(len(values), bool)
    starts = np.flatnonzero(~repeat)
    lengths = np.diff(starts, append=len(values))
    read = ~np.isnan(values[starts])
    inner = lengths[read][1:-1]
    if len(inner) >= _ENOUGH_RUNS and np.gcd.reduce(inner) > 1:
        return repeat
    levels = values[starts]
    if _is_coarse(levels[read]):
        return np.zeros(len(values), bool)
    durations = time[np.minimum(starts + lengths, len(time) - 1)] - time[starts]
    typical = np.median(lengths[read])
    if typical >= _SHORT_HOLD_ROWS or (typical >= 2 and np.median(durations[read]) >= _SHORT_HOLD_TIME):
        return repeat
    chance = ((lengths[read] > 1).sum() + 1) / (read.sum() + 2)
    too_long: Bools = (lengths - 1 > log(_TOO_RARE) / log(chance)) & ~_recurring(levels, read)
    return repeat & np.repeat(too_long, lengths)


def _is_coarse(levels: Floats) -> bool:
    """Whether the gauge moves by so few of its own steps that equal readings in a row are to be expected."""
    distinct = np.unique(levels)
    if len(distinct) < 2:
        return True
    step = np.diff(distinct).min()
    in_steps = (distinct - distinct[0]) / step
    on_steps = np.abs(in_steps - in_steps.round()).max() < 0.1
    if len(levels) < _ENOUGH_RUNS:
        on_steps &= step < 10.5 * _last_digit(distinct)
    return bool(on_steps and (np.abs(np.diff(levels)) < 1.5 * step).mean() >= 0.35)


def _recurring(levels: Floats, read: Bools) -> Bools:
    """Values that the gauge comes back to again and again, such as no defects or a limit of detection."""
    _, which, counts = np.unique(levels, return_inverse=True, return_counts=True)
    return counts[which] >= max(_ENOUGH_RUNS, 0.1 * read.sum())


def _last_digit(values: Floats, share: float = 1.0) -> float:
    """The size of the last decimal that `share` of the values need."""
    for decimals in range(_MAX_DECIMALS):
        if _on_grid(values, 10.0**-decimals).mean() >= share:
            return 10.0**-decimals
    return 0.0


def _on_grid(values: Floats, digit: float) -> Bools:
    return np.abs(values / digit - (values / digit).round()) < 1e-4


def interpolated(values: Floats, time: Times) -> Bools:
    """Which values lie on a straight line between two readings."""
    found = np.zeros(len(values), bool)
    rows = np.flatnonzero(~np.isnan(values))
    rows = rows[np.diff(time[rows], prepend=time[rows[:1]] - 1) > 0]
    points, moments = values[rows], time[rows]
    if len(rows) < _ENOUGH_RUNS or _is_coarse(points[np.diff(points, prepend=np.nan) != 0]):
        return found
    # Rounding each of three values moves the middle one off the line by up to one last digit.
    tolerance = max(1.01 * _last_digit(points), 2e-7 * np.abs(points).max())
    share = (moments[1:-1] - moments[:-2]) / (moments[2:] - moments[:-2])
    off_line = np.abs(points[:-2] + share * (points[2:] - points[:-2]) - points[1:-1])
    moving = (points[:-2] != points[1:-1]) & (points[2:] != points[1:-1])
    straight = np.concatenate([[False], (off_line <= tolerance) & moving, [False]])
    if not straight.any() or (off_line <= tolerance).all():
        return found
    edges = np.flatnonzero(np.diff(straight))
    firsts, lasts = edges[::2], edges[1::2] + 1
    slopes = np.abs(points[lasts] - points[firsts]) / (lasts - firsts)
    if len(np.unique((slopes / tolerance).round())) < min(len(slopes) / 4, _ENOUGH_RUNS):
        return found

    # The chance that the gauge's own readings line up: greater where it bends little, or the ramp is gentle.
    digit = _last_digit(points[~straight], share=0.9)
    bend = np.median(off_line[off_line > tolerance])
    chance = np.minimum(max(digit, tolerance) / np.minimum(bend, slopes + tolerance / 10), 0.7)
    suspect = (chance ** (lasts - firsts - 1.0) < _TOO_RARE) | (
        straight.mean() > max(0.2, 10 * tolerance / bend)
    )
    # Interpolation also shows in decimals that the gauge does not have.
    finer = ~_on_grid(points, digit) if digit else np.zeros(len(points), bool)
    finer_so_far = np.cumsum(finer)
    suspect |= finer_so_far[lasts - 1] > finer_so_far[firsts]
    on_ramp = np.zeros(len(rows), bool)
    for first, last in zip(firsts[suspect], lasts[suspect], strict=True):
        on_ramp[_inside_chords(points, moments, first, last, tolerance, splits=2)] = True
    stretch = np.cumsum(~finer)
    if on_ramp.sum() > _COINCIDENCES:
        found[rows] = on_ramp | (finer & np.isin(stretch, stretch[finer & on_ramp]))
    return found


def _inside_chords(
    points: Floats, moments: Times, first: int, last: int, tolerance: float, splits: int
) -> Ints:
    """The rows between two points if one straight line, or a few end to end, holds them. A curve has none."""
    span = slice(first, last + 1)
    off_line = np.abs(np.interp(moments[span], moments[[first, last]], points[[first, last]]) - points[span])
    if off_line.max() <= tolerance:
        return np.arange(first + 1, last)
    corner = first + int(off_line.argmax())
    halves = ((first, corner), (corner, last)) if splits else ()
    return np.concatenate(
        [np.arange(0), *(_inside_chords(points, moments, *half, tolerance, splits - 1) for half in halves)]
    )
