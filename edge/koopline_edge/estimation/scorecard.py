"""Live accuracy: the latest readings beside their estimates, and beside what the gauge alone would have said."""

import numpy as np

from koopline_edge.arrays import Floats, Plain
from koopline_edge.batches import Readings
from koopline_edge.estimation.gauge import Published
from koopline_edge.estimation.intervals import HALF_WIDTH

READINGS_SCORED = 200
_GAUGE_AVERAGE = 5


class Scorecard:
    """One stage's. Each index keeps its own latest readings, since some are read far more often than others."""

    def __init__(self, names: list[str]) -> None:
        self._names = names
        self._counts = np.zeros(len(names), int)
        # [reading, value, sd, serial or age; place in the ring; index]
        self._ring = np.full((5, READINGS_SCORED, len(names)), np.nan)

    def add(self, readings: Readings, published: Published) -> None:
        scored = ~np.isnan(readings.values + published.value) & np.isnan(readings.replaces)
        numbers = self._counts + scored.cumsum(axis=0)
        self._counts = numbers[-1]
        rows, columns = np.nonzero(scored & (numbers > self._counts - READINGS_SCORED))
        self._ring[:, (numbers[rows, columns] - 1) % READINGS_SCORED, columns] = [
            readings.values[rows, columns],
            published.value[rows, columns],
            published.sd[rows, columns],
            readings.serial[rows],
            published.age[rows],
        ]

    def status(self) -> Plain:
        return {name: self._score(column) for column, name in enumerate(self._names)}

    def snapshot(self) -> Plain:
        return {"counts": self._counts, "ring": self._ring}

    def restore(self, state: Plain) -> None:
        self._counts, self._ring = state["counts"], state["ring"]

    def _score(self, column: int) -> Plain:
        count = int(self._counts[column])
        places = np.arange(max(0, count - READINGS_SCORED), count) % READINGS_SCORED
        reading, value, sd, serial, age = self._ring[:, places, column]
        # How many of these readings had arrived when each part left the stage.
        known = np.searchsorted(np.maximum.accumulate(serial + age), serial)
        totals, first = np.append(0, reading.cumsum()), np.maximum(known - _GAUGE_AVERAGE, 0)
        average = (totals[known] - totals[first]) / np.maximum(known - first, 1)
        return {
            "readings": count,
            "error": _root_mean_square(reading - value),
            "gauge_only_error": _root_mean_square((reading - average)[known > 0]),
            "coverage": float(np.mean(np.abs(reading - value) <= HALF_WIDTH * sd)) if count else None,
        }


def _root_mean_square(errors: Floats) -> float | None:
    return float(np.sqrt(np.mean(errors**2))) if len(errors) else None
