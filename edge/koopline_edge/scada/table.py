"""The present value of every point, as it follows from the published messages and the clock."""

from collections import deque
from collections.abc import Iterable

from msgspec.json import Decoder

from koopline_edge.advice.messages import Suggestion
from koopline_edge.alarms.messages import PRIORITIES, ActiveAlarms, AlarmMessage
from koopline_edge.config.line import Line, Stage
from koopline_edge.estimates import Estimate
from koopline_edge.outlet import Message
from koopline_edge.scada.points import (
    HEARTBEAT,
    Change,
    Grade,
    Point,
    StatusCode,
    Update,
    Value,
    alarm_points,
    controls_of,
    estimate_points,
    path_of,
    setpoint_points,
)
from koopline_edge.scada.staleness import GAPS_JUDGED, is_stale
from koopline_edge.times import SECOND, parse_time

# How often `tick` is due.
TICK = SECOND // 10
# Advice lapses early by a tick and an output's longest pause, so that it never reads valid after its expiry.
_LAPSE_MARGIN = 3 * TICK
_LAST_COUNT = 2**31 - 1
_GRADES = {"ok": Grade.GOOD, "degraded": Grade.UNCERTAIN, "unfamiliar": Grade.UNCERTAIN, "none": Grade.BAD}

_decode_estimate = Decoder(Estimate).decode
_decode_suggestion = Decoder(Suggestion).decode
_decode_alarms = Decoder(ActiveAlarms).decode


class _Group:
    def __init__(self, name: str, points: list[Point], clock: int) -> None:
        self.name, self.points, self._count = name, points, 0
        # Counts and flags start at zero and false. The rest have no value yet.
        zeros: dict[str, Value] = {"int": 0, "bool": False}
        self.changes = self._graded([zeros.get(point.type) for point in points], Grade.GOOD, clock)

    def put(self, values: list[Value], grade: Grade, time: int) -> Update:
        """A new set: a value for each point but the counter."""
        self._count = self._count % _LAST_COUNT + 1
        self.changes = self._graded([*values, self._count], grade, time)
        return Update(self.name, self.changes)

    def amend(self, amended: list[Change]) -> Update:
        by_path = {change.point.path: change for change in amended}
        self.changes = [by_path.get(change.point.path, change) for change in self.changes]
        return Update(self.name, amended)

    def _graded(self, values: list[Value], grade: Grade, time: int) -> list[Change]:
        """Only figures take the grade: an id, a flag or a count is certain whatever the figures are worth."""
        good, bad = Grade.GOOD, Grade.BAD
        return [
            Change(point, value, bad if value is None else grade if point.type == "float" else good, time)
            for point, value in zip(self.points, values, strict=False)
        ]


class _Estimates(_Group):
    def __init__(self, line: Line, number: int, clock: int) -> None:
        super().__init__(path_of("estimate", line.stages[number].name), estimate_points(line, number), clock)
        self._gaps: deque[int] = deque(maxlen=GAPS_JUDGED)
        self._last_part: int | None = None

    def follow(self, estimate: Estimate, clock: int) -> list[Update]:
        values: list[Value] = []
        for own in estimate.quality.values():
            values += own.value, own.low, own.high, own.p_out
        for later in estimate.forecast.values():
            values += later.value, later.low, later.high
        values = values or [None] * (len(self.points) - 3)
        values += estimate.part, StatusCode[estimate.status.upper()].value
        grade, time = _GRADES[estimate.status], parse_time(estimate.time)
        if estimate.late:
            history = Update(self.name, self._graded(values, grade, time), historical=True)
            return [history, *self._outdate(StatusCode.LATE, clock)]
        if self._last_part is not None:
            self._gaps.append(clock - self._last_part)
        self._last_part = clock
        return [self.put(values, grade, time)]

    def tick(self, clock: int) -> list[Update]:
        if self._last_part is None or self.changes[-2].value == StatusCode.LATE:
            return []
        return self._outdate(StatusCode.STALE, clock) if is_stale(clock - self._last_part, self._gaps) else []

    def _outdate(self, code: StatusCode, clock: int) -> list[Update]:
        *figures, _, status, _ = self.changes
        if status.value == code:
            return []
        stale = [
            Change(old.point, old.value, Grade.STALE, old.time) for old in figures if old.value is not None
        ]
        return [self.amend([*stale, Change(status.point, code.value, Grade.GOOD, clock)])]


