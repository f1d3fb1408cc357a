"""Watches Koopline's own inputs: sources, the flow of parts, readings, tracking and accuracy."""

import numpy as np

from koopline_edge.alarms.conditions import Condition, Crossing
from koopline_edge.alarms.latches import Latches
from koopline_edge.alarms.smoothing import smooth
from koopline_edge.arrays import Bools, Floats, Plain
from koopline_edge.batches import HISTORY_ENDED, RESYNCED, SCRAPPED, Compared, Exits, GivenUp, Readings
from koopline_edge.config.alarms import AlarmSettings
from koopline_edge.config.line import Line
from koopline_edge.times import micros

# Tracking or accuracy is lost when this share of the latest parts or readings, averaged with this weight, failed.
_LOST_SHARE = 0.4
_WEIGHT = 0.05
# Gauge feedback gets this many more readings in which to catch up.
_ACCURACY_DELAY = 10
# Readings fewer than this many parts apart count for less, so that a passing upset is not taken for a stale model.
_READING_SPACING = 5
# Parts given up for these reasons were not lost.
_ACCOUNTED_FOR = (SCRAPPED, HISTORY_ENDED, RESYNCED)


class Patience:
    """How long to wait. A line may run slower than its history did, and must not raise an alarm at every wait."""

    def __init__(self, usual: int, stated: float | None) -> None:
        self.least = usual if stated is None else micros(stated)
        self._learns = stated is None
        self._stretched = self._until = 0

    def at(self, since: int) -> int:
        return self._stretched if since < self._until else self.least

    def learn(self, since: int, arrival: int) -> None:
        """A wait has ended. After one that was too long, the like is borne for a while."""
        if self._learns and arrival - since > self.least:
            self._stretched = max(self.at(since), min(3 * (arrival - since), 10 * self.at(since)))
            self._until = arrival + 5 * self._stretched

    def snapshot(self) -> Plain:
        return {"stretched": self._stretched, "until": self._until}

    def restore(self, state: Plain) -> None:
        self._stretched, self._until = state["stretched"], state["until"]


class Failures:
    """Shares of the latest tries that failed."""

    def __init__(self, count: int, on_delay: int, settings: AlarmSettings) -> None:
        self._shares: Floats = np.zeros(count)
        self._latches = Latches(count, on_delay, settings.off_delay, settings.deadband)

    def scan(self, failed: Bools, tried: Floats) -> list[tuple[int, int, bool]]:
        """`tried` is how much each try counts, from 0 to 1."""
        shares = smooth(failed * 1.0, self._shares, tried * _WEIGHT)
        self._shares = shares[-1]
        if not self._latches.busy and not np.count_nonzero(shares > _LOST_SHARE):
            return []
        return self._latches.update(np.where(tried, shares / _LOST_SHARE, np.nan))

    def forget(self) -> list[int]:
        self._shares = np.zeros(len(self._shares))
        return self._latches.release(self._latches.on)

    @property
    def idle(self) -> bool:
        return not self._latches.busy and self._shares[0] < 1e-9

    def snapshot(self) -> Plain:
        return {"shares": self._shares, "latches": self._latches.snapshot()}

    def restore(self, state: Plain) -> None:
        self._shares = state["shares"]
        self._latches.restore(state["latches"])


