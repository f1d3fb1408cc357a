"""A study's results in the plant's own units: what the command prints, as text or as JSON."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from koopline_edge.advice.objectives import Form
from koopline_edge.arrays import Floats
from koopline_trainer.design.aims import least_spread_at, signal_to_noise, unmet_limits
from koopline_trainer.design.dual import DualSurfaces
from koopline_trainer.design.factors import Column, Factors
from koopline_trainer.design.study import Search, Study
from koopline_trainer.design.surface import Surface, interval, resampled_moments


@dataclass(frozen=True)
class Outcome:
    """A response's mean and spread, each with a 90% bootstrap interval."""

    mean: float
    variance: float
    sd: float
    mean_interval: list[float]
    sd_interval: list[float]
    snr: float | None


@dataclass(frozen=True)
class ControlFinding:
    """`low` and `high` are its range in the data. A control that `follows` others is collinear with them."""

    name: str
    usual: float
    setting: float
    low: float
    high: float
    follows: list[str]


@dataclass(frozen=True)
class ResponseFinding:
    """`observed` is the readings as they are, `before` the surfaces at the usual settings, and `after` the
    surfaces at the advised ones. `rest_terms` is the surface of what the noises do not explain, on `rest_scale`.
    """

    name: str
    objective: Form
    wanted: float | str | None
    weight: float
    lower: float | None
    upper: float | None
    nearest_reachable: float | None
    observed: Outcome
    before: Outcome
    after: Outcome
    readings: int
    r_squared: float
    terms: dict[str, float]
    rest_scale: str
    rest_terms: dict[str, float]


@dataclass(frozen=True)
class Findings:
    """`mean` and `variance` are those of the first response at the `settings`."""

    selected: list[str]
    settings: dict[str, float]
    mean: float
    variance: float
    selected_noises: list[str]
    without_effect: list[str]
    controls: list[ControlFinding]
    responses: list[ResponseFinding]
    search: Search
    notes: list[str]


def summarise(study: Study) -> Findings:
    factors = study.experiment.factors
    candidates = factors.names[: factors.control_count]
    selected = [name for name in candidates if name in study.selected]
    controls = list(_controls(study))
    responses = [_response(study, index) for index in range(len(study.aims))]
    return Findings(
        selected=selected,
        settings={control.name: control.setting for control in controls},
        mean=responses[0].after.mean,
        variance=responses[0].after.variance,
        selected_noises=[name for name in study.request.noises if name in study.selected],
        without_effect=[name for name in factors.names if name not in study.selected],
        controls=controls,
        responses=responses,
        search=study.search,
        notes=list(dict.fromkeys([*_notes(study, responses), *study.notes])),
    )


def _controls(study: Study) -> Iterator[ControlFinding]:
    def finding(
        column: Column, setting: float, low: float, high: float, follows: list[str]
    ) -> ControlFinding:
        usual, setting, low, high = (column.in_plant_units(value) for value in (0.0, setting, low, high))
        return ControlFinding(column.name, usual, setting, low, high, follows)

    region, point = study.optimiser.region, study.optimum.point
    for index, setting, values in zip(region.free, point, region.rows.T, strict=True):
        yield finding(study.experiment.factors.columns[index], setting, values.min(), values.max(), [])
    for tie, setting in zip(region.ties, point @ region.tie_weights, strict=True):
        yield finding(tie.column, setting, tie.low, tie.high, list(tie.leaders))


def _response(study: Study, index: int) -> ResponseFinding:
    response, aim, runs = study.request.responses[index], study.aims[index], study.runs[index]
    surfaces, region = study.optimiser.surfaces[index], study.optimiser.region
    rng = np.random.default_rng(study.request.seed)

    def outcome(mean: Floats, variance: Floats, replicas: tuple[Floats, Floats]) -> Outcome:
        intervals = interval(replicas[0]).tolist(), np.sqrt(interval(np.maximum(replicas[1], 0))).tolist()
        ratio = signal_to_noise(aim, mean, variance)
        return Outcome(float(mean), float(variance), float(np.sqrt(variance)), *intervals, ratio)

    def held_at(point: Floats) -> Outcome:
        settings = region.settings(point)
        means, variances = surfaces.moments(settings, bootstrap=True)
        if not surfaces.factors.designed and len(surfaces.noise_columns):
            # The noises in a history are a sample too, so their means and covariance are uncertain.
            transmitted = surfaces.noise_values @ surfaces.centre_and_slopes(settings)[1]
            mean_errors, variance_errors = resampled_moments(transmitted, rng)
            means, variances = means + mean_errors, variances + variance_errors
        return outcome(*surfaces.moments(settings), (means, variances))

    nearest = None
    if response.wanted is not None and not isinstance(response.wanted, str):
        closest = least_spread_at(study.aims, index, response.wanted, study.optimiser)
        nearest = None if closest.reached else float(closest.means[index])
    readings = runs.readings
    mean, variance = np.asarray(readings.mean()), np.asarray(readings.var(ddof=1))
    errors = resampled_moments(readings, rng)
    residuals = readings - surfaces.response.at(runs.factors.values)[runs.run_of]
    return ResponseFinding(
        name=response.name,
        objective=aim.form,
        wanted=response.wanted,
        weight=response.weight,
        lower=response.lower,
        upper=response.upper,
        nearest_reachable=nearest,
        observed=outcome(mean, variance, (mean + errors[0], variance + errors[1])),
        before=held_at(region.usual),
        after=held_at(study.optimum.point),
        readings=len(readings),
        r_squared=float(1 - np.mean(residuals**2) / aim.scale**2),
        terms=_labelled(surfaces.response, surfaces.factors),
        rest_scale="log variance" if surfaces.rest.logarithmic else "standard deviation",
        rest_terms=_labelled(surfaces.rest.surface, surfaces.factors),
    )


def _labelled(surface: Surface, factors: Factors) -> dict[str, float]:
    return {factors.label(term): value for term, value in surface.in_plant_units(factors).items()}


def _notes(study: Study, responses: list[ResponseFinding]) -> Iterator[str]:
    region = study.optimiser.region
    if not len(region.free):
        yield "No control has an effect that these data can show, so no setting is advised."
    unreachable = [response for response in responses if response.nearest_reachable is not None]
    for response in unreachable:
        yield (
            f"The target {response.wanted:g} for {response.name} is unreachable within the settings that the "
            f"data cover. The nearest reachable mean is {response.nearest_reachable:.5g}."
        )
    unmet = unmet_limits(study.request, study.aims, study.optimum)
    if set(unmet) - {response.name for response in unreachable}:
        yield f"No settings meet every target and bound. These come nearest, and miss on {' and '.join(unmet)}."
    if region.margins(study.optimum.point)[0] < 1e-3:
        yield "The settings lie on the edge of what the data cover. A trial further out may find better ones."
    for response, surfaces in zip(responses, study.optimiser.surfaces, strict=True):
        if len(region.free) and response.weight and _has_constant_spread(surfaces):
            yield f"No control was found to change the spread of {response.name}: the settings move only its mean."


def _has_constant_spread(surfaces: DualSurfaces) -> bool:
    count = surfaces.factors.control_count
    transmits = any(left < count <= right for left, right in surfaces.response.term_list)
    return not transmits and len(surfaces.rest.surface.terms) == 1
