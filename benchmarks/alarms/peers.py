"""The usual ways to detect a fault and to name its cause. All take signals standardised on normal data."""

from collections.abc import Callable

import numpy as np
from lightgbm import LGBMRegressor

from koopline_edge.arrays import Floats

Scorer = Callable[[Floats], Floats]

_VARIANCE_KEPT = 0.9


def lagged(signals: Floats, lags: int) -> Floats:
    rows = np.arange(len(signals))
    return np.hstack([signals[np.maximum(rows - lag, 0)] for lag in range(lags + 1)])


def _components(normal: Floats) -> tuple[Floats, Floats, int]:
    variances, axes = np.linalg.eigh(np.cov(normal.T))
    variances, axes = np.maximum(variances[::-1], 1e-9), axes[:, ::-1]
    return variances, axes, int(np.searchsorted(variances.cumsum() / variances.sum(), _VARIANCE_KEPT)) + 1


def _combined_index(normal: Floats) -> Floats:
    """The matrix of PCA's T² and Q together, each divided by its own 99% point (Yue and Qin's index)."""
    variances, axes, kept = _components(normal)
    halves = [axes[:, :kept] / variances[:kept] @ axes[:, :kept].T, axes[:, kept:] @ axes[:, kept:].T]
    return sum(half / max(np.quantile(_form(normal, half), 0.99), 1e-9) for half in halves)


def _form(rows: Floats, matrix: Floats) -> Floats:
    return (rows @ matrix * rows).sum(axis=1)


def pca(normal: Floats, lags: int = 0) -> Scorer:
    matrix = _combined_index(lagged(normal, lags))
    return lambda signals: _form(lagged(signals, lags), matrix)


def lagged_mahalanobis(normal: Floats, weight: float = 1.0) -> Scorer:
    """With one lag. A `weight` below one smooths the distance."""
    variances, axes, _ = _components(lagged(normal, 1))
    matrix = axes / variances @ axes.T

    def score(signals: Floats) -> Floats:
        distances = _form(lagged(signals, 1), matrix)
        smoothed = float(len(matrix))
        return np.array([smoothed := smoothed + weight * (distance - smoothed) for distance in distances])

    return score


DETECTORS: dict[str, Callable[[Floats], Scorer]] = {
    "PCA": pca,
    "dynamic PCA": lambda normal: pca(normal, lags=2),
    "lagged Mahalanobis": lagged_mahalanobis,
    "lagged Mahalanobis, smoothed": lambda normal: lagged_mahalanobis(normal, weight=0.3),
}


def blamers(normal: Floats, readings: Floats) -> dict[str, Scorer]:
    """Each gives every signal's blame for every faulty row."""
    variances, axes, _ = _components(normal)
    index, precision = _combined_index(normal), axes / variances @ axes.T
    sizes, directions = np.linalg.eigh(index)
    root = directions * np.sqrt(np.maximum(sizes, 0)) @ directions.T
    forests = []
    for values in readings.T:
        read = ~np.isnan(values)
        standard = (values[read] - values[read].mean()) / values[read].std()
        forests.append(
            LGBMRegressor(n_jobs=1, verbose=-1, random_state=0).fit(normal[read], standard).booster_
        )
    return {
        "z-scores": np.square,
        "PCA contributions": lambda rows: np.square(rows @ root),
        "reconstruction-based, PCA": lambda rows: np.square(rows @ index) / np.diag(index),
        "reconstruction-based, full covariance": lambda rows: (
            np.square(rows @ precision) / np.diag(precision)
        ),
        "SHAP on LightGBM": lambda rows: sum(
            np.square(forest.predict(rows, pred_contrib=True)[:, :-1]) for forest in forests
        ),
    }
