"""How long deviations lasted in the history, which says how far advice should follow them."""

import numpy as np

from koopline_edge.advice.evidence import OUTLOOK_SPANS
from koopline_edge.arrays import Floats

# The parts over which a setting for the line should serve.
_HORIZON = 100


def lasting_shares(quality: Floats) -> tuple[Floats, Floats]:
    """For `coming_level`: `lasting` and `usual_deviation`, from settings by successive parts by quality indices.

    A setting decides which noises reach an index, and how strongly. So each is judged in units of its own spread,
    and the usual deviation is the largest that any of them shows.
    """
    _, count, indices = quality.shape
    if count < 2 * (OUTLOOK_SPANS[0] + _HORIZON):
        return np.zeros((len(OUTLOOK_SPANS), indices)), np.ones((len(OUTLOOK_SPANS), indices))
    standard = (quality - quality.mean(axis=1, keepdims=True)) / (quality.std(axis=1, keepdims=True) + 1e-30)
    sums = np.pad(np.cumsum(standard, axis=1), ((0, 0), (1, 0), (0, 0)))
    now = np.arange(OUTLOOK_SPANS[0], count - _HORIZON)
    coming = (sums[:, now + _HORIZON] - sums[:, now]) / _HORIZON
    level, shares, sizes = np.zeros_like(coming), [], []
    for span in OUTLOOK_SPANS:
        deviation = (sums[:, now] - sums[:, now - span]) / span - level
        power = (deviation**2).mean(axis=1) + 1e-30
        shares.append(_sure_share(deviation, coming - level, span))
        sizes.append(np.sqrt(power.max(axis=0)))
        level += shares[-1] * deviation
    return np.array(shares), np.array(sizes)


def _sure_share(deviation: Floats, coming: Floats, span: int) -> Floats:
    """The slope of what came on the deviation, less its standard error: a history holds few long stretches."""
    power = (deviation**2).mean(axis=0).sum(axis=0) + 1e-30
    share = (deviation * coming).mean(axis=0).sum(axis=0) / power
    surprises = (deviation * (coming - share * deviation)).mean(axis=0)
    blocks = np.add.reduceat(surprises, np.arange(0, len(surprises), span + _HORIZON))
    sure: Floats = np.clip(share - np.linalg.norm(blocks, axis=0) / power, 0, 1)
    return sure
