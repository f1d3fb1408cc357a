"""Words a line's points as an edge node's births and data, with their aliases, sequence numbers and times."""

from collections.abc import Callable, Sequence

from koopline_edge.connectors.sparkplug import payloads
from koopline_edge.connectors.sparkplug.backlog import Backlog, Record
from koopline_edge.connectors.sparkplug.payloads import GOOD_QUALITY, SEQUENCE_LENGTH, Message
from koopline_edge.scada.points import Change, Grade, Point, Update, Value

_TYPES = {
    "float": (payloads.DOUBLE, "double_value"),
    "int": (payloads.INT32, "int_value"),
    "bool": (payloads.BOOLEAN, "boolean_value"),
    "text": (payloads.STRING, "string_value"),
    "time": (payloads.DATE_TIME, "long_value"),
}
# Sparkplug has no code for uncertain, and such a figure must not pass for good.
_QUALITIES = {
    Grade.GOOD: GOOD_QUALITY,
    Grade.UNCERTAIN: payloads.STALE_QUALITY,
    Grade.STALE: payloads.STALE_QUALITY,
    Grade.BAD: payloads.BAD_QUALITY,
}
# A host that overlooks `is_historical` must not be handed advice that has expired.
_GROUPS_WITH_HISTORY = ("estimate/", "alarms")
_VALUES_PER_MESSAGE, _MESSAGES_PER_LOT = 1000, 10
# A source time this far before the group's last comes from a clock that is off.
_FAR_BEHIND_MILLISECONDS = 30_000


class Reporter:
    def __init__(self, points: Sequence[Point], backlog: Backlog, send: Callable[[str, bytes], None]) -> None:
        """`send` takes the kind of message and its payload. `clock`, in the methods, is in milliseconds."""
        self.is_born = False
        self._backlog, self._send = backlog, send
        self._seq = 0
        self._stamps: dict[str, int] = {}
        self.use(points)

    def use(self, points: Sequence[Point]) -> None:
        """Other points need another birth."""
        self.is_born = False
        self._declared = {point.path: (alias, *_TYPES[point.type]) for alias, point in enumerate(points, 1)}
        self._last: dict[str, tuple[Value, int]] = {}

    def birth(self, session: int, current: Sequence[Update], clock: int) -> None:
        payload = payloads.Payload(timestamp=clock)
        stamped = [
            (self._stamps.get(update.group) or self._stamp(update, clock), update) for update in current
        ]
        for stamp, update in sorted(stamped, key=lambda pair: pair[0]):
            for change in update.changes:
                record = path, _, value, quality = _record(change, stamp)
                self._last[path] = value, quality
                metric = self._add(payload, record, with_quality=True)
                metric.name = path.encode()
                _describe(metric, change.point)
        _add_session(payload, session, clock)
        payload.metrics.add(
            name=payloads.REBIRTH_METRIC, timestamp=clock, datatype=payloads.BOOLEAN, boolean_value=False
        )
        self._seq, self.is_born = 0, True
        self._publish("NBIRTH", payload)

    def report(self, update: Update, clock: int) -> None:
        """A set goes in one message, so a host never sees half of it."""
        if update.historical:
            records = [_record(change, change.time // 1000) for change in update.changes]
            if self.is_born:
                self._send_history(records, clock)
            else:
                self._backlog.add(records)
            return
        stamp, records = self._stamp(update, clock), []
        payload = payloads.Payload(timestamp=clock)
        for change in update.changes:
            record = path, _, value, quality = _record(change, stamp)
            before = self._last.get(path, (None, None))
            if before != (value, quality):
                self._last[path] = value, quality
                records.append(record)
                if self.is_born:
                    self._add(payload, record, with_quality=quality != before[1])
        if payload.metrics:
            self._publish("NDATA", payload)
        if update.group.startswith(_GROUPS_WITH_HISTORY):
            (self._backlog.note_sent if self.is_born else self._backlog.add)(records)

    def send_backlog(self, clock: int) -> None:
        """One lot of it. A broker drops QoS 0 messages that come faster than a host takes them."""
        for _ in range(_MESSAGES_PER_LOT):
            records = self._backlog.take(_VALUES_PER_MESSAGE)
            known = [record for record in records if record[0] in self._declared]
            self._backlog.lost += len(records) - len(known)
            if known:
                self._send_history(known, clock)

    def _send_history(self, records: list[Record], clock: int) -> None:
        payload = payloads.Payload(timestamp=clock)
        for record in records:
            self._add(payload, record, with_quality=False).is_historical = True
        self._publish("NDATA", payload)
        self._backlog.note_sent(records)

    def _stamp(self, update: Update, clock: int) -> int:
        """The source time, unless that is in the future or not after the last: hosts pass over such values."""
        time, last = max(change.time for change in update.changes) // 1000, self._stamps.get(update.group, 0)
        stamp = clock if time < last - _FAR_BEHIND_MILLISECONDS else min(max(time, last + 1), clock)
        self._stamps[update.group] = stamp
        return stamp

    def _add(self, payload: Message, record: Record, *, with_quality: bool) -> Message:
        path, time, value, quality = record
        alias, datatype, field = self._declared[path]
        # The specification would leave the type out of data, but Eclipse's JavaScript codec then reads no value.
        metric = payload.metrics.add(alias=alias, timestamp=time, datatype=datatype)
        if value is None:
            metric.is_null = True
        else:
            setattr(metric, field, value.encode() if isinstance(value, str) else value)
        if with_quality or quality != GOOD_QUALITY:
            _add_property(metric, payloads.QUALITY_PROPERTY, type=payloads.INT32, int_value=quality)
        return metric

    def _publish(self, kind: str, payload: Message) -> None:
        payload.seq = self._seq
        self._seq = (self._seq + 1) % SEQUENCE_LENGTH
        self._send(kind, payload.SerializeToString())


def death(session: int, clock: int) -> bytes:
    payload = payloads.Payload(timestamp=clock)
    _add_session(payload, session, clock)
    return bytes(payload.SerializeToString())


def _record(change: Change, stamp: int) -> Record:
    value = change.value
    if change.point.type == "time" and isinstance(value, int):
        value //= 1000
    return change.point.path, stamp, value, _QUALITIES[change.grade]


def _add_session(payload: Message, session: int, clock: int) -> None:
    payload.metrics.add(
        name=payloads.SESSION_METRIC, timestamp=clock, datatype=payloads.INT64, long_value=session
    )


def _describe(metric: Message, point: Point) -> None:
    """The specification names none of these properties. They are Ignition's, which other hosts have taken up."""
    _add_property(metric, b"readOnly", type=payloads.BOOLEAN, boolean_value=True)
    for key, text in ((b"documentation", point.description), (b"engUnit", point.unit)):
        if text:
            _add_property(metric, key, type=payloads.STRING, string_value=text.encode())
    for key, limit in ((b"engLow", point.low), (b"engHigh", point.high)):
        if limit is not None:
            _add_property(metric, key, type=payloads.DOUBLE, double_value=limit)


def _add_property(metric: Message, key: bytes, **value: object) -> None:
    metric.properties.keys.append(key)
    metric.properties.values.add(**value)
