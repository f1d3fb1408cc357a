"""What a history shows of each control's effect on each quality index, with honest standard errors.

A stage's controls are regressed together, beside everything that may have prompted a move (noises, upstream
signals) and the other controls. States that follow them are left out, so a slope is the whole effect. Rows are
first whitened against the drift in the residuals. Otherwise a drift that happens to line up with a slow control,
or that operators chased, would pass for its effect.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.signal import lfilter

from koopline_edge.advice.evidence import stage_numbers
from koopline_edge.arrays import Bools, Floats, Ints
from koopline_edge.config.line import Line

_FEWEST_READINGS = 30
# In standard errors. Many pairs of control and index are tried, and still more curvatures and products.
_CLEAR_SLOPE = 3.5
_CLEAR_PRODUCT = 4.2
_MOST_READINGS = 20_000
_MOST_COVARIATES = 80
_READINGS_PER_COVARIATE = 5
_BLOCKS = 50
# Spans of earlier parts, over which a control's past values may still act.
_LAG_SPANS = ((1, 1), (2, 4), (5, 16))
# ARMA(1, 1) residuals as (memory, smoothing): white, fading, and drifting under more or less white noise.
_DRIFTS = [(0.0, 0.0)] + [
    pair for pair in product((0.4, 0.7, 0.9, 0.98, 1.0), (0.0, 0.3, 0.6, 0.8, 0.9, 0.96)) if pair[0] > pair[1]
]


@dataclass(frozen=True)
class Effects:
    """Controls by quality indices, for standardised controls."""

    slope: Floats
    error: Floats
    # The part of the slope that reaches a part only after the control has been at its value for a while.
    delayed: Floats
    # Whether the control clearly acts, if only through a curvature or a product with a noise.
    acts: Bools

    def of(self, controls: Bools) -> "Effects":
        return Effects(
            self.slope[controls], self.error[controls], self.delayed[controls], self.acts[controls]
        )


def measure_effects(line: Line, terms: Floats, signal_of: Ints, readings: Floats, controls: Ints) -> Effects:
    """`terms` are the signals, complete and standardised, with a column for each category. `controls` index them."""
    shape = (len(controls), readings.shape[1])
    effects = Effects(np.zeros(shape), np.zeros(shape), np.zeros(shape), np.zeros(shape, bool))
    stage_of, index_stages = (
        stage_numbers(line.signal_columns)[signal_of],
        stage_numbers(line.quality_columns),
    )
    roles = np.array([signal.role for signal in line.signals.values()])[signal_of]
    for stage in np.unique(stage_of[controls]):
        own = stage_of[controls] == stage
        settings = terms[:, controls[own]]
        lags = _lags(settings)
        for index in np.flatnonzero(index_stages >= stage):
            rows = np.flatnonzero(~np.isnan(readings[:, index]))
            rows = rows[:: len(rows) // _MOST_READINGS + 1]
            if len(rows) < _FEWEST_READINGS + 2 * own.sum():
                continue
            beside = (stage_of < stage) | ((stage_of <= index_stages[index]) & (roles != "state"))
            beside[controls[own]] = False
            covariates = terms[np.ix_(rows, beside)]
            fit = _Regression(settings[rows], lags[rows], covariates, readings[rows, index])
            effects.slope[own, index], effects.error[own, index] = fit.slope, fit.error
            effects.delayed[own, index] = fit.delayed
            products = fit.has_products(covariates[:, roles[beside] == "noise"])
            effects.acts[own, index] = products | (np.abs(fit.slope) > _CLEAR_SLOPE * fit.error)
    return effects


def _lags(settings: Floats) -> Floats:
    """Parts by controls by spans: the earlier mean less the present value, which is zero in a steady state."""
    kernels = [
        np.r_[np.zeros(first), np.ones(last - first + 1) / (last - first + 1)] for first, last in _LAG_SPANS
    ]
    start = settings - settings[0]
    return np.stack([lfilter(kernel, 1.0, start, axis=0) - start for kernel in kernels], axis=-1)


class _Regression:
    def __init__(self, settings: Floats, lags: Floats, covariates: Floats, readings: Floats) -> None:
        self._settings, self._readings = settings, readings - readings.mean()
        self._covariates = _condensed(covariates)
        count = settings.shape[1]
        plain = np.column_stack([settings, self._covariates, np.ones(len(readings))])
        self._drift = _DRIFTS[0]
        for _ in range(2):
            self._fit(plain)
            self._drift = _likeliest_drift(self._readings - plain @ self._weights)
        self._fit(plain)
        slow = (self._scores(lags.reshape(len(lags), -1)) > _CLEAR_SLOPE).reshape(count, -1).any(axis=1)
        self.delayed = np.zeros(count)
        if slow.any():
            self._fit(np.column_stack([plain, lags[:, slow].reshape(len(lags), -1)]))
            self.delayed[slow] = self._weights[plain.shape[1] :].reshape(slow.sum(), -1).sum(axis=1)
        self.slope = self._weights[:count]
        self.error = self._errors(self._design @ self._inverse[:, :count], self.residuals[:, None])

    def has_products(self, noises: Floats) -> Bools:
        """Whether each control clearly bends the index, or changes how noise and upstream signals reach it."""
        count = self._settings.shape[1]
        carried = self._covariates @ self._weights[count : count + self._covariates.shape[1]]
        partners = [np.column_stack([setting, carried, noises]) for setting in self._settings.T]
        scores = [self._scores(each * each[:, :1]).max() for each in partners]
        return np.array(scores) > _CLEAR_PRODUCT

    def _fit(self, design: Floats) -> None:
        self._design, readings = _whitened(design, self._drift), _whitened(self._readings, self._drift)
        gram = self._design.T @ self._design
        # The slight ridge gives controls that always moved together huge errors, not arbitrary slopes.
        self._inverse = np.linalg.inv(gram + 1e-9 * len(design) * np.eye(len(gram)))
        self._weights = self._inverse @ (self._design.T @ readings)
        self.residuals: Floats = readings - self._design @ self._weights

    def _scores(self, terms: Floats) -> Floats:
        """How many standard errors from zero each term's weight would be, if it alone were added."""
        terms = _whitened(terms, self._drift)
        terms = terms - self._design @ (self._inverse @ (self._design.T @ terms))
        influence = terms / ((terms**2).sum(axis=0) + 1e-6 * len(terms))
        weights = self.residuals @ influence
        errors = self._errors(influence, self.residuals[:, None] - terms * weights)
        scores: Floats = np.abs(weights) / (errors + 1e-12 * self._readings.std() + 1e-300)
        return scores

    def _errors(self, influence: Floats, residuals: Floats) -> Floats:
        """The larger of the textbook standard error and one from blocks, which survives leftover drift."""
        rows, terms = self._design.shape
        textbook = (influence**2).sum(axis=0) * (residuals**2).mean(axis=0)
        blocks = np.add.reduceat(influence * residuals, np.arange(0, rows, rows // _BLOCKS + 1))
        errors: Floats = np.sqrt(np.maximum(textbook, (blocks**2).sum(axis=0)) * rows / max(rows - terms, 1))
        return errors


def _condensed(covariates: Floats) -> Floats:
    """The leading principal components, where there are more covariates than the readings can carry."""
    most = min(_MOST_COVARIATES, len(covariates) // _READINGS_PER_COVARIATE)
    if covariates.shape[1] <= most:
        return covariates
    components: Floats = covariates @ np.linalg.eigh(covariates.T @ covariates)[1][:, -most:]
    return components


def _whitened(columns: Floats, drift: tuple[float, float]) -> Floats:
    memory, smoothing = drift
    whitened: Floats = lfilter([1.0, -memory], [1.0, -smoothing], columns, axis=0)
    return whitened


def _likeliest_drift(residuals: Floats) -> tuple[float, float]:
    return min(_DRIFTS, key=lambda drift: float(np.sum(_whitened(residuals, drift) ** 2)))
