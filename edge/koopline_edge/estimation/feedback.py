"""Gauge feedback for the whole line.

The errors of all stages are filtered jointly, in triangular form: a stage's error is what it inherits from the
errors of the stages before, plus a part of its own. So an upstream reading moves downstream estimates and
forecasts, and the work grows only in step with the number of stages.
"""

import numpy as np
from msgspec import Struct

from koopline_edge.arrays import Floats, Ints, Plain
from koopline_edge.batches import Readings
from koopline_edge.config.line import Line
from koopline_edge.estimation.gauge import FIELDS_PER_PART, Calibration, Gauge, Published, Rows
from koopline_edge.window import PartWindow

# The most that one reading can say about its own part downstream, in deviations.
_MAX_SURPRISE = 4.0
# What the estimates of parts that may yet be read can take up.
MEMORY_BYTES = 8_000_000


class Outputs(Struct, frozen=True):
    """The network's output for parts that left one stage. Columns are that stage's indices and all later ones."""

    stage: int
    order: Ints
    serial: Ints
    product: Floats
    value: Floats
    doubt: Floats


class Corrected(Struct, frozen=True):
    correction: Floats
    sd: Floats


class Feedback:
    def __init__(self, line: Line, section: Plain) -> None:
        self._columns = line.quality_columns
        memory = MEMORY_BYTES // (4 * FIELDS_PER_PART * len(line.quality))
        self._gauges = {
            stage: Gauge(Calibration.from_plain(saved), memory) for stage, saved in section["gauges"].items()
        }
        # [upstream index, downstream index]: how much of a correction carries on, and of a part's own surprise.
        self._level_carry: Floats = section["level_carry"]
        self._part_carry: Floats = section["part_carry"]
        carries = (self._level_carry != 0) | (self._part_carry != 0)
        self._sources = {
            target: [
                stage for stage in self._gauges if carries[self._columns[stage], self._columns[target]].any()
            ]
            for target in self._gauges
        }
        # For each part in flight: its correction, its reading's surprise and that reading's order.
        self._handed_on = {
            stage: PartWindow((3, len(line.stages[stage].quality)), np.float64)
            for sources in self._sources.values()
            for stage in sources
        }

    def process(
        self, groups: list[Outputs], readings: list[Readings]
    ) -> tuple[list[Corrected], list[Published]]:
        corrected = [Corrected(np.empty(group.value.shape), np.empty(group.value.shape)) for group in groups]
        read = {group.stage: group for group in readings}
        published = []
        for stage in self._gauges:
            waiting = [
                (group, out) for group, out in zip(groups, corrected, strict=True) if group.stage <= stage
            ]
            published += self._correct(stage, waiting, read.get(stage))
        return corrected, published

    def settle(self, oldest_in_flight: int, oldest_remembered: int) -> None:
        for gauge in self._gauges.values():
            gauge.settle(min(oldest_in_flight, oldest_remembered))
        for window in self._handed_on.values():
            window.forget_before(oldest_in_flight)

    def trust(self) -> list[float]:
        """For each quality index, the share of a move in the network's output that the estimate follows."""
        return [trust for gauge in self._gauges.values() for trust in gauge.trust().tolist()]

    def snapshot(self) -> Plain:
        return {
            "gauges": {stage: gauge.snapshot() for stage, gauge in self._gauges.items()},
            "handed_on": {stage: window.snapshot() for stage, window in self._handed_on.items()},
        }

    def restore(self, state: Plain) -> None:
        for stage, gauge in self._gauges.items():
            gauge.restore(state["gauges"][stage])
        for stage, window in self._handed_on.items():
            window.restore(state["handed_on"][stage])

    def _correct(
        self, stage: int, waiting: list[tuple[Outputs, Corrected]], readings: Readings | None
    ) -> list[Published]:
        """Fills in one stage's columns for every group that has them, and takes in that stage's readings."""
        gauge = self._gauges[stage]
        all_rows = [self._rows(stage, group, out) for group, out in waiting]
        exits = all_rows[-1] if waiting and waiting[-1][0].stage == stage else None
        estimate, published = gauge.process(exits, readings)
        for (group, out), rows in zip(waiting, all_rows, strict=True):
            prediction = estimate if estimate and rows is exits else gauge.predict(rows)
            columns = self._within(group, stage)
            out.correction[:, columns] = rows.expected - group.value[:, columns] + prediction.correction
            out.sd[:, columns] = gauge.sd(rows, prediction)
            if rows is exits and stage in self._handed_on:
                record = np.zeros((len(rows.serial), 3, columns.stop))
                record[:, 0], record[:, 2] = out.correction[:, columns], np.inf
                self._handed_on[stage].put(rows.serial, record)
        if readings and published and stage in self._handed_on:
            self._hand_on(readings, published)
        return [published] if published else []

    def _within(self, group: Outputs, stage: int) -> slice:
        first, columns = self._columns[group.stage].start, self._columns[stage]
        return slice(columns.start - first, columns.stop - first)

    def _rows(self, stage: int, group: Outputs, out: Corrected) -> Rows:
        columns = self._within(group, stage)
        expected = group.value[:, columns]
        for source in self._sources[stage]:
            link = self._columns[source], self._columns[stage]
            if source >= group.stage:
                expected = expected + out.correction[:, self._within(group, source)] @ self._level_carry[link]
                continue
            correction, surprise, order = self._handed_on[source].get(group.serial).swapaxes(0, 1)
            # NaN, for a part that passed the source before this model began, fails both comparisons.
            expected = expected + np.where(order >= 0, correction, 0) @ self._level_carry[link]
            expected += np.where(order < group.order[:, None], surprise, 0) @ self._part_carry[link]
        return Rows(group.order, group.serial, group.product, expected, group.doubt[:, columns])

    def _hand_on(self, readings: Readings, published: Published) -> None:
        window = self._handed_on[readings.stage]
        serials, places = np.unique(readings.serial, return_inverse=True)
        record = window.get(serials)
        bound = _MAX_SURPRISE * published.sd
        surprise = np.clip(readings.values - published.value, -bound, bound)
        rows, columns = np.nonzero(~np.isnan(surprise) & np.isnan(readings.replaces))
        record[places[rows], 1, columns] = surprise[rows, columns]
        record[places[rows], 2, columns] = readings.order[rows]
        window.put(serials, record)
