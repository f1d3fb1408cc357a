"""Step 3 of the loop: the surfaces of one response's mean and variance over the controls.

With y = β₀ + xᵀβ + xᵀBx + zᵀγ + xᵀΔz + ε and centred noises z, the mean is β₀ + xᵀβ + xᵀBx and the variance
is (γ + Δᵀx)ᵀ Σ (γ + Δᵀx) + σ², where Σ is the noises' covariance. The rest, σ², is a surface too where the
data show that it follows the controls.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from koopline_edge.arrays import Floats, Ints
from koopline_trainer.design.factors import Factors, Subset, Term
from koopline_trainer.design.runs import Runs
from koopline_trainer.design.scoring import Scorer
from koopline_trainer.design.screening import screen
from koopline_trainer.design.surface import Surface, fit_log_surface, fit_surface

# Single residuals show a changing spread only when there are many of them.
_FREEDOM_FOR_SPREAD = 40
_MOST_CONTROLS_IN_FULL_QUADRATIC = 4


@dataclass(frozen=True)
class Rest:
    """The variance that no measured noise explains. The surface is of the standard deviation, or of the
    variance's logarithm. The estimate stops at `floor`, below which the data do not support it."""

    surface: Surface
    logarithmic: bool
    floor: float

    def variance(self, settings: Floats, bootstrap: bool = False) -> Floats:
        height = self.surface.at(settings, bootstrap)
        if not bootstrap:
            height = np.maximum(height, self.floor)
        return np.exp(np.minimum(height, 600)) if self.logarithmic else np.maximum(height, 0) ** 2


@dataclass(frozen=True)
class DualSurfaces:
    """`factors` has a row for each reading, so a noise's levels count as often as they came up.

    Settings are standardised, with every candidate control on their last axis.
    """

    factors: Factors
    response: Surface
    rest: Rest

    @cached_property
    def names(self) -> Subset:
        return self.factors.names_in([*self.response.term_list, *self.rest.surface.term_list])

    @cached_property
    def noise_columns(self) -> Ints:
        columns = np.unique(self.response.terms)
        return columns[columns >= self.factors.control_count]

    @cached_property
    def noise_values(self) -> Floats:
        return self.factors.values[:, self.noise_columns]

    def moments(self, settings: Floats, bootstrap: bool = False) -> tuple[Floats, Floats]:
        """Mean and variance. The bootstrap adds a last axis of replicas."""
        centre, slopes = self.centre_and_slopes(settings, bootstrap)
        transmitted = ((slopes @ self._noise_covariance) * slopes).sum(axis=-1)
        return centre + slopes @ self._noise_means, transmitted + self.rest.variance(settings, bootstrap)

    def centre_and_slopes(self, settings: Floats, bootstrap: bool = False) -> tuple[Floats, Floats]:
        """The response with every noise at zero, and γ + Δᵀx: its slope along each of `noise_columns`."""
        noises = np.ones((*settings.shape[:-1], len(self.factors.columns) - settings.shape[-1]))
        shares = self.response.contributions(np.concatenate([settings, noises], axis=-1), bootstrap)
        return shares @ (1 - self._noise_of_term.sum(axis=1)), shares @ self._noise_of_term

    @cached_property
    def _noise_of_term(self) -> Floats:
        return np.asarray(self.response.terms.max(axis=1)[:, None] == self.noise_columns, dtype=float)

    @cached_property
    def _noise_means(self) -> Floats:
        means: Floats = self.noise_values.mean(axis=0)
        return means

    @cached_property
    def _noise_covariance(self) -> Floats:
        # Divided by n, so a noise that an experiment set to ±1 has unit variance.
        centred = self.noise_values - self._noise_means
        return centred.T @ centred / len(centred)


def fit_dual(runs: Runs, terms: tuple[Term, ...], rng: np.random.Generator) -> DualSurfaces:
    """Fit the response to `terms`, and the rest of its variance to whichever controls it follows."""
    factors, readings = runs.for_fitting()
    response = fit_surface(factors, terms, readings, rng)
    spread_terms = _spread_terms(runs, response)
    if factors.designed and runs.repeated and len(factors.columns) == factors.control_count:
        quadratics = _full_quadratics(runs, factors.names_in([*terms, *spread_terms]), rng)
        if quadratics:
            return quadratics
    rest = _fit_rest(runs, response, spread_terms, rng)
    if spread_terms:
        # Unweighted, the noisy rows' errors would bend the mean at the quiet ones, and pass for spread there.
        variances = rest.variance(factors.controls_only().values)
        response = fit_surface(factors, terms, readings, rng, variances + 1e-3 * variances.mean())
        rest = _fit_rest(runs, response, spread_terms, rng)
    return DualSurfaces(runs.by_reading, response, rest)


def _squared_residuals(runs: Runs, response: Surface) -> tuple[Floats, int]:
    """Each reading's unbiased estimate of the rest of the variance, and the degrees of freedom of them all."""
    freedom = len(runs.readings) - len(response.terms)
    residuals = runs.readings - response.at(runs.factors.values)[runs.run_of]
    return residuals**2 * len(residuals) / freedom, freedom


def _spread_terms(runs: Runs, response: Surface) -> tuple[Term, ...]:
    squares, freedom = _squared_residuals(runs, response)
    exact = squares.mean() < 1e-10 * runs.readings.var()
    if exact or len(runs.factors) < 3 or not (runs.repeated or freedom >= _FREEDOM_FOR_SPREAD):
        return ()
    # The cube root of a sample variance is close to normal, as the score assumes.
    return screen(runs.factors.controls_only(), np.cbrt(runs.average(squares)))[1].terms


def _fit_rest(runs: Runs, response: Surface, terms: tuple[Term, ...], rng: np.random.Generator) -> Rest:
    squares, freedom = _squared_residuals(runs, response)
    controls = runs.by_reading.controls_only()
    surface = fit_log_surface(controls, terms, squares, freedom, rng)
    return Rest(surface, logarithmic=True, floor=float(surface.at(controls.values).min()))


def _full_quadratics(runs: Runs, subset: Subset, rng: np.random.Generator) -> DualSurfaces | None:
    """Vining and Myers' form for a small experiment with repeats: full quadratics for the runs' means and
    standard deviations. None if the runs are too few for it, or if its deviation comes near zero, where an
    optimiser would find a perfect process that is not there."""
    repeated, deviations = runs.deviations()
    if not 0 < len(subset) <= _MOST_CONTROLS_IN_FULL_QUADRATIC:
        return None
    terms = Scorer(repeated, deviations, subset).estimable_terms()
    if len(repeated) < len(terms) + 4:
        return None
    spread = fit_surface(repeated, terms, deviations, rng)
    floor = 0.2 * float(deviations.mean())
    mixes = rng.dirichlet(np.full(len(repeated), 1 / len(repeated)), size=2000)
    if spread.at(np.vstack([repeated.values, mixes @ repeated.values])).min() <= floor:
        return None
    mean = fit_surface(runs.factors, terms, runs.means, rng)
    return DualSurfaces(runs.by_reading, mean, Rest(spread, logarithmic=False, floor=floor))
