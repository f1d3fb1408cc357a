"""The level that quality will have over the coming parts, if the settings stay as they are.

Following every swing of the noise would make advice hunt. So a recent deviation counts only as far as such
deviations lasted in the history, unless it is beyond anything usual: then it is a change, and counts fully.
"""

import numpy as np

from koopline_edge.advice.evidence import OUTLOOK_SPANS, Evidence
from koopline_edge.arrays import Floats

# A change is a deviation of more than this many times the usual size.
_CHANGE = 3.2
# The earlier parts are taken in stretches of this many, and the history counts as so many stretches.
_STRETCH = 20
_HISTORY_STRETCHES = 3
# The usual swing of the gauge feedback, as a share of the readings' scatter.
_CORRECTION_SWING = 0.4


def _long_run_level(history: Floats, earlier: Floats) -> Floats:
    """From parts by quality indices. The highest and lowest stretches are left out, so a past upset is forgotten."""
    whole = len(earlier) // _STRETCH
    stretches = (
        earlier[len(earlier) - whole * _STRETCH :].reshape(whole, _STRETCH, history.shape[1]).mean(axis=1)
    )
    ranked = np.sort(np.vstack([stretches, *[history.mean(axis=0)] * _HISTORY_STRETCHES]), axis=0)
    level: Floats = ranked[len(ranked) // 4 : len(ranked) - len(ranked) // 4].mean(axis=0)
    return level


def coming_level(recent: Floats, history: Floats, earlier: Floats, evidence: Evidence) -> tuple[Floats, bool]:
    """The level, and whether any index has changed. The parts' quality is as if made at the present settings."""
    level, has_changed = _long_run_level(history, earlier), False
    sizes = evidence.usual_deviation * history.std(axis=0)
    for span, lasting, size in zip(OUTLOOK_SPANS, evidence.lasting, sizes, strict=True):
        if len(recent) >= span // 2:
            deviation = recent[-span:].mean(axis=0) - level
            changed = _share_changed(deviation, size)
            level, has_changed = (
                level + np.maximum(lasting, changed) * deviation,
                has_changed or changed.max() > 0.5,
            )
    return level, has_changed


def coming_correction(corrections: Floats, scatter: Floats) -> Floats:
    """From the gauge feedback's corrections to recent parts."""
    calm = corrections[-2 * OUTLOOK_SPANS[1] :].mean(axis=0)
    deviation = corrections[-OUTLOOK_SPANS[2] :].mean(axis=0) - calm
    correction: Floats = calm + _share_changed(deviation, _CORRECTION_SWING * scatter) * deviation
    return correction


def _share_changed(deviation: Floats, usual_size: Floats) -> Floats:
    share: Floats = 1 - np.minimum(_CHANGE * usual_size / (np.abs(deviation) + 1e-300), 1) ** 4
    return share
