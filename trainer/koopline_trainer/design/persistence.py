"""How many neighbouring rows of a history carry the evidence of one.

A plant drifts. Counted row by row, any signal that also drifts would seem to explain the response.
"""

import numpy as np
from scipy import fft

from koopline_edge.arrays import Floats

_FEWEST_ROWS = 100
_FEWEST_INDEPENDENT_ROWS = 30


def persistence(residuals: Floats, columns: Floats | None = None) -> float:
    """Bartlett's 1 + 2·Σ ρ(k)·ρ′(k), for the residuals with the most persistent of the `columns`, or for
    their own mean. The sum ends where the residuals' autocorrelation is first lost in chance."""
    if len(residuals) < _FEWEST_ROWS:
        return 1.0
    own = _autocorrelation(residuals)
    own = own[: np.argmax(own < 2 / np.sqrt(len(residuals)))]
    overlap = own.sum()
    if columns is not None and len(own):
        overlap = max(own @ _autocorrelation(column)[: len(own)] for column in columns.T)
    return float(np.clip(1 + 2 * overlap, 1, len(residuals) / _FEWEST_INDEPENDENT_ROWS))


def _autocorrelation(values: Floats) -> Floats:
    """From lag one."""
    size = fft.next_fast_len(2 * len(values), real=True)
    sums: Floats = fft.irfft(np.abs(fft.rfft(values - values.mean(), size)) ** 2, size)
    return sums[1 : len(values)] / (float(sums[0]) or 1.0)
