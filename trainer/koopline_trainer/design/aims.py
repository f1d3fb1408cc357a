"""Chooses each response's objective, and says what a target costs or why it cannot be met."""

from dataclasses import replace

import numpy as np

from koopline_edge.advice.objectives import (
    Aim,
    Form,
    mean_limits,
    snr_larger,
    snr_nominal,
    snr_smaller,
    weighted_loss,
)
from koopline_edge.arrays import Floats
from koopline_edge.errors import UserError
from koopline_trainer.design.optimiser import Optimiser, Optimum
from koopline_trainer.design.request import Request, Response
from koopline_trainer.design.runs import Runs
from koopline_trainer.design.surface import interval

# With no target, the present mean only decides between settings of equal spread.
_SPREAD_ONLY = 1 - 1e-5
# Ratios of the squared error with the mean held on target to the least squared error.
_HIGH_PRICE = 1.25
_VERY_HIGH_PRICE = 2.0


def aims_for(request: Request, runs: list[Runs], optimiser: Optimiser) -> list[Aim]:
    usual_means, _ = optimiser.moments(optimiser.region.usual)
    aims = []
    for response, each, usual in zip(request.responses, runs, usual_means, strict=True):
        form = _form(request, response, each.readings)
        target = (
            float(usual) if response.wanted is None or isinstance(response.wanted, str) else response.wanted
        )
        alpha = _SPREAD_ONLY if response.wanted is None else request.alpha
        scale = float(each.readings.std()) or 1.0
        aims.append(Aim(form, target, alpha, response.weight, scale, response.lower, response.upper))
    return aims


def _form(request: Request, response: Response, readings: Floats) -> Form:
    if isinstance(response.wanted, str):
        if readings.min() >= 0:
            return "snr-smaller" if response.wanted == "min" else "snr-larger"
        if request.objective == "snr":
            raise UserError(f"{response.name} has negative readings, so it has no signal-to-noise ratio.")
        return "low" if response.wanted == "min" else "high"
    if response.wanted is None:
        if request.objective and response.weight:
            raise UserError(
                f"--objective {request.objective} needs a --target or --goal for {response.name}."
            )
        return "weighted"
    if request.objective == "snr":
        return "snr-nominal"
    # Weights can trade one response against another only if no target is a hard constraint.
    several = sum(each.weight > 0 for each in request.responses) > 1
    return request.objective or ("weighted" if several else "on-target")


def signal_to_noise(aim: Aim, mean: Floats, variance: Floats) -> float | None:
    """In decibels, if the aim is one of the three ratios."""
    match aim.form:
        case "snr-nominal":
            return float(snr_nominal(mean, variance, aim.target))
        case "snr-larger":
            return float(snr_larger(mean, variance))
        case "snr-smaller":
            return float(snr_smaller(mean, variance))
    return None


def meets_threshold(request: Request, aim: Aim, optimum: Optimum) -> bool:
    if request.threshold is None or not optimum.reached:
        return False
    ratio = signal_to_noise(aim, optimum.means[0], optimum.variances[0])
    if request.objective == "snr" and ratio is not None:
        return ratio >= request.threshold
    return bool(optimum.variances[0] <= request.threshold)


def settle_target(
    request: Request, aims: list[Aim], optimiser: Optimiser, optimum: Optimum
) -> tuple[list[Aim], Optimum, list[str]]:
    """Formulation 1 will pay any spread for the last sliver of the mean. Where it is the default and not the
    user's choice, it yields to the least squared error if the price is high and buys little: the miss is a small
    part of the spread, or the target is out of reach anyway, or the data cannot tell the mean from it."""
    held = aims[0]
    if held.form != "on-target" or request.objective:
        return aims, optimum, []
    relaxed_aims = [replace(held, form="weighted", alpha=0.5), *aims[1:]]
    relaxed = optimiser.solve(relaxed_aims)
    strict_loss, least_loss = (
        weighted_loss(each.means[0], each.variances[0], held.target) + 1e-9 * held.scale**2
        for each in (optimum, relaxed)
    )
    price = strict_loss / least_loss
    low, high = interval(optimiser.surfaces[0].moments(optimiser.region.settings(relaxed.point), True)[0])
    sliver = abs(relaxed.means[0] - held.target) < 0.25 * np.sqrt(relaxed.variances[0])
    unsure = not optimum.reached or low <= held.target <= high
    if (sliver and price > _HIGH_PRICE) or (unsure and price > _VERY_HIGH_PRICE):
        note = (
            f"A mean of {optimum.means[0]:.5g} would take a standard deviation of "
            f"{np.sqrt(optimum.variances[0]):.4g}, so these settings give the least squared error instead. "
            "Use --objective on-target to insist on the mean."
        )
        return relaxed_aims, relaxed, [note]
    if price > _HIGH_PRICE:
        note = (
            f"A mean of {relaxed.means[0]:.5g} with a standard deviation of {np.sqrt(relaxed.variances[0]):.4g} "
            f"has {1 - 1 / price:.0%} less squared error. Use --objective weighted to get it."
        )
        return aims, optimum, [note]
    return aims, optimum, []


def least_spread_at(aims: list[Aim], index: int, target: float, optimiser: Optimiser) -> Optimum:
    """Formulation 1 for one response, whatever becomes of the others."""
    alone = [Aim("weighted", weight=0.0, scale=aim.scale) for aim in aims]
    alone[index] = Aim("on-target", target, scale=aims[index].scale)
    return optimiser.solve(alone)


def unmet_limits(request: Request, aims: list[Aim], optimum: Optimum) -> list[str]:
    """The responses whose held target or bounds the settings miss."""
    misses = np.abs(optimum.means - np.clip(optimum.means, *mean_limits(aims)))
    fits = zip(request.responses, aims, misses, strict=True)
    return [response.name for response, aim, miss in fits if not optimum.reached and miss > 1e-5 * aim.scale]
