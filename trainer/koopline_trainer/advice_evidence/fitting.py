"""Builds the bundle's `advice` section."""

import numpy as np

from koopline_edge.advice.evidence import Evidence, Region, stage_numbers
from koopline_edge.advice.response import Response
from koopline_edge.arrays import Floats, Ints, Plain
from koopline_edge.estimation.bundle import Bundle
from koopline_edge.estimation.model import Model
from koopline_edge.estimation.usual import Terms
from koopline_edge.times import SECOND
from koopline_trainer.advice_evidence.coverage import covered_region
from koopline_trainer.advice_evidence.effects import Effects, measure_effects
from koopline_trainer.advice_evidence.moves import barely_moved, only_reacted
from koopline_trainer.advice_evidence.persistence import lasting_shares
from koopline_trainer.parts import Parts
from koopline_trainer.sdk.part_features import feature_chunks

_SAMPLE = 192
# Patterns in time are judged on the latest parts, held at each of a few settings from the history.
_RUN = 20_000
_SETTINGS = 5
_REACTION_RUN = 100_000
_FEWEST_OF_PRODUCT = 30
# A slope is an average over the history, and holds less well at any one setting.
_ERROR_ALLOWANCE = 1.5
# A control serves single parts if no more than this share of its effect comes late.
_MOST_DELAYED = 0.4


