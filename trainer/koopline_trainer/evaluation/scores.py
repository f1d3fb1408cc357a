"""Scores estimates against readings, and gives each quality index a verdict."""

from typing import Literal

import numpy as np
from msgspec import Struct

from koopline_edge.arrays import Floats
from koopline_edge.batches import Status
from koopline_trainer.evaluation.baselines import RATES, exit_times, moving_average
from koopline_trainer.evaluation.playing import Played
from koopline_trainer.parts import Parts

Verdict = Literal["better", "mean only", "no better", "not predictable", "too few readings"]

FEWEST_READINGS = 10
# The signals count as telling something if they explain this share of the variance, in most of these spells.
_USEFUL_SHARE = 0.05
_SPELLS = 10
_SIGNIFICANCE = 2.0


class Errors(Struct, frozen=True):
    """Root mean square errors. None where nothing was scored, or no readings were fed back."""

    koopline: float | None
    signals_alone: float | None
    mean: float | None
    last_reading: float | None
    gauge_average: float | None


class OutOfLimits(Struct, frozen=True):
    """A part counts as flagged when its estimate is outside its limits."""

    caught: int
    missed: int
    # Of the missed, those whose interval crossed the limit.
    warned: int
    falsely_flagged: int


class IndexScore(Struct, frozen=True):
    name: str
    stage: str
    unit: str | None
    readings: int
    verdict: Verdict
    text: str
    errors: Errors
    coverage: float | None
    interval_width: float | None
    out_of_limits: OutOfLimits | None


class Scores(Struct, frozen=True):
    model: str
    parts: int
    quality: list[IndexScore]
    # For each stage, the share of parts with each status.
    status: dict[str, dict[str, float]]


def score(model: str, parts: Parts, played: Played, mean: Floats, fed: Floats | None, delay: float) -> Scores:
    """`parts` has the readings to score against, and `fed` those that the baselines may use, `delay` seconds late."""
    line, times = parts.line, exit_times(parts)
    homes = [stage.name for stage in line.stages for _ in stage.quality]
    quality = []
    for column, (name, index) in enumerate(line.quality.items()):
        rows = np.flatnonzero(~np.isnan(parts.readings[:, column] + played.value[:, column]))
        reading, value, unaided, low, high, lower, upper = (
            array[rows, column]
            for array in (
                parts.readings,
                played.value,
                played.unaided,
                played.low,
                played.high,
                played.lower,
                played.upper,
            )
        )
        by_rate = [
            _error(
                reading
                - moving_average(fed[:, [column]], times[:, [column]], delay, rate, mean[[column]])[rows, 0]
            )
            for rate in RATES
            if fed is not None and len(rows)
        ]
        errors = Errors(
            koopline=_error(reading - value) if len(rows) else None,
            signals_alone=_error(reading - unaided) if len(rows) else None,
            mean=_error(reading - mean[column]) if len(rows) else None,
            last_reading=by_rate[-1] if by_rate else None,
            gauge_average=min(by_rate, default=None),
        )
        verdict, text = _verdict(reading, unaided, errors)
        quality.append(
            IndexScore(
                name=name,
                stage=homes[column],
                unit=index.unit,
                readings=len(rows),
                verdict=verdict,
                text=text,
                errors=errors,
                coverage=float(np.mean((low <= reading) & (reading <= high))) if len(rows) else None,
                interval_width=float(np.mean(high - low)) if len(rows) else None,
                out_of_limits=_out_of_limits(reading, value, low, high, lower, upper),
            )
        )
    status = {
        stage.name: {each.name.lower(): float(np.mean(statuses == each)) for each in Status}
        for stage, statuses in zip(
            line.stages, [] if played.status is None else played.status.T, strict=False
        )
    }
    return Scores(model, len(parts), quality, status)


def _error(errors: Floats) -> float:
    return float(np.sqrt(np.mean(errors**2)))


def _verdict(reading: Floats, unaided: Floats, errors: Errors) -> tuple[Verdict, str]:
    if len(reading) < FEWEST_READINGS or errors.koopline is None or errors.mean is None:
        return (
            "too few readings",
            f"Too few readings to judge: {len(reading)}, where {FEWEST_READINGS} are needed.",
        )
    beats_mean = errors.koopline < errors.mean
    beats_last = errors.last_reading is None or errors.koopline < errors.last_reading
    rivals = "the mean" if errors.last_reading is None else "the mean and the last reading"
    # The network may track the level of the readings, or only their changes while the level drifts.
    levels = _explains(reading - reading.mean(), unaided - unaided.mean())
    if not (levels or _explains(np.diff(reading), np.diff(unaided))):
        carried = (
            errors.last_reading is not None
            and beats_last
            and errors.koopline < (1 - _USEFUL_SHARE) * errors.mean
        )
        more = f" By following the gauge, the estimate still beats {rivals}." if carried else ""
        return "not predictable", f"Not predictable from these signals.{more}"
    if not beats_mean:
        return "no better", "No better than the mean, although the signals explain some of its changes."
    if not beats_last:
        return "mean only", "Better than the mean, but not than the last reading."
    return "better", f"Better than {rivals}."


def _explains(truth: Floats, guess: Floats) -> bool:
    gains = truth**2 - (truth - guess) ** 2
    spells = np.array([spell.mean() for spell in np.array_split(gains, min(_SPELLS, len(gains)))])
    share = gains.sum() / max(float(truth @ truth), 1e-300)
    steady = spells.mean() > _SIGNIFICANCE * spells.std(ddof=1) / np.sqrt(len(spells))
    # One large upset that the network saw coming is evidence enough.
    return bool(share > _USEFUL_SHARE and (steady or share > 0.5))


def _out_of_limits(
    reading: Floats, value: Floats, low: Floats, high: Floats, lower: Floats, upper: Floats
) -> OutOfLimits | None:
    if np.isnan(np.fmax(lower, upper)).all():
        return None
    out, flagged = (reading < lower) | (reading > upper), (value < lower) | (value > upper)
    missed = out & ~flagged
    warned = missed & ((low < lower) | (high > upper))
    return OutOfLimits(*(int(mask.sum()) for mask in (out & flagged, missed, warned, flagged & ~out)))
