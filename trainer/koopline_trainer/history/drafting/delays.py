"""Looks for the transport delay between two stages, in how changes at one show up at the next."""

import numpy as np

from koopline_edge.arrays import Floats

_MIN_ROWS = 400
_MAX_COLUMNS = 40
_MAX_LAG = 5000
# How far a peak must stand above the scatter at other lags, in each half of the history.
_PEAK = 5.0


def transport_lag(upstream: list[Floats], downstream: list[Floats]) -> int | None:
    """In rows of evenly paced columns. None unless both halves of the history show it clearly and alike."""
    if not upstream or not downstream or len(upstream[0]) < _MIN_ROWS:
        return None
    causes, effects = (
        np.array([_surprises(column) for column in side[-_MAX_COLUMNS:]]) for side in (upstream, downstream)
    )
    half = causes.shape[1] // 2
    (lags, heights), (lags_again, heights_again) = (
        _peaks(causes[:, rows], effects[:, rows], min(half // 4, _MAX_LAG))
        for rows in (slice(half), slice(half, 2 * half))
    )
    height = np.minimum(heights, heights_again)
    clear = (height > _PEAK) & (np.abs(lags - lags_again) <= 1 + np.abs(lags) // 20)
    if not clear.any():
        return None
    lag = int(lags[clear][height[clear].argmax()])
    agreeing = np.abs(lags[clear] - lag) <= 1 + abs(lag) // 5
    return lag if lag > 0 and 2 * height[clear][agreeing].sum() > height[clear].sum() else None


def _surprises(values: Floats) -> Floats:
    """What each value adds to the one before. Drift correlates at every lag, and only this part tells them apart."""
    surprises = np.zeros(len(values))
    rows = np.flatnonzero(~np.isnan(values))
    centred = values[rows] - values[rows].mean() if len(rows) else values[rows]
    if energy := centred @ centred:
        news = centred[1:] - centred[1:] @ centred[:-1] / energy * centred[:-1]
        # One stop or spike must not make a peak by itself.
        bound = 3 * np.median(np.abs(news[news != 0])) if news.any() else 0
        surprises[rows[1:]] = news.clip(-bound, bound) - news.clip(-bound, bound).mean()
    return surprises


def _peaks(causes: Floats, effects: Floats, reach: int) -> tuple[Floats, Floats]:
    """For each pair, the lag at which they correlate most, and its height over the scatter at all lags."""
    size = 1 << (causes.shape[1] + reach).bit_length()
    spectra = np.fft.rfft(effects, size)
    lags, heights = [], []
    for spectrum in np.fft.rfft(causes, size):
        products = np.abs(np.fft.irfft(spectra * spectrum.conj(), size)[:, np.arange(-reach, reach + 1)])
        lags.append(products.argmax(axis=1) - reach)
        scatter = np.percentile(products, 95, axis=1) / 1.96
        heights.append(products.max(axis=1) / np.maximum(scatter, 1e-300))
    return np.concatenate(lags), np.concatenate(heights)
