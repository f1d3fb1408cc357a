"""How long deviations lasted in the history, which says how far advice should follow them."""

import numpy as np

from koopline_edge.advice.evidence import OUTLOOK_SPANS
from koopline_edge.arrays import Floats

# The parts over which a setting for the line should serve.
_HORIZON = 100


def lasting_shares(quality: Floats) -> tuple[Floats, Floats]:
    """For `coming_level`, from successive parts' quality at fixed settings: `lasting` and `usual_deviation`."""
    longest, count = OUTLOOK_SPANS[0], len(quality)
    if count < 2 * (longest + _HORIZON):
        return np.zeros((len(OUTLOOK_SPANS), quality.shape[1])), np.tile(
            quality.std(axis=0), (len(OUTLOOK_SPANS), 1)
        )
    sums = np.vstack([np.zeros(quality.shape[1]), np.cumsum(quality - quality.mean(axis=0), axis=0)])
    now = np.arange(longest, count - _HORIZON)
    coming = (sums[now + _HORIZON] - sums[now]) / _HORIZON
    level, shares, sizes = np.zeros_like(coming), [], []
    for span in OUTLOOK_SPANS:
        deviation = (sums[now] - sums[now - span]) / span - level
        power = (deviation**2).mean(axis=0) + 1e-30
        shares.append(np.clip((deviation * (coming - level)).mean(axis=0) / power, 0, 1))
        sizes.append(np.sqrt(power))
        level += shares[-1] * deviation
    return np.array(shares), np.array(sizes)
