"""Measures how the network's held-out errors drift, scatter and carry from stage to stage."""

import numpy as np
from scipy.optimize import nnls

from koopline_edge.arrays import Floats, Ints
from koopline_edge.config.line import Line
from koopline_edge.estimation.drift import LEVEL, Dynamics

MIN_READINGS = 8
_LAGS = 12
_SHORTEST_SPAN_IN_READINGS = 4
# Tomorrow may drift although the history did not. This much, as a share of the noise, is always allowed for.
_MIN_DRIFT = 0.4
_WINSOR = 3.0
_GAIN_RANGE = (-1.0, 0.3)
_CARRY_BLOCKS = 150
_MIN_CARRY_PAIRS = 20
_CARRY_SIGNIFICANCE = 4.0
_MAX_CARRY_SOURCES = 3


def fit_dynamics(errors: Floats, outputs: Floats, products: Floats, fallback_sd: Floats) -> Dynamics:
    """Rows are consecutive parts. `fallback_sd` serves an index with too few held-out readings to measure."""
    fits = [
        _fit_index(errors[:, column], outputs[:, column], products, float(fallback_sd[column]))
        for column in range(errors.shape[1])
    ]
    return Dynamics(*(np.array(field).T for field in zip(*fits, strict=True)))


def _fit_index(
    errors: Floats, outputs: Floats, products: Floats, fallback_sd: float
) -> tuple[float, Floats, Floats, float, float, float, float]:
    serials = np.flatnonzero(~np.isnan(errors))
    spacing = (serials[-1] - serials[0]) / (len(serials) - 1) if len(serials) > 1 else 1.0
    spans = spacing * np.geomspace(_SHORTEST_SPAN_IN_READINGS, max(len(serials), 200), LEVEL + 1)
    errors, outputs, products = errors[serials], outputs[serials], products[serials]
    if len(serials) < MIN_READINGS or np.ptp(errors) < 1e-3 * fallback_sd:
        unaided = max(fallback_sd**2, float(np.mean(errors**2)) if len(errors) else 0.0)
        return unaided / 2, np.full(LEVEL + 1, unaided / 6), spans, unaided / 10, unaided, 0.0, 1.0
    unaided = float(np.mean(errors**2))
    gain = _fit_gain(errors, outputs, products)
    noise, *drifts, offset = _fit_variogram(serials, errors, gain * outputs, products, spans)
    noise = max(noise, 0.05 * drifts[0], 1e-4 * unaided)
    # A product that the history never ran beside another may still differ.
    offset = max(offset, 0.1 * noise)
    # Where the output moves far more than the errors do, the gain cannot be far from what it was.
    gain_doubt = min(1.0, 4 * unaided / max(float(outputs.var()), unaided))
    return noise, np.maximum(drifts, _MIN_DRIFT * noise), spans, offset, unaided, gain, gain_doubt


def _fit_gain(errors: Floats, outputs: Floats, products: Floats) -> float:
    """The slope of changes in the error on changes in the output, between nearby parts of one product."""
    together = alone = 0.0
    for lag in 2 ** np.arange(7):
        if lag < len(errors) / 4:
            moves = (outputs[lag:] - outputs[:-lag]) * (products[lag:] == products[:-lag])
            together += float(moves @ (errors[lag:] - errors[:-lag]))
            alone += float(moves @ moves)
    return float(np.clip(together / alone, *_GAIN_RANGE)) if alone else 0.0


def _fit_variogram(
    serials: Ints, errors: Floats, mistrust: Floats, products: Floats, spans: Floats
) -> list[float]:
    """Splits half the mean square difference between two parts' errors into noise, drifts and product offset."""
    terms, measured = [], []
    for lag in np.unique(np.geomspace(1, len(errors) / 3, _LAGS).astype(int)):
        same = products[lag:] == products[:-lag]
        change = errors[lag:] - errors[:-lag] - same * (mistrust[lag:] - mistrust[:-lag])
        built_up = 1 - np.exp((serials[:-lag] - serials[lag:])[:, None] / spans)
        for pairs, across in ((same, 0), (~same, 1)):
            if pairs.sum() >= MIN_READINGS / 2:
                half_square = np.mean(_winsorised(change[pairs]) ** 2) / 2
                # Relative errors count, and less at long lags, where few pairs are independent.
                weight = np.sqrt(pairs.mean() / (1 + 30 * lag / len(errors))) / (
                    half_square + 1e-6 * errors.var()
                )
                terms.append(weight * np.array([1, *built_up[pairs].mean(axis=0), across]))
                measured.append(weight * half_square)
    if not terms:
        return [float(errors.var()), *[0.0] * (len(spans) + 1)]
    unit = errors.var()
    parts: list[float] = (nnls(np.array(terms) * unit, np.array(measured))[0] * unit).tolist()
    return parts


def _winsorised(values: Floats) -> Floats:
    bound = _WINSOR * np.sqrt(np.mean(values**2))
    return np.clip(values, -bound, bound)


def fit_carry(line: Line, errors: Floats) -> tuple[Floats, Floats]:
    """How a drift upstream carries into each downstream error, and how one part's own upstream error does.

    Both are fitted on changes, since two errors that merely wander look related by their levels.
    """
    level, part = np.zeros((2, errors.shape[1], errors.shape[1]))
    for columns in line.quality_columns[1:]:
        for target in range(columns.start, columns.stop):
            upstream, own = errors[:, : columns.start], errors[:, target]
            read = np.flatnonzero(~np.isnan(own))
            if len(read) <= _MIN_CARRY_PAIRS:
                continue
            part[: columns.start, target] = _significant_slopes(upstream[read], own[read])
            size = max(5, len(read) // _CARRY_BLOCKS)
            means = _block_means(np.column_stack([upstream, own]), read[::size])
            level[: columns.start, target] = _significant_slopes(means[:, :-1], means[:, -1])
    # What carries over for one part carries over for many, even where too few blocks can show it.
    return np.where(level.any(axis=0), level, part), part


def _block_means(values: Floats, starts: Ints) -> Floats:
    counts = np.add.reduceat(~np.isnan(values) * 1.0, starts)
    means: Floats = np.add.reduceat(np.nan_to_num(values), starts) / np.where(counts, counts, np.nan)
    return means


def _significant_slopes(sources: Floats, target: Floats) -> Floats:
    """Adds one source at a time for as long as its changes clearly explain the target's."""
    slopes = np.zeros(sources.shape[1])
    left = target.copy()
    for _ in range(_MAX_CARRY_SOURCES):
        fits = np.array([_slope(source, left) for source in sources.T]).reshape(-1, 2)
        if not len(fits) or fits[:, 1].max() < _CARRY_SIGNIFICANCE:
            break
        best = int(fits[:, 1].argmax())
        slopes[best] += fits[best, 0]
        left = left - fits[best, 0] * sources[:, best]
    return slopes


def _slope(source: Floats, target: Floats) -> tuple[float, float]:
    """The slope, and how many of its standard errors that is."""
    both = ~np.isnan(source + target)
    if both.sum() < _MIN_CARRY_PAIRS:
        return 0.0, 0.0
    cause, effect = _winsorised(np.diff(source[both])), _winsorised(np.diff(target[both]))
    products = cause * effect
    if not products.any():
        return 0.0, 0.0
    # A sandwich error, so that one upset seen at both gauges is not enough. Neighbouring changes share a reading.
    return float(products.sum() / (cause @ cause)), float(
        abs(products.sum()) / np.sqrt(1.5 * products @ products)
    )
