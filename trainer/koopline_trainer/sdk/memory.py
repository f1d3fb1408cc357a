"""Decides what the features remember: the spans of the averages, each signal's dead time, and what is a break."""

import numpy as np
from numpy.typing import NDArray
from scipy.fft import irfft, next_fast_len, rfft

from koopline_edge.arrays import Floats, Ints, Plain
from koopline_edge.estimation.features import SignalModel
from koopline_trainer.parts import Parts
from koopline_trainer.ranges import trusted_range
from koopline_trainer.sdk.linear import fit_slopes
from koopline_trainer.sdk.part_features import part_features

SPANS = (4, 16, 64, 256)
# An average is used only if the history is this many times its span: a longer one is just a clock.
_SPANS_IN_HISTORY = 20
# A pause is a break if it is this many cycles long, and far longer than the line's frequent pauses.
_BREAK_CYCLES = 64
MAX_DELAY = 600
# The search looks at the latest parts, up to this many signal values.
_MOST_VALUES = 2_000_000
_FEWEST_READINGS = 40
# In standard errors, in both halves of the history. Chance passes this for under 1% of signals and indices.
_SIGNIFICANT = 3.0
# The views tried with a delay: the value itself and the two shortest averages.
_DELAYED_VIEWS = 3
_NEVER = 2**62


def fit_memory(parts: Parts, usual: Plain, *, search_delays: bool) -> Plain:
    none = np.zeros(len(parts.line.signals), int)
    section = {
        "spans": [span for span in SPANS if span * _SPANS_IN_HISTORY <= len(parts)],
        "delay": none,
        "delayed_view": none,
        "longest_pause": _longest_pause(parts),
    }
    if not search_delays:
        return section
    recent = parts.take(slice(-_MOST_VALUES // max(len(none), 10), None))
    model = SignalModel(parts.line, {"usual": usual, "features": section})
    return section | _find_delays(model, recent)


def _longest_pause(parts: Parts) -> int:
    """Without times of its own, a history says nothing about the line's pace, so nothing counts as a break."""
    line = parts.line
    pauses = np.diff(parts.time[parts.left[:, 0], 0])
    pauses = pauses[pauses > 0]
    if not (line.time or any(stage.track for stage in line.stages)) or not len(pauses):
        return _NEVER
    return int(max(_BREAK_CYCLES * np.median(pauses), 3 * np.quantile(pauses, 0.98)))


def _find_delays(model: SignalModel, parts: Parts) -> Plain:
    """For each signal, the delayed view that best matches what undelayed signals leave unexplained in some index."""
    usual, count = model.usual, len(parts.line.signals)
    features = np.concatenate(part_features(model, parts), axis=2)[:, :_DELAYED_VIEWS]
    standard = (
        (np.clip(features, usual.low, usual.high) - usual.mean) / usual.scale * ~usual.categorical
    ).astype(np.float32)
    longest = min(MAX_DELAY, len(parts) // 10)
    size = 2 * next_fast_len((len(parts) + longest) // 2 + 1, real=True)
    spectra = rfft(standard.T, size).conj()
    readings = np.clip(parts.readings, *trusted_range(parts.readings))
    strength, view, delay = np.full(count, _SIGNIFICANT), np.zeros(count, int), np.zeros(count, int)
    for signals, indices in zip(parts.line.signal_columns, parts.line.quality_columns, strict=True):
        known = np.arange(signals.stop)
        for index in readings.T[indices]:
            rows = np.flatnonzero(~np.isnan(index))
            if len(rows) < _FEWEST_READINGS or not np.ptp(index[rows]) or not len(known):
                continue
            values, target = standard[rows, :, : signals.stop], index[rows] / index[rows].std()
            residuals = target - values[:, 0] @ fit_slopes(
                values[:, 0], target, known, 0 * known, drifting=True
            )
            early, late = (
                _matches(spectra[known], rows[half], residuals[half], values[half])[:, :, 1 : longest + 1]
                for half in np.array_split(np.arange(len(rows)), 2)
            )
            # One coincidence of two large events can look very significant, but it does not recur.
            scores = (np.minimum(np.abs(early), np.abs(late)) * (early * late > 0)).reshape(len(known), -1)
            better = np.flatnonzero(scores.max(axis=1) > strength[known])
            strength[better] = scores[better].max(axis=1)
            view[better], delay[better] = np.divmod(scores[better].argmax(axis=1), longest)
            delay[better] += 1
    return {"delay": delay, "delayed_view": view}


def _matches(spectra: NDArray[np.complex64], rows: Ints, residuals: Floats, values: Floats) -> Floats:
    """Signals by views by delays: the correlation with the residuals at those rows, in standard errors."""
    size = 2 * (spectra.shape[-1] - 1)
    probe = np.zeros(size, np.float32)
    probe[rows], spread = _whiten(residuals, values)
    matches: Floats = irfft(spectra * rfft(probe))[:, :, : MAX_DELAY + 1] / spread.T[:, :, None]
    # Spikes and steps make chance matches larger than theory says, at every delay alike.
    typical: Floats = np.median(np.abs(matches), axis=2, keepdims=True) / 0.675
    return matches / np.maximum(typical, 1)


def _whiten(residuals: Floats, values: Floats) -> tuple[Floats, Floats]:
    """A series whose product with a signal is the correlation of the two once both are rid of the residuals'
    autocorrelation, and the standard error of that product for each view and signal."""
    centred = residuals - residuals.mean()
    persistence = float(np.clip(centred[1:] @ centred[:-1] / max(centred @ centred, 1e-30), 0, 1))
    fresh = centred[1:] - persistence * centred[:-1]
    fresh = np.clip(fresh, -4 * fresh.std(), 4 * fresh.std())
    fresh -= fresh.mean()
    changes = values[1:] - persistence * values[:-1]
    changes -= changes.mean(axis=0)
    # Bartlett's formula: what autocorrelation is left in both series widens the error of their product.
    size = next_fast_len(len(fresh), real=True)
    power = np.convolve(np.abs(rfft(fresh, size)) ** 2, np.ones(5) / 5, "same")
    variance = 2 * np.tensordot(power, np.abs(rfft(changes, size, axis=0)) ** 2, 1) / size / len(fresh)
    spread = np.sqrt(np.maximum(variance, changes.var(axis=0) * (fresh @ fresh)))
    return np.append(0, fresh) - persistence * np.append(fresh, 0), np.where(spread > 1e-3, spread, np.inf)