def fit_advice(bundle: Bundle, parts: Parts, held_out: Floats) -> Plain:
    model, line = Model(bundle, "cpu"), bundle.line
    signals, residuals, sample, run = _features(model, parts)
    terms = Terms(line, model.categories)
    standard = terms.of(np.clip(signals, model.usual.low, model.usual.high, dtype=np.float32))
    centre, spread = standard.mean(axis=0, dtype=float), standard.std(axis=0, dtype=float)
    standard = (standard - centre) / np.where(spread > 1e-7 * np.abs(centre), spread, np.inf)

    refusals = _refusals_by_moves(parts, standard[:, terms.starts[:-1]])
    names = list(line.signals)
    moved = [n for n, (name, signal) in enumerate(line.signals.items()) if signal.role == "control"]
    candidates = np.array([column for column in moved if names[column] not in refusals], int)
    effects = measure_effects(line, standard, terms.signal, parts.readings, terms.starts[candidates])
    shown = effects.acts.sum(axis=1) > 0
    for column, is_measured in zip(candidates[~shown], effects.error[~shown].sum(axis=1) > 0, strict=True):
        refusals[names[column]] = (
            "the history shows no effect on quality that is clearly its own"
            if is_measured
            else "the history has too few readings after its stage"
        )
    controls, effects = candidates[shown], effects.of(shown)
    mean, scale = centre[terms.starts[controls]], spread[terms.starts[controls]]

    response = Response(model, controls)
    quality_scale = np.nanstd(parts.readings, axis=0)
    quality_scale = np.where(quality_scale > 0, quality_scale, 1.0)
    slope, correction, error = _reconciled(response, sample, scale, effects)
    missed = measure_effects(line, standard, terms.signal, residuals, terms.starts[controls])
    unseen = _shrunk(missed.slope, missed.error)
    settings = sample[:: len(sample) // _SETTINGS + 1, 0, controls]
    held = [
        response.quality(response.held(run, setting))
        + (setting - run[:, 0, controls]) / scale @ (correction - unseen)
        for setting in (settings if len(controls) else settings[:1])
    ]
    lasting, usual_deviation = lasting_shares(np.array(held))
    delayed, whole = (
        np.linalg.norm(each / quality_scale, axis=1) for each in (effects.delayed, effects.slope)
    )
    complete = parts.time[parts.left.all(axis=1)] / SECOND
    return Evidence(
        refusals=refusals,
        controls=controls,
        mean=mean,
        scale=scale,
        regions=_regions(model, signals, standard[:, terms.starts[controls]]),
        prompt=delayed <= _MOST_DELAYED * whole,
        slope=slope,
        slope_error=error,
        slope_correction=correction,
        slope_unseen=unseen,
        quality_mean=np.nanmean(parts.readings, axis=0),
        quality_scale=quality_scale,
        scatter=_scatter(parts.readings - held_out, quality_scale),
        lasting=lasting,
        usual_deviation=usual_deviation,
        sample=sample,
        cycle=float(np.median(np.diff(parts.time[:, 0]))) / SECOND,
        transit=np.r_[0.0, np.median(np.diff(complete), axis=0)]
        if len(complete)
        else np.zeros(len(line.stages)),
    ).to_plain()


def _features(model: Model, parts: Parts) -> tuple[Floats, Floats, Floats, Floats]:
    """Each part's filled signals and readings less estimates, and the features of a sample and of the latest run."""
    sampled = np.isin(np.arange(len(parts)), np.linspace(0, len(parts) - 1, _SAMPLE).astype(int))
    signals, sample, run, residuals = [], [], [], parts.readings.copy()
    for rows, by_stage in feature_chunks(model, parts):
        features = np.concatenate(by_stage, axis=2)
        signals.append(features[:, 0].copy())
        read = np.flatnonzero(~np.isnan(parts.readings[rows]).all(axis=1))
        if len(read):
            residuals[rows.start + read] -= model.network.run_line([own[read] for own in by_stage])
        sample.append(features[sampled[rows]])
        if rows.stop > len(parts) - _RUN:
            run.append(features)
    return np.concatenate(signals), residuals, np.concatenate(sample), np.concatenate(run)


def _refusals_by_moves(parts: Parts, standard: Floats) -> dict[str, str]:
    line, refusals = parts.line, {}
    stages = stage_numbers(line.signal_columns)
    for column, (name, signal) in enumerate(line.signals.items()):
        if signal.role != "control":
            continue
        values = parts.signals[:, column]
        later_readings = parts.readings[-_REACTION_RUN:, line.quality_columns[stages[column]].start :]
        if signal.categorical:
            refusals[name] = "it is categorical"
        elif not later_readings.size:
            refusals[name] = "no quality index comes after it"
        elif np.isnan(values).mean() > 0.5:
            refusals[name] = "most of the history lacks it"
        elif only_reacted(standard[-_REACTION_RUN:, column], later_readings):
            refusals[name] = "in the history it moved in reaction to quality, which hides its own effect"
        elif barely_moved(values[~np.isnan(values)], signal):
            refusals[name] = "it barely moved in the history"
    return refusals


def _reconciled(
    response: Response, sample: Floats, scale: Floats, effects: Effects
) -> tuple[Floats, Floats, Floats]:
    """The slope to rely on, what that adds to the network's, and its standard error.

    A network is fitted to predict, and may shrink a control's effect or share it out among its neighbours. Its
    slope gives way to the regression's as far as they differ by more than the regression's error.
    """
    if not len(scale):
        return effects.slope, effects.slope, effects.error
    networks = 2 * response.slopes(sample, np.diag(scale) / 2, response.quality(sample)).mean(axis=1)
    measured = effects.error > 0
    correction = _shrunk(np.where(measured, effects.slope - networks, 0.0), effects.error)
    return (
        networks + correction,
        correction,
        np.where(measured, _ERROR_ALLOWANCE * effects.error, np.abs(networks)),
    )


def _shrunk(estimate: Floats, error: Floats) -> Floats:
    return estimate**3 / (estimate**2 + error**2 + 1e-300)


def _regions(model: Model, signals: Floats, settings: Floats) -> list[Region | None]:
    """One for each product. Settings that suit one product say nothing about another."""
    if not (product := model.line.product):
        return [covered_region(settings)]
    made: Ints = signals[:, list(model.line.signals).index(product)].astype(int)
    groups = [settings[made == number] for number in range(len(model.categories[product]))]
    return [covered_region(group) if len(group) >= _FEWEST_OF_PRODUCT else None for group in groups]


def _scatter(residuals: Floats, scale: Floats) -> Floats:
    """Measured from one reading to the next, where drift has had no time to act."""
    changes = [np.diff(column[~np.isnan(column)]) for column in residuals.T]
    scatter = [np.sqrt(np.mean(each**2) / 2) if len(each) > 2 else np.inf for each in changes]
    return np.clip(scatter, 0.01 * scale, scale)