class Gauge:
    """One stage's readings. A gauge that has never been heard from is not overdue, unless the site says so."""

    def __init__(self, stage: int, first_index: int, fitted: Plain, settings: AlarmSettings) -> None:
        self._stage, self._first_index, self._tolerance = stage, first_index, fitted["tolerance"]
        self._errors = Failures(len(self._tolerance), _ACCURACY_DELAY, settings)
        stated = settings.readings_overdue_after
        self._required = stated is not None and len(self._tolerance) > 0
        self._patience = Patience(fitted["longest_wait"], stated)
        # After a pause in production the clock has run on, but no reading is due until parts have passed.
        self._most_parts: int = fitted["most_parts"] if stated is None else 1
        self._since: int | None = None
        self._parts = 0
        self._overdue = False
        self.last_serial: int | None = None

    def restart(self, arrival: int) -> None:
        if self._since is not None:
            self._since, self._parts = arrival, 0

    def scan(self, exits: Exits | None, compared: Compared | None) -> list[Crossing]:
        readings = compared.readings if compared else None
        if self._since is None and exits and self._required:
            self._since = int(exits.arrival[0])
        crossings = self._waits(exits, readings) if self._since is not None or readings else []
        if compared:
            read = compared.readings
            latest = np.maximum.accumulate(np.concatenate(([self.last_serial or 0], read.serial)))
            self.last_serial, apart = int(latest[-1]), np.abs(read.serial - latest[:-1])
            # One part's indices may come in separate messages.
            worth = np.where(apart, np.minimum(apart / _READING_SPACING, 1.0), 1.0)[:, None]
            error = np.abs(read.values - compared.value)
            for row, column, on in self._errors.scan(
                error > self._tolerance, np.where(error >= 0, worth, 0.0)
            ):
                condition = Condition("accuracy", self._stage, self._first_index + column)
                crossings.append(
                    Crossing(int(read.order[row]), condition, on, int(read.arrival[row]), part=read.part[row])
                )
        return crossings

    def forget_accuracy(self) -> list[Condition]:
        return [
            Condition("accuracy", self._stage, self._first_index + column) for column in self._errors.forget()
        ]

    def _waits(self, exits: Exits | None, readings: Readings | None) -> list[Crossing]:
        count = len(exits.part) if exits else 0
        latest = max(int(group.arrival[-1]) for group in (exits, readings) if group)
        could_be_due = self._since is None or latest - self._since > self._patience.least
        crossings = self._walk(exits, readings) if self._overdue or could_be_due else []
        if readings:
            self._since = int(readings.arrival[-1])
            self._parts = count - int(exits.order.searchsorted(readings.order[-1])) if exits else 0
        else:
            self._parts += count
        return crossings

    def _walk(self, exits: Exits | None, readings: Readings | None) -> list[Crossing]:
        rows = [
            (order, arrival, group is readings)
            for group in (exits, readings)
            if group
            for order, arrival in zip(group.order.tolist(), group.arrival.tolist(), strict=True)
        ]
        crossings, since, parts = [], self._since, self._parts
        for order, arrival, is_reading in sorted(rows):
            if is_reading and since is not None and parts >= self._most_parts:
                self._patience.learn(since, arrival)
            since, parts = (arrival, 0) if is_reading else (since, parts + 1)
            overdue = (
                since is not None and parts >= self._most_parts and arrival - since > self._patience.at(since)
            )
            if overdue != self._overdue:
                self._overdue = overdue
                crossings.append(Crossing(order, Condition("overdue", self._stage), overdue, arrival))
        return crossings

    def snapshot(self) -> Plain:
        return {
            "since": self._since,
            "parts": self._parts,
            "overdue": self._overdue,
            "last_serial": self.last_serial,
            "patience": self._patience.snapshot(),
            "errors": self._errors.snapshot(),
        }

    def restore(self, state: Plain) -> None:
        self._since, self._parts, self._overdue = state["since"], state["parts"], state["overdue"]
        self.last_serial = state["last_serial"]
        self._patience.restore(state["patience"])
        self._errors.restore(state["errors"])


class Flow:
    """Whether parts keep coming, and reach the end of the line."""

    def __init__(self, line: Line, pause: int | None, settings: AlarmSettings) -> None:
        self._last_stage = len(line.stages) - 1
        self._watched = pause is not None or settings.silent_after is not None
        self._patience = Patience(max(pause or 0, micros(settings.source_down_after)), settings.silent_after)
        self._heard: int | None = None
        self._silent = False
        self._lost = Failures(1, 1, settings)

    def restart(self, arrival: int) -> None:
        self._heard, self._silent = arrival, False

    def pauses(self, groups: list[Exits | Readings], clock: int, end: int) -> list[Crossing]:
        """`groups` are all the rows up to `clock`, and the next row's order will be `end`."""
        if not self._watched or (self._heard is None and not groups):
            return []
        heard = min(int(group.arrival[0]) for group in groups) if self._heard is None else self._heard
        self._heard = max([heard, *(int(group.arrival[-1]) for group in groups)])
        if not self._silent and clock - heard <= self._patience.least:
            return []
        order = np.concatenate([*(group.order for group in groups), [end]])
        arrival = np.concatenate([*(group.arrival for group in groups), [clock]])[np.argsort(order)]
        order.sort()
        before = np.concatenate(([heard], arrival[:-1]))
        crossings = []
        for row in np.flatnonzero(arrival - before > self._patience.least).tolist():
            place, since, ended = int(order[row]), int(before[row]), int(arrival[row])
            deadline = since + self._patience.at(since)
            if ended > deadline and not self._silent:
                self._silent = True
                crossings.append(Crossing(place, Condition("silence"), True, deadline))
            if place < end:
                self._patience.learn(since, ended)
                if self._silent:
                    self._silent = False
                    crossings.append(Crossing(place, Condition("silence"), False, ended))
        return crossings

    def losses(self, exits: list[Exits], given_up: list[GivenUp]) -> list[Crossing]:
        if not given_up and self._lost.idle:
            return []
        rows = [
            (lost.order, lost.arrival, True, lost.part)
            for lost in given_up
            if lost.stage == self._last_stage and lost.reason not in _ACCOUNTED_FOR
        ]
        for group in exits:
            if group.stage == self._last_stage:
                passed = zip(group.order.tolist(), group.arrival.tolist(), group.part, strict=True)
                rows += [(order, arrival, False, part) for order, arrival, part in passed]
        if not rows:
            return []
        rows.sort()
        failed = np.array([[row[2]] for row in rows])
        return [
            Crossing(rows[row][0], Condition("tracking"), on, rows[row][1], part=rows[row][3])
            for row, _, on in self._lost.scan(failed, np.ones(failed.shape))
        ]

    def snapshot(self) -> Plain:
        return {
            "heard": self._heard,
            "silent": self._silent,
            "patience": self._patience.snapshot(),
            "lost": self._lost.snapshot(),
        }

    def restore(self, state: Plain) -> None:
        self._heard, self._silent = state["heard"], state["silent"]
        self._patience.restore(state["patience"])
        self._lost.restore(state["lost"])
