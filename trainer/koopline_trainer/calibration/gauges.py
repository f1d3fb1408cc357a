"""Calibrates gauge feedback by rehearsing it on the history."""

import numpy as np
from msgspec.structs import replace

from koopline_edge.arrays import Floats, Ints, Plain
from koopline_edge.batches import Readings
from koopline_edge.config.line import Line
from koopline_edge.estimation import drift
from koopline_edge.estimation.gauge import Calibration, Gauge, Rows
from koopline_edge.estimation.intervals import COVERAGE, HALF_WIDTH
from koopline_edge.estimation.learning import NO_PRODUCT, READINGS_BEFORE_POOLING
from koopline_trainer.calibration.dynamics import MIN_READINGS, fit_carry, fit_dynamics
from koopline_trainer.parts import Parts

_REHEARSED_READINGS = 300
_POOLS = (32, 16, 8, 4, 2)
_POOL_TRIAL_READINGS = 1500
_POOL_TOLERANCE = 1.03


def fit_gauges(parts: Parts, fitted: Floats, held_out: Floats) -> Plain:
    """`fitted` is the final network's output for every part, and `held_out` the output out of sample."""
    line = parts.line
    level_carry, part_carry = fit_carry(line, parts.readings - held_out)
    gauges = {
        stage: _fit_stage(parts, stage, fitted[:, columns], held_out[:, columns])
        for stage, columns in enumerate(line.quality_columns)
        if line.stages[stage].quality
    }
    _leave_out_inherited(line, gauges, level_carry)
    saved = {stage: calibration.to_plain() for stage, calibration in gauges.items()}
    return {"gauges": saved, "level_carry": level_carry, "part_carry": part_carry}


def product_codes(parts: Parts, stage: int) -> Floats:
    """Each part's product, if it is known by the time that the part leaves the stage."""
    known = list(parts.line.signals)[: parts.line.signal_columns[stage].stop]
    if parts.line.product not in known:
        return np.full(len(parts), NO_PRODUCT)
    return np.fmax(parts.signals[:, known.index(parts.line.product)], NO_PRODUCT)


def _fit_stage(parts: Parts, stage: int, fitted: Floats, held_out: Floats) -> Calibration:
    readings = parts.readings[:, parts.line.quality_columns[stage]]
    products = product_codes(parts, stage)
    errors = readings - held_out
    dynamics = fit_dynamics(errors, held_out, products, reading_sd(readings))
    width = np.array([_unaided_width(*pair) for pair in zip(errors.T, dynamics.unaided, strict=True)])
    named = np.unique(products[products != NO_PRODUCT]).tolist() or [NO_PRODUCT]
    times = parts.time[parts.left[:, stage], stage]
    cold = Calibration(
        dynamics=dynamics,
        unaided_width=width,
        stretch=np.ones(len(width)),
        pool=1,
        centres={product: fitted[products == product].mean(axis=0, dtype=float) for product in named},
        belief=drift.first_belief(dynamics),
        offsets={},
        end=int(times.max(initial=0)),
        cycle=max(float(np.median(np.abs(np.diff(times)))) if len(times) > 1 else 1.0, 1.0),
    )
    read = np.flatnonzero(~np.isnan(errors).all(axis=1))
    # Few readings adapt slowly and many adapt fast, so it is the sparse case that needs a good start.
    sparse = read[::-1][:: max(1, len(read) // _REHEARSED_READINGS)][::-1]
    adapted, _ = _rehearse(cold, sparse, held_out, readings, products)
    latest = np.flatnonzero(~np.isnan(readings).all(axis=1))[-_REHEARSED_READINGS:]
    warmed, _ = _rehearse(cold, latest, fitted, readings, products)
    return replace(
        cold,
        stretch=adapted.stretch.factor.latest,
        pool=_largest_pool(cold, read[-_POOL_TRIAL_READINGS:], held_out, readings, products),
        belief=_starting_belief(cold.belief, adapted.learner.belief, warmed.learner.belief, len(parts) - 1),
        offsets=warmed.learner.offsets,
    )


def _leave_out_inherited(line: Line, gauges: dict[int, Calibration], level_carry: Floats) -> None:
    """Each stage was warmed up on its whole error, but on the line it is handed the part that began upstream."""
    drifts = np.concatenate([drift.outlook(each.belief)[: drift.GAIN] for each in gauges.values()], axis=1)
    for stage, calibration in gauges.items():
        calibration.belief.mean[: drift.GAIN] -= (drifts @ level_carry)[:, None, line.quality_columns[stage]]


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
    gauge.begin(int(serials[0]), calibration.end)
    order, values = 2 * np.arange(len(serials)), readings[serials]
    rows = Rows(order, serials, products[serials], outputs[serials], np.zeros(values.shape))
    read = Readings(0, order + 1, serials, [], order, order, values, np.full(values.shape, np.nan))
    _, published = gauge.process(rows, read)
    assert published
    return gauge, values - published.value


def _largest_pool(
    cold: Calibration, serials: Ints, outputs: Floats, readings: Floats, products: Floats
) -> int:
    """The most parts that one update can cover before estimates are noticeably worse for the wait."""
    if len(serials) < _POOL_TRIAL_READINGS:
        return 1

    def square_error(pool: int) -> Floats:
        _, errors = _rehearse(replace(cold, pool=pool), serials, outputs, readings, products)
        total: Floats = np.nansum(errors[2 * READINGS_BEFORE_POOLING :] ** 2, axis=0) + 1e-30
        return total

    best = square_error(1)
    return next((pool for pool in _POOLS if np.mean(square_error(pool) / best) <= _POOL_TOLERANCE), 1)


def _starting_belief(
    first: drift.Belief, adapted: drift.Belief, warmed: drift.Belief, last: int
) -> drift.Belief:
    """Drifts as the final network left them; the weights and spread that held-out parts called for."""
    mean, covariance = first.mean.copy(), first.covariance.copy()
    drifts = slice(0, drift.GAIN)
    mean[drifts], covariance[drifts, drifts] = warmed.mean[drifts], warmed.covariance[drifts, drifts]
    return replace(
        first,
        mean=mean,
        covariance=covariance,
        loss=(first.loss + adapted.loss) / 2,
        spread=adapted.spread,
        serial=np.where(warmed.live, warmed.serial - last, 0),
    )
