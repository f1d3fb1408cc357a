"""The settings that the data cover, which are the only ones that a fitted surface can speak for."""

from dataclasses import dataclass

import numpy as np

from koopline_edge.arrays import Floats, Ints
from koopline_edge.errors import UserError
from koopline_trainer.design.collinearity import Tie
from koopline_trainer.design.experiment import Experiment
from koopline_trainer.design.factors import Column, Subset

# Rows of history scatter at random and seldom reach the corners that a designed experiment visits on purpose.
_HISTORY_REACH = 1.2


@dataclass(frozen=True)
class Region:
    """Each control's range, cut by the ellipsoid around the rows. The ellipsoid holds all of a factorial's
    cube, is the sphere of a central composite design, and is narrow where controls moved together.

    A point is the standardised values of the `free` controls. The other controls stay at their means.
    """

    free: Ints
    control_count: int
    low: Floats
    high: Floats
    rows: Floats
    whitening: Floats
    ties: list[Tie]
    tie_weights: Floats

    @property
    def usual(self) -> Floats:
        return np.zeros(len(self.free))

    def settings(self, points: Floats) -> Floats:
        settings = np.zeros((*points.shape[:-1], self.control_count))
        settings[..., self.free] = points
        return settings

    def margins(self, points: Floats) -> Floats:
        """Positive inside the ellipsoid and the ranges of the tied controls."""
        inside = 1 - ((points @ self.whitening) ** 2).sum(axis=-1, keepdims=True)
        followers = points @ self.tie_weights
        above, below = followers - [tie.low for tie in self.ties], [tie.high for tie in self.ties] - followers
        return np.concatenate([inside, above, below], axis=-1)

    def sample(self, count: int, rng: np.random.Generator) -> Floats:
        """The usual settings first, then rows of the data, then points on and within the boundary."""
        size = (count, len(self.free))
        scattered = np.clip(1.3 * rng.uniform(-1, 1, size), -1, 1) * (self.high - self.low) / 2
        scattered += (self.high + self.low) / 2
        scattered /= np.maximum(np.linalg.norm(scattered @ self.whitening, axis=1, keepdims=True), 1)
        points = np.vstack([self.usual, rng.permutation(self.rows)[:count], scattered])
        points = np.clip(points, self.low, self.high)
        inside: Floats = points[(self.margins(points) > -1e-9).all(axis=1)]
        if not len(inside):
            raise UserError("The data cover no settings within all of the --limit ranges. Widen them.")
        return inside


def covered_region(
    experiment: Experiment, selected: Subset, limits: dict[str, tuple[float, float]]
) -> Region:
    factors = experiment.factors
    controls = factors.columns[: factors.control_count]
    free = np.array([index for index, column in enumerate(controls) if column.name in selected], dtype=int)
    rows = factors.values[:, free][~experiment.gaps[:, free].any(axis=1)]
    ranges = [
        _within_limit(controls[index], values.min(), values.max(), limits)
        for index, values in zip(free, rows.T, strict=True)
    ]
    low, high = np.reshape(ranges, (-1, 2)).T

    spreads, directions = np.linalg.eigh(rows.T @ rows / len(rows))
    whitening = directions / np.sqrt(np.maximum(spreads, 1e-6))
    reach = np.linalg.norm(rows @ whitening, axis=1).max() * (
        1 + 1e-6 if factors.designed else _HISTORY_REACH
    )

    ties = [
        Tie(tie.column, tie.leaders, *_within_limit(tie.column, tie.low, tie.high, limits))
        for tie in experiment.ties
        if selected & tie.leaders.keys()
    ]
    weights = [[tie.leaders.get(controls[index].name, 0.0) for tie in ties] for index in free]
    tie_weights = np.reshape(weights, (len(free), len(ties)))
    return Region(free, len(controls), low, high, rows, whitening / (reach or 1.0), ties, tie_weights)


def _within_limit(
    column: Column, low: float, high: float, limits: dict[str, tuple[float, float]]
) -> tuple[float, float]:
    least, most = ((end - column.centre) / column.scale for end in limits.get(column.name, (-np.inf, np.inf)))
    if least > high + 1e-9 or most < low - 1e-9:
        raise UserError(
            f"--limit for {column.name} lies outside the range in the data, "
            f"{column.in_plant_units(low):g} to {column.in_plant_units(high):g}."
        )
    return float(np.clip(least, low, high)), float(np.clip(most, low, high))
