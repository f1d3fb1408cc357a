"""Fits the usual pattern of the signals, as `koopline_edge.backtrace.pattern` defines it.

A line's signals wander, and any two that wander look related over a few hours. A monitor built on such
relations sounds as soon as they part. So one signal explains another only if it does so throughout the history.
"""

import numpy as np

from koopline_edge.arrays import Bools, Floats, Plain
from koopline_edge.config.line import Line

_STRETCHES = 12
# A cause must have this t statistic over the stretches, and explain this share of what is left.
_MIN_STEADINESS = 4.0
_MIN_GAIN = 0.01
_MAX_CAUSES = 12
# Causes are looked for among this many of the nearest upstream signals.
_MAX_UPSTREAM = 200
# The least variance of a residual, in standard units, so that copies and constants do not divide by zero.
_MIN_VARIANCE = 1e-6
_SHRINKAGES = (1e-5, 1e-3, 0.01, 0.03, 0.1, 0.3, 1.0)


def fit_stages(line: Line, signals: Floats, held: Bools, like: list[Plain] | None = None) -> list[Plain]:
    """`signals` are complete and centred, in order. `held` marks those that keep one value for long stretches.

    With `like`, an earlier result, its choice of causes is kept and only their weights are fitted.
    """
    roles = np.array([signal.role for signal in line.signals.values()], str)
    stages = []
    for number, own in enumerate(line.signal_columns):
        so_far = signals[:, : own.stop]
        chosen = like[number] if like else {}
        structure = _structure(so_far, own, roles[: own.stop] == "state", chosen.get("structure"))
        residuals = so_far @ structure.T
        lag = _lag(residuals, held[own], chosen.get("lag"))
        # Controls and material properties are changed one by one, whatever they did together in the past.
        group = np.where((roles[own] == "state") | ((roles[own] == "noise") & ~held[own]), roles[own], "")
        related = (group[:, None] == group) & (group != "")
        stages.append(
            {
                "structure": structure,
                "lag": lag,
                "residual_precision": _precision(residuals, related),
                "innovation_precision": _precision(residuals[1:] - residuals[:-1] @ lag.T, np.True_),
            }
        )
    return stages


def _structure(signals: Floats, own: slice, is_state: Bools, like: Floats | None) -> Floats:
    structure = np.eye(own.stop)[own]
    first = max(0, own.start - _MAX_UPSTREAM)
    products = _products(signals[:, first:])
    may_cause = (~is_state | (np.arange(own.stop) < own.start))[first:]
    for row in np.flatnonzero(is_state[own]):
        target = own.start + row - first
        causes = (
            []
            if like is None
            else [cause for cause in np.flatnonzero(like[row, first:]).tolist() if cause != target]
        )
        structure[row, first:] = _explain(products, target, may_cause & (like is None), causes)
    return structure


def _lag(residuals: Floats, held: Bools, like: Floats | None) -> Floats:
    count = residuals.shape[1]
    products = _products(np.hstack([residuals[:-1], residuals[1:]]))
    may_cause = (np.arange(2 * count) < count) & (like is None)
    # A held signal is expected to stay where it is, even if the history never saw it elsewhere.
    lag = np.diag(held * 1.0)
    for signal in np.flatnonzero(~held).tolist():
        causes = [signal] if like is None else np.flatnonzero(like[signal]).tolist()
        lag[signal] = -_explain(products, count + signal, may_cause, causes)[:count]
    return lag


def _products(columns: Floats) -> Floats:
    """Each stretch's share of the covariance."""
    return np.stack([rows.T @ rows for rows in np.array_split(columns, _STRETCHES)]) / max(len(columns), 1)


def _explain(products: Floats, target: int, may_cause: Bools, causes: list[int]) -> Floats:
    """Forward selection. Returns the weights that give the target's residual."""
    while True:
        known = products[:, causes].sum(axis=0)
        slopes = np.linalg.solve(known[:, causes] + _MIN_VARIANCE * np.eye(len(causes)), known)
        weights = np.zeros(len(may_cause))
        weights[target], weights[causes] = 1.0, -slopes[:, target]
        used = [target, *causes]
        with_residual = weights[used] @ products[:, used]
        shared = with_residual - with_residual[:, causes] @ slopes
        own_variance = np.einsum("sii->i", products) - (known * slopes).sum(axis=0)
        gain = shared.sum(axis=0) ** 2 / np.maximum(own_variance, _MIN_VARIANCE)
        steady = np.abs(shared.mean(axis=0)) > _MIN_STEADINESS * shared.std(axis=0) / np.sqrt(_STRETCHES - 1)
        worthwhile = gain > _MIN_GAIN * max(with_residual.sum(axis=0) @ weights, 100 * _MIN_VARIANCE)
        candidates = may_cause & steady & worthwhile & (own_variance > 100 * _MIN_VARIANCE)
        if len(causes) == _MAX_CAUSES or not candidates.any():
            return weights
        causes = [*causes, int(np.argmax(gain * candidates))]


def _precision(rows: Floats, related: Bools | np.bool_) -> Floats:
    """The inverse covariance, with correlations shrunk by as much as suits later and earlier rows best."""
    spread = np.sqrt(np.square(rows).sum(axis=0) / max(len(rows), 1) + _MIN_VARIANCE)
    identity = np.eye(len(spread))
    thirds = _products(rows / spread).reshape(3, _STRETCHES // 3, *identity.shape).sum(axis=1)
    whole = thirds.sum(axis=0)

    def shrunk(covariance: Floats, shrinkage: float) -> Floats:
        return np.where(identity, 1.0, (1 - shrinkage) * _correlation(covariance) * related)

    def misfit(shrinkage: float) -> float:
        fits = [(shrunk(whole - third, shrinkage), 3 * third) for third in thirds]
        return float(
            sum(np.linalg.slogdet(fit)[1] + np.trace(np.linalg.solve(fit, rest)) for fit, rest in fits)
        )

    precision: Floats = np.linalg.inv(shrunk(whole, min(_SHRINKAGES, key=misfit))) / np.outer(spread, spread)
    return precision


def _correlation(covariance: Floats) -> Floats:
    spread = np.sqrt(np.diag(covariance) + 1e-12)
    correlation: Floats = covariance / np.outer(spread, spread)
    return correlation
