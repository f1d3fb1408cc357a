"""Fits the pattern of the signals, and sets its limits on stretches that each fit did not see."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from koopline_edge.alarms.channels import Channels, first_of_jumps
from koopline_edge.alarms.smoothing import smooth
from koopline_edge.alarms.steps import WINDOW, gaps
from koopline_edge.arrays import Bools, Floats, Plain
from koopline_edge.backtrace.origins import CHANCE_EVIDENCE, PARTS, Origins
from koopline_edge.backtrace.pattern import Pattern, complete
from koopline_edge.config.line import Line
from koopline_trainer.alarm_limits.budget import limits
from koopline_trainer.alarm_limits.habits import fit_effects, fit_habits
from koopline_trainer.alarm_limits.structure import fit_stages

_FOLDS = 5
# A burst adds no more than this many root mean squares to a drift, which so needs many parts to build.
_DRIFT_CAP = 2.5
# Signals that never moved in the history would have limits of zero. These are about what pure noise would get.
_LEAST_LIMITS = {"level": 1e-3, "fit": 0.8, "drift": 0.35, "unrest": 2.0}
_LEAST_DISTANCE = 4.0
# Steps get this part of the budget. A gap of less than this many standard deviations is within a signal's habits.
_STEP_SHARE = 0.1
_LEAST_GAP = 1.25
_RANGE_MARGIN = 1.5
_FEW_PARTS, _FEW_FOR_DRIFT = 200, 500
_EVIDENCE_WINDOWS = 100
_TWIN_CORRELATION = 0.998


def fit_process(line: Line, signals: Floats, after_break: Bools, share: float) -> Plain:
    """`signals` has a row for each part, in order. The limits use `share` of the false-alarm budget."""
    habits = fit_habits(line, signals)
    fitted: Plain = {
        "habits": habits,
        "effects": fit_effects(line, signals, habits),
        "stages": [],
        "twins": [],
    }
    standard = Pattern(line, fitted).standard(signals)
    jumps = np.abs(np.diff(signals, axis=0, prepend=signals[:1])) > habits["jump"] * habits["scale"]
    kept = ~first_of_jumps(jumps.any(axis=1), False)
    standard, after_break = standard[kept], after_break[kept]
    filled = _filled(standard)
    fitted["stages"] = fit_stages(line, filled, habits["held"])
    fitted["twins"] = _twins(filled)
    pattern = Pattern(line, fitted)
    channels = [Channels(pattern, stage) for stage in range(len(line.stages))]
    held_out = []
    for fold in np.array_split(np.arange(len(standard)), min(_FOLDS, len(standard))):
        rest = np.delete(filled, fold, axis=0) if len(fold) < len(filled) else filled
        centre = rest.mean(axis=0)
        stages = fit_stages(line, rest - centre, habits["held"], fitted["stages"])
        unseen = Pattern(line, {**fitted, "stages": stages})
        held_out.append(_channels(unseen, channels, standard[fold] - centre, after_break[fold]))
    stage_limits = _limits(channels, np.vstack(held_out), (1 - _STEP_SHARE) * share)
    step_limits = _step_limits(pattern, filled, after_break, _STEP_SHARE * share)
    for stage, own in zip(stage_limits, line.signal_columns, strict=True):
        stage["step_limits"] = step_limits[:, own]
    _keep_near_range(pattern, channels, stage_limits, filled)
    _allow_for_few_parts(channels, stage_limits, len(filled))
    return {
        "pattern": fitted,
        "channels": stage_limits,
        "usual_evidence": _usual_evidence(pattern, filled),
    }


def _filled(standard: Floats) -> Floats:
    """Filling gaps with the mean would weaken every relation, so they are filled from the rest of their rows."""
    if not np.isnan(standard).any():
        return standard
    filled = np.nan_to_num(standard)
    for _ in range(3):
        covariance = filled.T @ filled / len(filled) + 1e-3 * np.eye(filled.shape[1])
        filled = complete(standard, np.linalg.inv(covariance))
    return filled


def _twins(filled: Floats) -> list[list[int]]:
    products = filled.T @ filled
    alike = (
        np.abs(products) > _TWIN_CORRELATION * np.sqrt(np.outer(np.diag(products), np.diag(products))) + 1e-9
    )
    np.fill_diagonal(alike, False)
    return [np.flatnonzero(row).tolist() for row in alike]


def _channels(pattern: Pattern, final: list[Channels], standard: Floats, after_break: Bools) -> Floats:
    """The channels by a fold's pattern, in the units of the `final` ones."""
    columns = []
    for stage, own in enumerate(pattern.line.signal_columns):
        channels = Channels(pattern, stage)
        raw, _ = channels.compute(standard[:, : own.stop], np.full(channels.signals, np.nan), after_break)
        columns.append(raw * final[stage].gains / channels.gains)
    return np.hstack(columns)


