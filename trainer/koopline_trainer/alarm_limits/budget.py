"""Turns held-out scores into limits that hold for all channels together.

What costs an operator is how often a channel crosses its limit, so the limits come from each channel's peaks.
The peaks of equal stretches follow a Gumbel distribution for bell curves and for heavier tails alike, which lets
a short history say how high a limit must be for a crossing to be far rarer than the history is long.
"""

import numpy as np

from koopline_edge.alarms.budgets import BUDGETS
from koopline_edge.arrays import Bools, Floats

# How many parts a false alarm lasts, with its deadband and off delay.
_ALARM_PARTS = 25
_STRETCH_PARTS = 50
_MIN_STRETCHES = 8
_LONG_HISTORY = 100
_BURST_MARGIN = 1.2
# A history has start-ups and breakdowns. Up to this share of it is left out as such, where this many channels
# are this far beyond the limits that the rest would give.
_MAX_UPSET_SHARE = 0.05
_UPSET_CHANNELS = 3
_UPSET_FACTOR = 1.5


def limits(scores: Floats, share: float) -> Floats:
    """Budgets by channels: limits on `scores` that together use `share` of each budget."""
    stretches = min(len(scores), max(_MIN_STRETCHES, len(scores) // _STRETCH_PARTS))
    peaks = np.array([stretch.max(axis=0) for stretch in np.array_split(scores, stretches)])
    chances = BUDGETS * share / _ALARM_PARTS / max(scores.shape[1], 1) * len(scores) / stretches
    peaks = _without_lone_events(peaks[~_upsets(peaks, chances[BUDGETS == 0.01])])
    # A burst or two can stand far above the fitted curve. What the history has shown will come again.
    bursts = np.outer(chances * len(peaks) < 1, _BURST_MARGIN * peaks.max(axis=0))
    heights: Floats = np.maximum(_gumbel(peaks, chances), bursts)
    return heights


def _gumbel(peaks: Floats, chances: Floats) -> Floats:
    """The heights that a peak passes with these chances, widened by the error of fitting so few peaks."""
    factor = np.sqrt(6) / np.pi * (-np.log(-np.log1p(-chances)) - np.euler_gamma)
    error = np.sqrt((1 + 1.14 * factor + 1.1 * factor**2)[:, None] / _independent(peaks))
    heights: Floats = peaks.mean(axis=0) + (factor[:, None] + error) * peaks.std(axis=0)
    return heights


def _independent(peaks: Floats) -> Floats:
    """About how many of the peaks are independent. A signal that wanders for hours has shown very few."""
    away = peaks - peaks.mean(axis=0)
    likeness = np.maximum((away[1:] * away[:-1]).sum(axis=0) / (np.square(away).sum(axis=0) + 1e-300), 0.0)
    count: Floats = np.maximum(len(peaks) * (1 - likeness) / (1 + likeness), 1.0)
    return count


def _without_lone_events(peaks: Floats) -> Floats:
    """One fault in a long history must not blind its channel to the next. It may span neighbouring stretches."""
    if len(peaks) < _LONG_HISTORY:
        return peaks
    elsewhere = np.abs(np.arange(len(peaks))[:, None] - peaks.argmax(axis=0)) > 1
    next_highest = (peaks * elsewhere).max(axis=0)
    return np.where(peaks > _UPSET_FACTOR * next_highest, next_highest, peaks)


def _upsets(peaks: Floats, chance: Floats) -> Bools:
    most = int(_MAX_UPSET_SHARE * len(peaks))
    calm = np.sort(peaks, axis=0)[: len(peaks) - most]
    beyond = (peaks > _UPSET_FACTOR * _gumbel(calm, chance)).sum(axis=1)
    upset: Bools = (beyond >= _UPSET_CHANNELS) & (beyond > np.sort(beyond)[::-1][most])
    return upset
