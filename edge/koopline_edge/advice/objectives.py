"""What makes one setting better than another, for `koopline design` and for live advice alike.

Every function takes the mean and variance of a response over the noise, as arrays with one entry for each
candidate setting. Functions of several aims take arrays whose last axis runs over the aims.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from koopline_edge.arrays import Floats

Form = Literal["on-target", "weighted", "snr-nominal", "snr-larger", "snr-smaller", "low", "high"]

# Keeps the ratios finite for a response with no spread or a mean of zero.
_TINY = 1e-100
# A ratio enters a sum of losses as a natural logarithm, so that a step of 0.01 means 1%, as it does for a
# squared loss near its usual size.
_LOG_PER_DECIBEL = float(np.log(10)) / 10


@dataclass(frozen=True)
class Aim:
    """What is wanted of one response.

    The forms are `on-target` (formulation 1: least variance with the mean held at `target`), `weighted`
    (formulation 2, which at the default `alpha` is half the squared error), the three signal-to-noise ratios,
    and `low` and `high`: the mean made worse by one standard deviation, for a response that may be negative,
    where the ratios mean nothing.

    `scale` is the response's usual spread, which makes different units comparable. `lower` and `upper`
    constrain the mean. A response with a `weight` of zero is only a constraint.
    """

    form: Form
    target: float = 0.0
    alpha: float = 0.5
    weight: float = 1.0
    scale: float = 1.0
    lower: float | None = None
    upper: float | None = None


def weighted_loss(mean: Floats, variance: Floats, target: float, alpha: float = 0.5) -> Floats:
    """Formulation 2: α·variance + (1 − α)·(mean − target)²."""
    return alpha * variance + (1 - alpha) * (mean - target) ** 2


def snr_nominal(mean: Floats, variance: Floats, target: float) -> Floats:
    """Nominal is best, in decibels. The spread is taken about the target, so missing it costs too."""
    return _decibels(mean**2) - _decibels(variance + (mean - target) ** 2)


def snr_larger(mean: Floats, variance: Floats) -> Floats:
    """Larger is better, in decibels: −10·log₁₀ E[1/y²], with E[1/y²] ≈ (1 + 3σ²/μ²)/μ².

    A mean below zero counts as zero: squaring it would make a large negative response look good.
    """
    power = np.maximum(mean, _TINY) ** 2
    return 2 * _decibels(power) - _decibels(power + 3 * variance)


def snr_smaller(mean: Floats, variance: Floats) -> Floats:
    """Smaller is better, in decibels: −10·log₁₀ E[y²]."""
    return -_decibels(mean**2 + variance)


def loss(aim: Aim, mean: Floats, variance: Floats) -> Floats:
    """One response's loss, free of units and before its weight. Lower is better."""
    match aim.form:
        case "on-target":
            return variance / aim.scale**2
        case "weighted":
            return weighted_loss(mean, variance, aim.target, aim.alpha) / aim.scale**2
        case "snr-nominal":
            return -_LOG_PER_DECIBEL * snr_nominal(mean, variance, aim.target)
        case "snr-larger":
            return -_LOG_PER_DECIBEL * snr_larger(mean, variance)
        case "snr-smaller":
            return -_LOG_PER_DECIBEL * snr_smaller(mean, variance)
        case "low":
            return (np.sqrt(variance) + mean) / aim.scale
        case "high":
            return (np.sqrt(variance) - mean) / aim.scale


def total_loss(aims: Sequence[Aim], means: Floats, variances: Floats) -> Floats:
    """The weighted sum of the losses. The constraints are apart from it: see `violation`."""
    total = np.zeros(means.shape[:-1])
    for index, aim in enumerate(aims):
        if aim.weight:
            total += aim.weight * loss(aim, means[..., index], variances[..., index])
    return total


def mean_limits(aims: Sequence[Aim]) -> tuple[Floats, Floats]:
    """The least and greatest mean that each aim allows. Formulation 1 allows only its target."""
    lower = np.array([-np.inf if aim.lower is None else aim.lower for aim in aims])
    upper = np.array([np.inf if aim.upper is None else aim.upper for aim in aims])
    held = np.array([aim.form == "on-target" for aim in aims])
    targets = np.array([aim.target for aim in aims])
    return np.where(held, targets, lower), np.where(held, targets, upper)


def violation(aims: Sequence[Aim], means: Floats) -> Floats:
    """How far the means are outside their limits, as a distance in scales. Zero when all are met."""
    lower, upper = mean_limits(aims)
    scales = np.array([aim.scale for aim in aims])
    distance: Floats = np.linalg.norm((means - np.clip(means, lower, upper)) / scales, axis=-1)
    return distance


def _decibels(power: Floats) -> Floats:
    return 10 * np.log10(np.maximum(power, _TINY**2))
