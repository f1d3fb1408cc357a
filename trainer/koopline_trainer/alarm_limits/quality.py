"""How far each quality index usually strays, how well it is estimated, and how often it is read."""

import numpy as np

from koopline_edge.alarms.budgets import BUDGETS
from koopline_edge.alarms.quality import WEIGHT, reading_weights
from koopline_edge.alarms.smoothing import smooth
from koopline_edge.arrays import Floats, Ints, Plain
from koopline_edge.times import SECOND
from koopline_trainer.alarm_limits.budget import limits
from koopline_trainer.alarm_limits.habits import present_mean, recurring
from koopline_trainer.parts import Parts

# An estimate has missed if it is off by this many times the held-out error.
_TOLERANCE = 3.0
# Readings are overdue after this many times the history's long waits, and at least this many parts and this long.
_WAIT_MARGIN = 3
_MIN_PARTS = 20
_MIN_WAIT = 90 * SECOND


def fit_quality(parts: Parts, held_out: Floats, share: float) -> Plain:
    """The bands use `share` of the false-alarm budget."""
    readings, line = parts.readings, parts.line
    mean = present_mean(readings)
    usual = np.tile(mean, (len(parts), 1))
    products: Floats = np.empty(0)
    product_means = []
    by_product = np.zeros(len(mean), bool)
    if line.product:
        # A part's product is not known before the stage that reports it.
        home = next(number for number, stage in enumerate(line.stages) if line.product in stage.signals)
        by_product[line.quality_columns[home].start :] = True
        labels = parts.signals[:, list(line.signals).index(line.product)]
        products = recurring(labels, always=True)
        for code in products:
            usual[labels == code] += by_product * present_mean(readings[labels == code] - mean)
            product_means.append(usual[labels == code][0])
    away = readings - usual
    parts_per_reading = len(parts) / np.maximum((~np.isnan(readings)).sum(axis=0), 1)
    error = np.sqrt(present_mean(np.square(readings - held_out)))
    spread = np.sqrt(present_mean(away**2))
    error = np.where(error > 0, error, spread)
    share /= max(len(line.quality), 1)
    least = 1e-6 * np.abs(mean) + 1e-12
    # A live estimate follows the readings' slow moves by gauge feedback, and the signals' quick ones by itself.
    steady = np.full(len(mean), WEIGHT)
    return {
        "mean": mean,
        "by_product": by_product,
        "products": products,
        "product_means": product_means,
        "error": error,
        "spread": spread,
        "parts_per_reading": parts_per_reading,
        "reading_widths": least + _widths(away, reading_weights(parts_per_reading), share),
        "estimate_widths": least
        + np.maximum(_widths(away, steady, share), _widths(held_out - usual, steady, share)),
    }


def fit_gauges(parts: Parts, error: Floats) -> list[Plain]:
    gauges = []
    for stage, own in enumerate(parts.line.quality_columns):
        rows = np.flatnonzero(~np.isnan(parts.readings[:, own]).all(axis=1) & parts.left[:, stage])
        gauges.append(
            {
                "tolerance": _TOLERANCE * error[own] + 1e-6 * np.abs(present_mean(parts.readings[:, own])),
                "longest_wait": max(_WAIT_MARGIN * long_gap(parts.time[rows, stage]), _MIN_WAIT),
                "most_parts": max(_WAIT_MARGIN * long_gap(rows), _MIN_PARTS),
            }
        )
    return gauges


def long_gap(marks: Ints) -> int:
    """A gap that few exceed. The very longest are weekends and breakdowns."""
    gaps = np.diff(np.sort(marks)).astype(float)
    return int(np.quantile(gaps, 0.995, method="higher")) if len(gaps) else 0


def _widths(away: Floats, weights: Floats, share: float) -> Floats:
    columns: list[Floats] = [np.empty((len(BUDGETS), 0))]
    for values, weight in zip(away.T, weights, strict=True):
        known = values[~np.isnan(values), None]
        sizes = np.abs(smooth(known, np.zeros(1), np.array([weight]))) if len(known) else np.zeros((1, 1))
        columns.append(limits(sizes, share))
    return np.hstack(columns)
