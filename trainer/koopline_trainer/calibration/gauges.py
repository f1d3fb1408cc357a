"""Calibrates gauge feedback by rehearsing it on the history."""

import numpy as np
from msgspec.structs import replace

from koopline_edge.arrays import Floats, Ints, Plain
from koopline_edge.batches import Readings
from koopline_edge.estimation import drift
from koopline_edge.estimation.echo import SPANS
from koopline_edge.estimation.gauge import Calibration, Gauge, Rows
from koopline_edge.estimation.intervals import COVERAGE, HALF_WIDTH
from koopline_edge.estimation.learning import DENSE_GAP, NO_PRODUCT
from koopline_trainer.calibration.dynamics import MIN_READINGS, fit_carry, fit_dynamics
from koopline_trainer.parts import Parts

_REHEARSED_READINGS = 120
_POOL_TRIAL_READINGS = range(560, 1500)
_POOL_TOLERANCE = 1.03


def fit_gauges(parts: Parts, held_out: Floats) -> Plain:
    line = parts.line
    level_carry, part_carry = fit_carry(line, parts.readings - held_out)
    gauges = {
        stage: _fit_stage(parts, stage, held_out[:, columns]).to_plain()
        for stage, columns in enumerate(line.quality_columns)
        if line.stages[stage].quality
    }
    return {"gauges": gauges, "level_carry": level_carry, "part_carry": part_carry}


def product_codes(parts: Parts, stage: int) -> Floats:
    """Each part's product, if it is known by the time that the part leaves the stage."""
    known = list(parts.line.signals)[: parts.line.signal_columns[stage].stop]
    if parts.line.product not in known:
        return np.full(len(parts), NO_PRODUCT)
    return np.fmax(parts.signals[:, known.index(parts.line.product)], NO_PRODUCT)


def _fit_stage(parts: Parts, stage: int, held_out: Floats) -> Calibration:
    readings = parts.readings[:, parts.line.quality_columns[stage]]
    products = product_codes(parts, stage)
    errors = readings - held_out
    dynamics = fit_dynamics(errors, held_out, products, reading_sd(readings))
    if (products == NO_PRODUCT).all():
        dynamics = replace(dynamics, offset_variance=0 * dynamics.offset_variance)
    width = np.array([_unaided_width(*pair) for pair in zip(errors.T, dynamics.unaided, strict=True)])
    first = drift.first_belief(dynamics)
    untried = Calibration(
        dynamics=dynamics,
        unaided_width=width,
        stretch=np.ones(len(width)),
        echo=None,
        loss=first.loss,
        spread=first.spread,
    )
    read = np.flatnonzero(~np.isnan(errors).all(axis=1))
    # Few readings adapt slowly and many adapt fast, so it is the sparse case that needs a good start.
    sparse = read[::-1][:: max(1, len(read) // _REHEARSED_READINGS)][::-1]
    adapted, _ = _rehearse(untried, sparse, held_out, readings, products)
    return replace(
        untried,
        stretch=adapted.stretch.factor.latest,
        echo=_fit_echo(untried, read[-_POOL_TRIAL_READINGS.stop :], held_out, readings, products),
        loss=adapted.learner.belief.loss / 2,
        spread=adapted.learner.belief.spread,
    )


def reading_sd(readings: Floats) -> Floats:
    """Each index's standard deviation, never zero."""
    columns = [column[~np.isnan(column)] for column in readings.T]
    return np.array([max(c.std(), 1e-4 * abs(c.mean()), 1e-12) if len(c) > 1 else 1.0 for c in columns])


def _unaided_width(errors: Floats, mean_square: float) -> float:
    """The split-conformal width, but no less than the normal one: a few held-out spells understate tomorrow's."""
    sizes = np.abs(errors[~np.isnan(errors)])
    if len(sizes) < MIN_READINGS:
        return mean_square
    quantile = np.quantile(sizes, min(1, COVERAGE * (1 + 1 / len(sizes))), method="higher")
    return max(float(quantile / HALF_WIDTH) ** 2, mean_square)


def _rehearse(
    calibration: Calibration, serials: Ints, outputs: Floats, readings: Floats, products: Floats
) -> tuple[Gauge, Floats]:
    """Runs these parts through a gauge, each read before the next, and returns it with their errors."""
    gauge = Gauge(calibration, len(readings))
    if not len(serials):
        return gauge, readings[serials]
    order, values = 2 * np.arange(len(serials)), readings[serials]
    rows = Rows(order, serials, products[serials], outputs[serials], np.zeros(values.shape))
    read = Readings(0, order + 1, serials, [], order, order, values, np.full(values.shape, np.nan))
    _, published = gauge.process(rows, read)
    assert published
    return gauge, values - published.value


def _fit_echo(
    untried: Calibration, serials: Ints, outputs: Floats, readings: Floats, products: Floats
) -> Floats | None:
    """Each index's best span and strength of echo. None unless pooling with them is shown to cost no accuracy."""
    if len(serials) < _POOL_TRIAL_READINGS.start or np.median(np.diff(serials)) > DENSE_GAP:
        return None
    indices = np.arange(readings.shape[1])

    def errors(echo: list[float] | None) -> Floats:
        trial = replace(untried, echo=None if echo is None else np.outer(echo, np.ones(len(indices))))
        _, all_errors = _rehearse(trial, serials, outputs, readings, products)
        return np.nan_to_num(all_errors[-(len(serials) // 2) :])

    # The echo is not fed back, so the errors are linear in its strength.
    silent = errors([1, 0])
    echoes = np.array([silent - errors([span, 1]) for span in SPANS])
    strengths = np.clip((echoes * silent).sum(axis=1) / ((echoes**2).sum(axis=1) + 1e-300), 0, 1)
    squares = ((silent - strengths[:, None] * echoes) ** 2).sum(axis=1)
    best = squares.argmin(axis=0)
    if np.mean(squares.min(axis=0) / ((errors(None) ** 2).sum(axis=0) + 1e-300)) > _POOL_TOLERANCE:
        return None
    return np.array([np.take(SPANS, best), strengths[best, indices]])
