"""How each signal behaves alone, and how labels such as the product move the others."""

import numpy as np

from koopline_edge.alarms.smoothing import counts
from koopline_edge.arrays import Bools, Floats, Ints, Plain
from koopline_edge.config.line import Line

_HELD_SHARE = 0.8
# The moves of a bell curve have a kurtosis of 3. Rare steps among small moves have far more.
_STEPWISE_KURTOSIS = 10.0
_ROUTINE_STEPS = 10
# A jump is this many times a signal's root mean square move.
_JUMP = 8.0
# A signal crawls if its usual move is under this share of its spread, and most moves are one unit of its resolution.
# If it is a control or mostly at rest, a calm day can then keep it still for this many times the longest rest seen.
_CRAWL = 0.5
_CRAWL_MARGIN = 5
_MIN_LABEL_PARTS = 20
_MAX_LABELS = 200


def fit_habits(line: Line, signals: Floats) -> Plain:
    present = ~np.isnan(signals)
    categorical = np.array([signal.categorical for signal in line.signals.values()], bool)
    is_control = np.array([signal.role == "control" for signal in line.signals.values()], bool)
    is_state = np.array([signal.role == "state" for signal in line.signals.values()], bool)
    mean = present_mean(signals)
    spread = np.sqrt(present_mean(np.square(signals - mean)))
    # A signal that never moved has no spread to measure a change by, so its size stands in.
    scale = np.where(spread > 1e-9 * np.abs(mean), spread, np.maximum(0.1 * np.abs(mean), 0.1))
    moves = np.abs(np.diff(signals, axis=0)) / scale
    usual_move = np.sqrt(present_mean(moves**2))
    still = present_mean(np.where(np.isnan(moves), np.nan, moves == 0))
    held = (still > _HELD_SHARE) | categorical
    in_steps = present_mean(moves**4) > _STEPWISE_KURTOSIS * usual_move**4
    steps = np.where(held, moves > 0, moves > 3 * usual_move).sum(axis=0)
    crawls = (usual_move < _CRAWL) & np.array([_is_coarse(own[own > 0]) for own in moves.T], bool)
    return {
        "mean": mean,
        "scale": scale,
        "held": held,
        "stepwise": ~is_state & (held | (is_control & in_steps)),
        "routine": steps >= _ROUTINE_STEPS,
        "reach": np.nanmax(np.abs(signals - mean) / scale, axis=0, initial=1e-3),
        "leap": np.nanmax(moves, axis=0, initial=1e-3),
        "jump": np.where(categorical, np.inf, np.maximum(_JUMP * usual_move, 1e-3)),
        "longest_repeat": _longest(moves == 0, moves > 0)
        * np.where(crawls & (is_control | held), _CRAWL_MARGIN, 1),
        "longest_gap": _longest(~present, present),
    }


def fit_effects(line: Line, signals: Floats, habits: Plain) -> list[Plain]:
    amounts = np.array([not signal.categorical for signal in line.signals.values()], bool)
    left = (signals - habits["mean"]) / habits["scale"] * amounts
    effects = []
    for column in np.flatnonzero(~amounts).tolist():
        labels = signals[:, column]
        codes = recurring(labels, always=list(line.signals)[column] == line.product)
        if len(codes):
            shifts = np.array([present_mean(left[labels == code]) for code in codes])
            for code, shift in zip(codes, shifts, strict=True):
                left[labels == code] -= shift
            effects.append({"column": column, "codes": codes, "shifts": shifts})
    return effects


def recurring(labels: Floats, *, always: bool) -> Floats:
    """The codes worth learning, in rising order. A lot number comes once and never again, unlike a supplier."""
    labels = labels[~np.isnan(labels)]
    codes, parts = np.unique(labels, return_counts=True)
    runs = np.unique(labels[np.diff(labels, prepend=np.nan) != 0], return_counts=True)[1]
    parts = parts * (always | (runs > 1))
    commonest = np.argsort(-parts, kind="stable")[:_MAX_LABELS]
    return np.sort(codes[commonest[parts[commonest] >= _MIN_LABEL_PARTS]])


def present_mean(values: Floats) -> Floats:
    """Each column's mean without its NaNs, and 0 if it has nothing else."""
    mean: Floats = np.nansum(values, axis=0) / np.maximum((~np.isnan(values)).sum(axis=0), 1)
    return mean


def _is_coarse(moves: Floats) -> bool:
    """Whether most moves are of one size. The least would not do, since a historian interpolates some values."""
    return len(moves) > 0 and bool(np.isclose(moves, np.median(moves), rtol=0.05).mean() > 0.5)


def _longest(counted: Bools, restarts: Bools) -> Ints:
    longest: Ints = counts(counted, restarts, np.zeros(counted.shape[1], int)).max(axis=0, initial=0)
    return longest