class _Advice(_Group):
    def __init__(self, stage: Stage, scope: str, clock: int) -> None:
        super().__init__(path_of("setpoint", stage.name, scope), setpoint_points(stage, scope), clock)
        self._controls = controls_of(stage)
        self._expires: int | None = None

    def follow(self, suggestion: Suggestion, expires: int) -> Update:
        values: list[Value] = []
        for name in self._controls:
            move = suggestion.setpoints.get(name)
            values += (move.start, move.to, True) if move else (None, None, False)
        values += suggestion.part or "", suggestion.id, parse_time(suggestion.expires), True
        self._expires = expires
        return self.put(values, Grade.GOOD, parse_time(suggestion.time))

    def tick(self, clock: int) -> list[Update]:
        return self.withdraw(clock) if _has_lapsed(self._expires, clock) else []

    def withdraw(self, clock: int) -> list[Update]:
        if self._expires is None:
            return []
        self._expires = None
        # Backwards, so that the valid flag is the first to drop.
        points = self.points[::-1]
        flags = [Change(point, False, Grade.GOOD, clock) for point in points if point.type == "bool"]
        figures = [Change(point, None, Grade.BAD, clock) for point in points if point.type == "float"]
        return [self.amend(flags + figures)]


class PointTable:
    def __init__(self, line: Line, alarms: list[AlarmMessage], clock: int) -> None:
        """`alarms` are those that stand already, the most urgent first."""
        self._stages, self._indices = [stage.name for stage in line.stages], list(line.quality)
        self._estimates = {
            f"estimate/{name}": _Estimates(line, number, clock) for number, name in enumerate(self._stages)
        }
        self._advice = {
            (stage.name, scope): _Advice(stage, scope, clock)
            for stage in line.stages
            for scope in ("line", "part")
            if controls_of(stage)
        }
        self._alarms = _Group("alarms", alarm_points(line), clock)
        self._heartbeat = _Group(HEARTBEAT.path, [HEARTBEAT], clock)
        self._next_beat = clock + SECOND
        self._groups = [*self._estimates.values(), *self._advice.values(), self._alarms, self._heartbeat]
        self.points = [point for group in self._groups for point in group.points]
        self._show_alarms(alarms, clock)

    def current(self) -> list[Update]:
        """Every point's present value, with the heartbeat last."""
        return [Update(group.name, group.changes) for group in self._groups]

    def follow(self, messages: Iterable[Message], clock: int) -> list[Update]:
        updates = []
        for message in messages:
            if estimates := self._estimates.get(message.topic):
                updates += estimates.follow(_decode_estimate(message.payload), clock)
            elif message.topic == "alarms":
                updates.append(self._show_alarms(_decode_alarms(message.payload).alarms, clock))
            elif (
                message.topic.startswith("setpoint/")
                and message.expires
                and not _has_lapsed(message.expires, clock)
            ):
                suggestion = _decode_suggestion(message.payload)
                advice = self._advice[suggestion.stage, "line" if suggestion.part is None else "part"]
                updates.append(advice.follow(suggestion, message.expires))
        return updates

    def tick(self, clock: int) -> list[Update]:
        updates = [update for advice in self._advice.values() for update in advice.tick(clock)]
        updates += [update for estimates in self._estimates.values() for update in estimates.tick(clock)]
        if clock >= self._next_beat:
            self._next_beat = max(self._next_beat + SECOND, clock + TICK)
            updates.append(self._heartbeat.put([], Grade.GOOD, clock))
        return updates

    def withdraw(self, clock: int) -> list[Update]:
        """Drops every valid flag, for when nothing will be there to drop it at expiry."""
        return [update for advice in self._advice.values() for update in advice.withdraw(clock)]

    def _show_alarms(self, alarms: list[AlarmMessage], clock: int) -> Update:
        calling = [alarm for alarm in alarms if alarm.state == "active" and not alarm.shelved]
        stages = {alarm.origin or alarm.stage for alarm in calling}
        indices = {name for alarm in calling for name in alarm.quality}
        values: list[Value] = [
            *(name in stages for name in self._stages),
            *(name in indices for name in self._indices),
            len(calling),
            sum(not alarm.acknowledged for alarm in calling),
            PRIORITIES.index(calling[0].priority) + 1 if calling else 0,
            calling[0].text if calling else "",
        ]
        return self._alarms.put(values, Grade.GOOD, clock)


def _has_lapsed(expires: int | None, clock: int) -> bool:
    return expires is not None and expires - _LAPSE_MARGIN <= clock
