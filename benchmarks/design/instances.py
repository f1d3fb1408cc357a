"""Synthetic processes after the paper's, whose table of settings we lack, with their true optima."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl
from scipy.optimize import lsq_linear

from koopline_edge.arrays import Floats

LOW, HIGH = 5.0, 15.0


@dataclass(frozen=True)
class Size:
    """There are as many true noises as true controls, and as many dummy noises again."""

    controls: int
    dummies: int
    rows: int


INSTANCES = [
    Size(controls, controls * dummies, controls * rows)
    for controls in (2, 4, 8)
    for dummies, rows in ((1, 50), (2, 75), (3, 100), (4, 150), (6, 200), (8, 300))
]


class Process:
    """y = β₀ + xᵀβ + xᵀBx + zᵀγ + xᵀΔz + ε, with Gaussian coefficients, correlated noises and ε of variance 1.

    As in the paper, controls average 10 and the second-order coefficients have variance 0.01.
    """

    def __init__(self, size: Size, seed: int) -> None:
        rng = np.random.default_rng([size.controls, size.dummies, size.rows, seed])
        count = size.controls
        self.linear, self.noise = rng.normal(size=(2, count))
        self.quadratic = np.triu(rng.normal(0, 0.1, (count, count)))
        self.interaction = rng.normal(0, 0.1, (count, count))
        self.covariance = 4 * 0.4 ** np.abs(np.subtract.outer(np.arange(count), np.arange(count)))

        self.candidates = [f"x{index}" for index in range(count + size.dummies)]
        self.noise_candidates = [f"z{index}" for index in range(2 * count)]
        settings = rng.uniform(LOW, HIGH, (size.rows, len(self.candidates)))
        true = np.sort(rng.choice(len(self.candidates), count, replace=False))
        self.controls = [self.candidates[index] for index in true]
        self.noises = self.noise_candidates[:count]
        noises = rng.multivariate_normal(np.zeros(count), self.covariance, size.rows)
        response = self.mean(settings[:, true]) + (self._slopes(settings[:, true]) * noises).sum(axis=1)
        self.table = pl.DataFrame(
            np.column_stack([settings, noises, rng.normal(0, 2, noises.shape), rng.normal(response)]),
            schema=[*self.candidates, *self.noise_candidates, "y"],
            orient="row",
        )

    def mean(self, settings: Floats) -> Floats:
        return 50 + settings @ self.linear + ((settings @ self.quadratic) * settings).sum(axis=-1)

    def variance(self, settings: Floats) -> Floats:
        slopes = self._slopes(settings)
        return ((slopes @ self.covariance) * slopes).sum(axis=-1) + 1

    @cached_property
    def best(self) -> Floats:
        root = np.linalg.cholesky(self.covariance).T
        return lsq_linear(root @ self.interaction.T, -root @ self.noise, bounds=(LOW, HIGH)).x

    @property
    def target(self) -> float:
        """As in the paper: the mean at the settings of least variance."""
        return float(self.mean(self.best))

    def true_settings(self, advised: dict[str, float]) -> Floats:
        """A true control that gets no advice stays at its mean."""
        return np.array([advised.get(name, self.table[name].mean()) for name in self.controls])

    def excess_loss(self, advised: dict[str, float]) -> float:
        """The true squared error to target, above the least possible."""
        settings = self.true_settings(advised)
        return float(
            (self.mean(settings) - self.target) ** 2 + self.variance(settings) - self.variance(self.best)
        )

    def coefficients(self) -> dict[str, dict[str, float]]:
        """The true coefficients in the paper's four groups, by the labels that `koopline design` gives them."""
        controls, noises = list(enumerate(self.controls)), list(enumerate(self.noises))
        return {
            "β": dict(zip(self.controls, self.linear, strict=True)),
            "B": {
                f"{first}²" if row == column else f"{first} × {second}": self.quadratic[row, column]
                for row, first in controls
                for column, second in controls[row:]
            },
            "γ": dict(zip(self.noises, self.noise, strict=True)),
            "Δ": {
                f"{control} × {noise}": self.interaction[row, column]
                for row, control in controls
                for column, noise in noises
            },
        }

    def _slopes(self, settings: Floats) -> Floats:
        return self.noise + settings @ self.interaction
