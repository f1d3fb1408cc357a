"""Watches estimates, forecasts and readings for quality that is leaving its limits, or has shifted without any."""

import numpy as np

from koopline_edge.alarms.bands import Bands
from koopline_edge.alarms.conditions import Condition, Crossing
from koopline_edge.alarms.latches import Latches
from koopline_edge.alarms.smoothing import MAX_WEIGHT, smooth
from koopline_edge.arrays import Floats, Ints, Plain
from koopline_edge.batches import Compared, Scored
from koopline_edge.config.alarms import AlarmSettings
from koopline_edge.config.line import Line
from koopline_edge.window import PartWindow

# The weight of the latest part in the average that is held against the band.
WEIGHT = 0.25
# One wild value, at this many times the band, is not enough to carry the average across it.
_MAX_SCORE = 3.0
# Where a gauge reads fewer than one part in this many, each reading is judged alone.
_SPARSE = 20


def reading_weights(parts_per_reading: Floats) -> Floats:
    return np.where(parts_per_reading > _SPARSE, MAX_WEIGHT, WEIGHT)


class _BandWatch:
    """One stream of values, such as a stage's estimates and forecasts."""

    def __init__(
        self, source: str, stage: int, columns: slice, bands: Bands, weights: Floats, settings: AlarmSettings
    ) -> None:
        self._bands, self._columns, self._weights = bands, columns, weights
        self._tables = [table[:, columns] for table in (bands.centre, bands.up, bands.down)]
        indices = range(columns.start, columns.stop)
        self._conditions = [
            Condition(f"{source} {edge}", stage, index) for edge in ("band", "limit") for index in indices
        ]
        alone = np.tile(weights > WEIGHT, 2)
        delays = np.where(alone, 1, settings.on_delay), np.where(alone, 1, settings.off_delay)
        self.latches = Latches(len(self._conditions), *delays, settings.deadband)
        self.smoothed: Floats = np.zeros(len(weights))

    def scan(self, values: Floats, products: Ints | int, *, gapped: bool) -> list[tuple[int, int, bool, int]]:
        """The row, condition, new state and side of each change."""
        centre, up, down = (table[products] for table in self._tables)
        away = values - centre
        scores = np.maximum(np.minimum(away * np.where(away > 0, up, down), _MAX_SCORE), -_MAX_SCORE)
        unread = np.isnan(scores) if gapped else None
        if unread is None:
            smoothed = smooth(scores, self.smoothed, self._weights)
        else:
            smoothed = smooth(np.where(unread, 0.0, scores), self.smoothed, ~unread * self._weights)
        self.smoothed = smoothed[-1]
        size = np.abs(smoothed)
        if not self.latches.busy and not np.count_nonzero(size > 1):
            return []
        if unread is not None:
            size[unread] = np.nan
        bands, columns = self._bands, self._columns
        limit = np.where(smoothed > 0, bands.limit_up[products, columns], bands.limit_down[products, columns])
        # Scores are capped, so a limit far beyond the band could otherwise never be reached.
        limit = np.where(limit < np.inf, np.minimum(limit, 0.9 * _MAX_SCORE), limit)
        changes = self.latches.update(np.concatenate((size, size / limit), axis=1))
        return [
            (row, place, on, 1 if smoothed[row, place % len(self._weights)] > 0 else -1)
            for row, place, on in changes
        ]

    def crossings(self, group: Scored | Compared, products: Ints | int) -> list[Crossing]:
        rows = group.exits if isinstance(group, Scored) else group.readings
        values = group.value if isinstance(group, Scored) else group.readings.values
        crossings = []
        for row, place, on, side in self.scan(values, products, gapped=isinstance(group, Compared)):
            condition = self._conditions[place]
            cell, column = (
                (products if isinstance(products, int) else products[row], condition.column),
                place % len(self._weights),
            )
            limit = float((self._bands.upper if side > 0 else self._bands.lower)[cell])
            crossings.append(
                Crossing(
                    int(rows.order[row]),
                    condition,
                    on,
                    int(rows.time[row]),
                    int(rows.serial[row]),
                    rows.part[row],
                    float(values[row, column]),
                    side,
                    float(self._bands.usual[cell]),
                    None if np.isnan(limit) else limit,
                    float(group.value[row, column]),
                )
            )
        return crossings


class QualityWatch:
    def __init__(self, line: Line, fitted: Plain, settings: AlarmSettings) -> None:
        total = len(line.quality)
        self._bands = estimated = Bands(line, fitted, settings.false_alarms, fitted["estimate_widths"])
        read = Bands(line, fitted, settings.false_alarms, fitted["reading_widths"])
        weights = reading_weights(fitted["parts_per_reading"])
        self._estimates, self._readings = [], []
        for stage, own in enumerate(line.quality_columns):
            onward = slice(own.start, total)
            self._estimates.append(
                _BandWatch("estimate", stage, onward, estimated, np.full(total - own.start, WEIGHT), settings)
            )
            self._readings.append(_BandWatch("reading", stage, own, read, weights[own], settings))
        homes = [(number, list(stage.signals)) for number, stage in enumerate(line.stages)]
        self._home = next(
            ((number, names.index(line.product)) for number, names in homes if line.product in names), None
        )
        self._products = PartWindow((), np.float64)

    def note_products(self, scored: list[Scored]) -> None:
        for group in scored:
            if self._home and group.exits.stage == self._home[0]:
                self._products.put(group.exits.serial, group.exits.signals[:, self._home[1]])

    def forget_before(self, serial: int) -> None:
        self._products.forget_before(serial)

    def scan(self, scored: list[Scored], compared: list[Compared]) -> list[Crossing]:
        crossings = []
        for group in scored:
            if group.value.shape[1]:
                stage = group.exits.stage
                crossings += self._estimates[stage].crossings(group, self._rows(stage, group.exits.serial))
        for read in compared:
            stage = read.readings.stage
            crossings += self._readings[stage].crossings(read, self._rows(stage, read.readings.serial))
        return crossings

    def forget(self) -> None:
        for watch in (*self._estimates, *self._readings):
            watch.smoothed = np.zeros(len(watch.smoothed))
            watch.latches.release(np.ones(len(watch.latches.on), bool))

    def snapshot(self) -> Plain:
        watches = [
            {"smoothed": watch.smoothed, "latches": watch.latches.snapshot()}
            for watch in (*self._estimates, *self._readings)
        ]
        return {"watches": watches, "products": self._products.snapshot()}

    def restore(self, state: Plain) -> None:
        for watch, saved in zip((*self._estimates, *self._readings), state["watches"], strict=True):
            watch.smoothed = saved["smoothed"]
            watch.latches.restore(saved["latches"])
        self._products.restore(state["products"])

    def _rows(self, stage: int, serials: Ints) -> Ints | int:
        if self._home is None or stage < self._home[0]:
            return -1
        return self._bands.rows_for(self._products.get(serials))