def _limits(stages: list[Channels], held_out: Floats, share: float) -> list[Plain]:
    ends = np.cumsum([channels.count for channels in stages])[:-1]
    centres, caps, least, sizes = [], [], [], []
    for channels, raw in zip(stages, np.split(held_out, ends, axis=1), strict=True):
        cap = _DRIFT_CAP * np.sqrt(np.square(raw[:, channels.drift]).mean(axis=0))
        raw[:, channels.drift] = np.clip(raw[:, channels.drift], -cap, cap)
        smoothed = smooth(raw, channels.squared * np.median(raw, axis=0), channels.weights)
        # The root of an averaged square has a tail like that of the signed channels.
        sizes.append(np.where(channels.squared, np.sqrt(np.abs(smoothed)), np.abs(smoothed)))
        centres.append(channels.squared * np.median(smoothed, axis=0))
        caps.append(cap)
        least.append(np.append(np.repeat(list(_LEAST_LIMITS.values()), channels.signals), _LEAST_DISTANCE))
    tables = np.split(limits(np.hstack(sizes), share), ends, axis=1)
    return [
        {
            "centre": centre,
            "drift_cap": cap,
            "limits": np.maximum(np.where(channels.squared, table**2 - centre, table), floor),
        }
        for channels, centre, cap, floor, table in zip(stages, centres, caps, least, tables, strict=True)
    ]


def _step_limits(pattern: Pattern, filled: Floats, after_break: Bools, share: float) -> Floats:
    """A gap is a difference between neighbouring parts, which a fit that has seen them makes no smaller."""
    # Padding gives every part a window, however short the history.
    residuals = np.pad(filled @ pattern.structure.T, ((WINDOW - 1, 0), (0, 0)), constant_values=np.nan)
    unbroken = ~sliding_window_view(np.pad(after_break, (WINDOW - 1, 0)), WINDOW).any(axis=1, keepdims=True)
    sizes = np.abs(gaps(sliding_window_view(residuals, WINDOW, axis=0))) * unbroken
    return np.maximum(limits(sizes, share), _LEAST_GAP)


def _allow_for_few_parts(stages: list[Channels], stage_limits: list[Plain], parts: int) -> None:
    """A short history has shown few of the line's moods, and next to none of its slow ones."""
    for channels, fitted in zip(stages, stage_limits, strict=True):
        table = fitted["limits"]
        for widened in (table, fitted["step_limits"]):
            widened *= 1 + (_FEW_PARTS / parts) ** 2
        least = table[:, channels.fit] * min(1.0, (_FEW_FOR_DRIFT / parts) ** 0.5)
        table[:, channels.drift] = np.maximum(table[:, channels.drift], least)


def _keep_near_range(
    pattern: Pattern, stages: list[Channels], stage_limits: list[Plain], filled: Floats
) -> None:
    """A setpoint that is forever moved about one range has no tail, so a value well outside it is news."""
    habits = pattern.habits
    peaks = [np.abs(stretch).max(axis=0, initial=0.0) for stretch in np.array_split(filled, 10)]
    ranged = habits.stepwise & habits.routine & (np.median(peaks, axis=0) > 0.75 * habits.reach)
    ceiling = np.where(ranged, _RANGE_MARGIN * habits.reach, np.inf)
    for channels, fitted, own in zip(stages, stage_limits, pattern.line.signal_columns, strict=True):
        fitted["limits"][:, channels.level] = np.minimum(fitted["limits"][:, channels.level], ceiling[own])


def _usual_evidence(pattern: Pattern, filled: Floats) -> Floats:
    """Some signals look faulty much of the time. They are not to be blamed first for every alarm."""
    origins, residuals = Origins(pattern), filled @ pattern.structure.T
    ends = np.linspace(min(PARTS, len(filled)), len(filled), _EVIDENCE_WINDOWS).astype(int)
    evidence = [origins.evidence_by_signal(residuals[max(0, end - PARTS) : end]) for end in ends]
    return np.maximum(np.quantile(evidence, 0.97, axis=0) - CHANCE_EVIDENCE, 0.0)
