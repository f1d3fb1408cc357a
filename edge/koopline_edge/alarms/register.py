"""The alarms that are open, and the messages that tell of each change to one."""

import msgspec
from msgspec import Struct

from koopline_edge.alarms.conditions import Condition, Crossing, Kind
from koopline_edge.alarms.messages import PRIORITIES, ActiveAlarms, AlarmMessage, Priority
from koopline_edge.alarms.states import ACTIVE, TRANSITIONS, Change, State
from koopline_edge.arrays import Plain
from koopline_edge.backtrace.findings import Finding
from koopline_edge.config.line import Line
from koopline_edge.errors import UserError
from koopline_edge.outlet import Message, Outlet
from koopline_edge.times import format_time

# Alarms that cleared unseen can still be acknowledged, up to this many.
_MAX_RETURNED = 100
# What goes wrong within this many parts of something else is taken to have the same cause.
_UPSET_PARTS = 50


class Alarm(Struct):
    """One occurrence."""

    id: str
    kind: Kind
    # The crossing that it is told by, and the time of its first.
    crossing: Crossing
    since: int
    # The conditions that keep it open, all that it has had, and the latest part to bring a new one.
    holding: list[Condition]
    seen: list[Condition]
    grown_at: int
    priority: Priority = "medium"
    state: State = State.SUPPRESSED
    finding: Finding = Finding()
    text: str = ""
    # A shelf holds a cause, so that an alarm that comes and goes stays shelved. A later trace may change the cause.
    cause: str = ""
    shelf: str = ""
    latest: AlarmMessage | None = None


class Register:
    def __init__(self, line: Line, outlet: Outlet) -> None:
        self._stages, self._indices, self._outlet = (
            [stage.name for stage in line.stages],
            list(line.quality),
            outlet,
        )
        self.open: dict[str, Alarm] = {}
        # Replaced and never changed, since estimates share it.
        self.active: list[str] = []
        # When each shelved cause returns, by the box's clock.
        self.shelves: dict[str, int] = {}
        self._returned: dict[str, Alarm] = {}
        self._alarm_count = self._message_count = 0

    def start(self, kind: Kind, crossing: Crossing) -> Alarm:
        self._alarm_count += 1
        conditions = [crossing.condition]
        alarm_id = f"{self._outlet.run}-a{self._alarm_count}"
        self.open[alarm_id] = Alarm(
            alarm_id, kind, crossing, crossing.time, conditions, [*conditions], crossing.serial
        )
        return self.open[alarm_id]

    def of_kind(self, kind: Kind) -> list[Alarm]:
        return [alarm for alarm in self.open.values() if alarm.kind == kind]

    def find(self, alarm_id: object) -> Alarm:
        """By its id, or by the end of it, such as a12."""
        for alarm in (*self.open.values(), *self._returned.values()):
            if alarm.state is not State.SUPPRESSED and alarm_id in (alarm.id, alarm.id.rpartition("-")[2]):
                return alarm
        raise UserError(
            f"There is no alarm {alarm_id!r} to attend to. Active now: {', '.join(self.active) or 'none'}."
        )

    def change(self, alarm: Alarm, change: Change, order: int, time: int, by: str | None = None) -> None:
        before = alarm.state
        alarm.state = TRANSITIONS[before][change]
        if change is Change.RAISED and alarm.cause in self.shelves:
            alarm.state, alarm.shelf = TRANSITIONS[alarm.state][Change.SHELVED], alarm.cause
        if alarm.state in (State.RETURNED, State.NORMAL):
            self.open.pop(alarm.id, None)
            self._returned.pop(alarm.id, None)
        if alarm.state is State.RETURNED:
            self._returned = dict([*self._returned.items(), (alarm.id, alarm)][-_MAX_RETURNED:])
        if before is State.SUPPRESSED and change is not Change.RAISED:
            return
        alarm.latest = self._message(alarm, before, change, time, by)
        self._outlet.publish(Message(order, "alarm", msgspec.json.encode(alarm.latest)))
        if before is not State.RETURNED:
            self.publish_list(order, time)

    def publish_list(self, order: int, time: int) -> None:
        self._note_active()
        listing = ActiveAlarms(self._next_id(), format_time(time), self.listing())
        self._outlet.publish(Message(order, "alarms", msgspec.json.encode(listing), retain=True))

    def listing(self) -> list[AlarmMessage]:
        latest = [alarm.latest for alarm in self.open.values() if alarm.latest]
        return sorted(latest, key=lambda message: (message.shelved, -PRIORITIES.index(message.priority)))

    def unseen(self) -> list[AlarmMessage]:
        return [alarm.latest for alarm in reversed(self._returned.values()) if alarm.latest]

    def snapshot(self) -> Plain:
        return {
            "open": msgspec.to_builtins(list(self.open.values())),
            "returned": msgspec.to_builtins(list(self._returned.values())),
            "shelves": self.shelves,
            "alarms": self._alarm_count,
            "messages": self._message_count,
        }

    def restore(self, state: Plain) -> None:
        self.open, self._returned = (
            {alarm.id: alarm for alarm in msgspec.convert(state[key], list[Alarm])}
            for key in ("open", "returned")
        )
        self.shelves, self._alarm_count, self._message_count = (
            dict(state["shelves"]),
            state["alarms"],
            state["messages"],
        )
        self._note_active()

    def _note_active(self) -> None:
        self.active = [alarm.id for alarm in self.open.values() if alarm.state in ACTIVE]

    def _next_id(self) -> str:
        self._message_count += 1
        return f"{self._outlet.run}-m{self._message_count}"

    def _message(
        self, alarm: Alarm, before: State, change: Change, time: int, by: str | None
    ) -> AlarmMessage:
        cleared = change is Change.CLEARED
        standing = before if cleared else alarm.state
        until = self.shelves.get(alarm.shelf) if standing is State.SHELVED else None
        stage = alarm.crossing.condition.stage
        about_indices = alarm.kind == "quality" or alarm.crossing.condition.what == "accuracy"
        return AlarmMessage(
            id=self._next_id(),
            alarm=alarm.id,
            state="active" if alarm.state in ACTIVE else "cleared",
            change=change.value,
            by=by,
            kind=alarm.kind,
            priority=alarm.priority,
            acknowledged=standing in (State.ACKNOWLEDGED, State.NORMAL),
            shelved=standing is State.SHELVED,
            shelved_until=None if until is None else format_time(until),
            part=alarm.crossing.part,
            stage=self._stages[stage] if stage >= 0 else None,
            since=format_time(alarm.since),
            time=format_time(time),
            quality=list(dict.fromkeys(self._indices[seen.column] for seen in alarm.seen if about_indices)),
            origin=alarm.finding.origin,
            stages=alarm.finding.stages,
            suspects=alarm.finding.suspects,
            text=alarm.text,
        )


def same_upset(alarm: Alarm, crossing: Crossing) -> bool:
    return crossing.serial - alarm.grown_at <= _UPSET_PARTS


def join(alarm: Alarm, crossing: Crossing) -> None:
    if crossing.condition not in alarm.holding:
        alarm.holding.append(crossing.condition)
    if crossing.condition not in alarm.seen:
        alarm.seen.append(crossing.condition)
        alarm.grown_at = max(alarm.grown_at, crossing.serial)
