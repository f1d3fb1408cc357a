"""Step 4 of the loop: the best settings on the fitted surfaces, within the region that the data cover."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import Bounds, minimize

from koopline_edge.advice.objectives import Aim, mean_limits, total_loss, violation
from koopline_edge.arrays import Floats
from koopline_trainer.design.dual import DualSurfaces
from koopline_trainer.design.region import Region

_SAMPLES = 1500
_STARTS = 4
# A mean within this many of its response's standard deviations of a target or bound meets it.
_MET = 1e-5
_STEP = 1e-6

# Both take points on their first axis.
_Batched = Callable[[Floats], Floats]


@dataclass(frozen=True)
class Optimum:
    """If the aims' targets and bounds cannot all be `reached`, this is the best point of those nearest."""

    point: Floats
    means: Floats
    variances: Floats
    reached: bool


class Optimiser:
    """Quadratic surfaces have several local optima, so SLSQP starts from the best of many sampled points."""

    def __init__(self, surfaces: Sequence[DualSurfaces], region: Region, rng: np.random.Generator) -> None:
        self.surfaces = surfaces
        self.region = region
        self._samples = region.sample(_SAMPLES, rng)
        self.sampled_means, self._sampled_variances = self.moments(self._samples)

    def moments(self, points: Floats) -> tuple[Floats, Floats]:
        """Means and variances, with the responses on the last axis."""
        settings = self.region.settings(points)
        means, variances = np.stack([surfaces.moments(settings) for surfaces in self.surfaces], axis=-1)
        return means, variances

    def solve(self, aims: Sequence[Aim]) -> Optimum:
        def missed(points: Floats) -> Floats:
            return violation(aims, self.moments(points)[0])

        def loss(points: Floats) -> Floats:
            return total_loss(aims, *self.moments(points))

        misses = violation(aims, self.sampled_means)
        losses = total_loss(aims, self.sampled_means, self._sampled_variances)
        nearest = self._samples[np.lexsort([losses, misses])[:_STARTS]]
        if misses.min() > 0:
            nearest = self._descend(lambda points: missed(points) ** 2, self.region.margins, nearest)
        closest = nearest[missed(nearest).argmin()]
        shortfall = float(missed(closest))

        # Limits that cannot be met give way just far enough to admit the closest point.
        lower, upper = mean_limits(aims)
        if shortfall > _MET:
            reachable = self.moments(closest)[0]
            lower, upper = np.minimum(lower, reachable), np.maximum(upper, reachable)
            lower, upper = (np.where(np.equal(*mean_limits(aims)), reachable, end) for end in (lower, upper))
        scales, bounded = np.array([aim.scale for aim in aims] * 2), np.isfinite([*lower, *upper])

        def margins(points: Floats) -> Floats:
            means = self.moments(points)[0]
            room = np.concatenate([means - lower, upper - means], axis=-1) / scales + 1e-9
            return np.concatenate([self.region.margins(points), room[..., bounded]], axis=-1)

        promising = self._samples[np.argsort(losses + 3 * misses)[: 10 * _STARTS : 5]]
        found = self._descend(loss, margins, np.vstack([self._samples[0], nearest, promising]))
        found = found[missed(found) <= shortfall + _MET]
        # Where many settings do equally well, the one nearest to the usual settings is the surest.
        equal = found[loss(found) <= loss(found).min() + 1e-9]
        point = equal[np.linalg.norm(equal, axis=1).argmin()]
        return Optimum(point, *self.moments(point), reached=shortfall <= _MET)

    def _descend(self, objective: _Batched, margins: _Batched, starts: Floats) -> Floats:
        """The starts, and the local optimum from each unless the solver left the region."""
        if not starts.shape[1]:
            return starts
        ends = np.array(
            [
                minimize(
                    objective,
                    start,
                    jac=_derivative(objective),
                    method="SLSQP",
                    bounds=Bounds(self.region.low, self.region.high),
                    constraints={"type": "ineq", "fun": margins, "jac": _derivative(margins)},
                    options={"ftol": 1e-13, "maxiter": 100},
                ).x
                for start in starts
            ]
        )
        ends = np.clip(ends, self.region.low, self.region.high)
        return np.vstack([starts, ends[(self.region.margins(ends) > -1e-6).all(axis=1)]])


def _derivative(function: _Batched) -> _Batched:
    """Central differences in one batch, where scipy's own would make a call for each control."""

    def derivative(point: Floats) -> Floats:
        steps = _STEP * np.eye(len(point))
        ahead, behind = np.split(function(point + np.vstack([steps, -steps])), 2)
        return np.ascontiguousarray((ahead - behind).T / (2 * _STEP))

    return derivative
