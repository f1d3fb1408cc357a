"""One fitted polynomial surface, with bootstrap replicas of its coefficients."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np

from koopline_edge.arrays import Floats, Ints
from koopline_trainer.design.factors import INTERCEPT, ONE, Factors, Term, expand
from koopline_trainer.design.persistence import persistence

REPLICAS = 400
# From this many rows each residual stays with its own row (the wild bootstrap), which allows for a spread that
# differs between rows. With fewer, one residual says too little about its row, and they are pooled.
_WILD_FROM = 200
_MOST_ITERATIONS = 200


@dataclass(frozen=True)
class Surface:
    """`terms` begins with the intercept. `replicas` has a row of coefficients for each bootstrap replica."""

    terms: Ints
    coefficients: Floats
    replicas: Floats

    @property
    def term_list(self) -> list[Term]:
        return [(left, right) for left, right in self.terms.tolist()]

    def contributions(self, values: Floats, bootstrap: bool = False) -> Floats:
        """Each term's share of the surface on the last axis. The bootstrap adds an axis before it."""
        expanded = expand(values, self.terms)
        return expanded[..., None, :] * self.replicas if bootstrap else expanded * self.coefficients

    def at(self, values: Floats, bootstrap: bool = False) -> Floats:
        height: Floats = expand(values, self.terms) @ (self.replicas.T if bootstrap else self.coefficients)
        return height

    def in_plant_units(self, factors: Factors) -> dict[Term, float]:
        """The same polynomial over the table's own values in place of standardised ones."""

        def parts(index: int) -> list[tuple[int, float]]:
            if index == ONE:
                return [(ONE, 1.0)]
            column = factors.columns[index]
            return [(index, 1 / column.scale), (ONE, -column.centre / column.scale)]

        totals: dict[Term, float] = defaultdict(float)
        for (left, right), coefficient in zip(self.term_list, self.coefficients, strict=True):
            for (first, first_share), (second, second_share) in product(parts(left), parts(right)):
                term = (second, ONE) if first == ONE else (first, second)
                totals[term] += float(coefficient * first_share * second_share)
        return dict(totals)


def fit_surface(
    factors: Factors,
    terms: Sequence[Term],
    response: Floats,
    rng: np.random.Generator,
    variances: Floats | None = None,
) -> Surface:
    """Least squares, weighted if the rows' `variances` are known to differ."""
    design = expand(factors.values, [INTERCEPT, *terms])
    if variances is not None:
        weights = np.sqrt(variances.mean() / variances)
        design, response = design * weights[:, None], response * weights
    solver = _solver(design)
    coefficients = solver @ response
    errors = _resampled_errors(solver, response - design @ coefficients, len(design) - len(solver), rng)
    return Surface(np.array([INTERCEPT, *terms]), coefficients, coefficients + errors)


def fit_log_surface(
    factors: Factors, terms: Sequence[Term], variances: Floats, freedom: int, rng: np.random.Generator
) -> Surface:
    """The logarithm of a variance, by gamma regression: unlike a fit to logarithms it is unbiased, and takes
    zeros. `freedom` is the number of degrees of freedom behind all the `variances` together."""
    design = expand(factors.values, [INTERCEPT, *terms])
    solver = _solver(design)
    # Without a floor, runs whose repeats are all equal would pull the surface down for ever.
    variances = np.maximum(variances, 1e-6 * variances.mean() + 1e-200)
    coefficients = np.zeros(len(solver))
    coefficients[0] = np.log(variances.mean())
    for _ in range(_MOST_ITERATIONS):
        residuals = variances / np.exp(design @ coefficients) - 1
        step = solver @ residuals
        stride = np.abs(design @ step).max()
        if stride < 1e-6:
            break
        coefficients += step * min(0.5, 1 / stride)
    errors = _resampled_errors(solver, residuals, min(freedom, len(design) - len(solver)), rng)
    return Surface(np.array([INTERCEPT, *terms]), coefficients, coefficients + errors)


def resampled_moments(values: Floats, rng: np.random.Generator) -> tuple[Floats, Floats]:
    """Bootstrap replicas of how far the mean and the variance of some values are off."""
    average = np.full((1, len(values)), 1 / len(values))
    centred = values - values.mean()
    means, variances = (
        _resampled_errors(average, residuals, len(values) - 1, rng)[:, 0]
        for residuals in (centred, centred**2 - centred.var())
    )
    return means, variances


def interval(replicas: Floats) -> Floats:
    """The ends of a 90% interval on the first axis, from replicas on the last."""
    return np.quantile(replicas, [0.05, 0.95], axis=-1)


def _solver(design: Floats) -> Floats:
    return np.linalg.pinv(design.T @ design, hermitian=True) @ design.T


def _resampled_errors(solver: Floats, residuals: Floats, freedom: int, rng: np.random.Generator) -> Floats:
    """How far the coefficients move when the residuals are drawn again. Resampling whole rows instead would
    leave a small experiment without the runs that it needs."""
    rows, freedom = len(residuals), max(freedom, 1)
    if rows >= _WILD_FROM:
        # Rows that drift together change sign together.
        starts = np.arange(0, rows, 1 + int(3 * (persistence(residuals) - 1)))
        pulls = np.add.reduceat(solver * residuals, starts, axis=1)
        errors = (2.0 * rng.integers(2, size=(REPLICAS, len(starts)), dtype=np.int8) - 1) @ pulls.T
    else:
        errors = rng.choice(residuals, size=(REPLICAS, rows)) @ solver.T
    # Residuals are smaller than the errors behind them, and their size is itself an estimate.
    widened: Floats = errors * np.sqrt(rows / rng.chisquare(freedom, size=(REPLICAS, 1)))
    return widened
