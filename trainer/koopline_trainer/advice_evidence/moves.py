"""How a control was moved in the history: too little to learn from, or only in reaction to quality."""

import numpy as np
from scipy.signal import lfilter
from scipy.stats import beta

from koopline_edge.arrays import Floats, Ints
from koopline_edge.config.line import Signal

_FEWEST_SWINGS = 3
# The least spread that counts as moving, as a share of the allowed range.
_LEAST_SPREAD = 0.015
# Over how many parts a move is made, and over how many readings an operator or a controller looks back.
_MOVE_SPANS = (1, 4, 16)
_MEMORIES = (0, 1, 3, 8, 24)
# How many parts later a reading may have been acted on.
_DELAYS = range(1, 13)
_MOST_MOVES = 3000
_FEWEST_SPARE_MOVES = 4
_MOSTLY = 0.5
_CHANCE = 0.005


def barely_moved(values: Floats, signal: Signal) -> bool:
    spread = values.std()
    allowed = 0.0 if signal.min is None or signal.max is None else signal.max - signal.min
    if spread <= max(_LEAST_SPREAD * allowed, (signal.resolution or 0.0) / 5, 1e-7 * np.abs(values).max()):
        return True
    # One move there and back cannot be told from anything else that came and went.
    middle = np.mean(np.quantile(values, [0.01, 0.99]))
    sides = np.sign(values - middle)[np.abs(values - middle) > spread / 4]
    return int(np.count_nonzero(np.diff(sides))) < _FEWEST_SWINGS


def only_reacted(setting: Floats, readings: Floats) -> bool:
    """Whether earlier readings of some index predict most of a control's moves, beyond the control's own past.

    Only the larger moves are looked at, since when an operator acts is not predictable even if how is.
    """
    seen = np.column_stack([_as_seen(column, memory) for column in readings.T for memory in _MEMORIES])
    latest = seen[:, :: len(_MEMORIES)]
    own_past = np.column_stack(
        [setting, _smoothed(setting, 4), _smoothed(setting, 32), np.ones(len(setting))]
    )
    for span in _MOVE_SPANS:
        starts = _larger_moves(setting, span)
        spare = len(starts) - own_past.shape[1] - 1
        if spare < _FEWEST_SPARE_MOVES:
            continue
        delayed = [latest[np.maximum(starts - delay, 0)] for delay in _DELAYS]
        columns = np.column_stack([setting[starts + span], seen[starts], *delayed])
        columns -= own_past[starts] @ np.linalg.lstsq(own_past[starts], columns, rcond=None)[0]
        columns /= np.linalg.norm(columns, axis=0) + 1e-9
        share = np.max((columns[:, 0] @ columns[:, 1:]) ** 2)
        if share > _MOSTLY and beta.sf(share, 0.5, spare / 2) * columns.shape[1] < _CHANCE:
            return True
    return False


def _as_seen(readings: Floats, memory: float) -> Floats:
    """For each part, the smoothed readings up to its own."""
    read = ~np.isnan(readings)
    if not read.any():
        return np.zeros(len(readings))
    seen: Floats = _smoothed(readings[read] - readings[read].mean(), memory)[
        np.maximum(np.cumsum(read) - 1, 0)
    ]
    return seen


def _smoothed(values: Floats, memory: float) -> Floats:
    smoothed: Floats = lfilter([1 / (memory + 1)], [1.0, -memory / (memory + 1)], values)
    return smoothed


def _larger_moves(setting: Floats, span: int) -> Ints:
    """Where the moves start that make up four fifths of all movement."""
    sizes = np.diff(setting[::span]) ** 2
    ranked = np.argsort(-sizes, kind="stable")
    starts = np.sort(ranked[: np.searchsorted(np.cumsum(sizes[ranked]), 0.8 * sizes.sum()) + 1]) * span
    return starts[:: len(starts) // _MOST_MOVES + 1]
