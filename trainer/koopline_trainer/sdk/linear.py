"""The linear path: Bayesian regression that does not mistake drift for the effect of a signal.

Residuals on a line are correlated in time, so two series that both wander seem related. After a cosine transform
along time the residuals are nearly independent, with a variance for each octave of frequency. Those variances are
estimated together with prior variances for each signal and view, by maximising the evidence. Slow octaves, where
drift lives, then count for little.
"""

import numpy as np
from scipy.fft import dct
from scipy.optimize import isotonic_regression

from koopline_edge.arrays import Floats, Ints

_ROUNDS = 8
# How many well-determined slopes it takes to move a group's prior variance away from the common one.
_SIGNAL_CONVICTION = 3.0
_VIEW_CONVICTION = 0.5
_FEWEST_READINGS = 8
_MOST_INPUTS = 400


def fit_slopes(inputs: Floats, readings: Floats, signal: Ints, view: Ints, *, drifting: bool) -> Floats:
    """Slopes of one index on standardised inputs, from rows in time order with no reading missing."""
    slopes = np.zeros(inputs.shape[1])
    if len(readings) < _FEWEST_READINGS or not np.ptp(readings):
        return slopes
    standard = ((readings - readings.mean()) / readings.std()).astype(np.float32)
    spectrum = dct(np.column_stack([inputs, standard]), axis=0, norm="ortho")[1:]
    used = _screen(spectrum)
    if not len(used):
        return slopes
    edges = [4 * 2**octave for octave in range(30) if 6 * 2**octave < len(spectrum)] if drifting else []
    bands = np.split(spectrum[:, [*used, -1]], edges)
    grams = np.array([band.T @ band for band in bands], float)
    slopes[used] = _maximise_evidence(
        grams, np.array([len(band) for band in bands]), signal[used], view[used]
    )
    return slopes * float(readings.std())


def _screen(spectrum: Floats) -> Ints:
    """The inputs that varied. On a very wide line, those most correlated with the index, to bound the cost."""
    lengths = np.linalg.norm(spectrum[:, :-1], axis=0)
    varied = np.flatnonzero(lengths > 1e-3)
    strength = np.abs(spectrum[:, -1] @ spectrum)[varied] / lengths[varied]
    return np.sort(varied[np.argsort(-strength)[:_MOST_INPUTS]])


def _maximise_evidence(grams: Floats, sizes: Ints, signal: Ints, view: Ints) -> Floats:
    """MacKay's fixed-point updates. The index is the last row and column of each band's Gram matrix."""
    common = 0.3 / len(signal)
    by_signal, by_view = np.ones(signal.max() + 1), np.ones(view.max() + 1)
    squares = grams[:, -1, -1]
    floor = 1e-7 * squares.sum() / sizes.sum()
    for _ in range(_ROUNDS):
        # Drift adds variance to slow octaves and never takes it away.
        noise = np.maximum(isotonic_regression(squares / sizes, weights=sizes, increasing=False).x, floor)
        prior = np.clip(common * by_signal[signal] * by_view[view], 1e-9, 10)
        weighted = np.tensordot(1 / noise, grams, 1)
        covariance = np.linalg.inv(weighted[:-1, :-1] + np.diag(1 / prior))
        slopes: Floats = covariance @ weighted[:-1, -1]
        moments = np.outer(np.append(slopes, -1), np.append(slopes, -1))
        moments[:-1, :-1] += covariance
        squares = np.tensordot(grams, moments, 2)

        determined = np.maximum(1 - np.diag(covariance) / prior, 1e-12)
        surprise = slopes**2 / prior + 1e-15
        ratio = surprise.sum() / determined.sum()
        common, surprise = common * ratio, surprise / ratio
        for factors, group, conviction in (
            (by_view, view, _VIEW_CONVICTION),
            (by_signal, signal, _SIGNAL_CONVICTION),
        ):
            unscaled = surprise * factors[group]
            factors[:] = (np.bincount(group, unscaled) + conviction) / (
                np.bincount(group, determined) + conviction
            )
            surprise = unscaled / factors[group]
    return slopes
