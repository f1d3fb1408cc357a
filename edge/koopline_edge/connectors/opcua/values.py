"""Turns a server's data values into samples: quality, times, array elements and scaling."""

from dataclasses import dataclass, field
from datetime import datetime, timezone
from operator import itemgetter

from asyncua import ua

from koopline_edge.config.line import Line
from koopline_edge.config.sources import OpcUaSource, OpcUaTag
from koopline_edge.connectors.collector import Collector, as_written, to_amount, to_label
from koopline_edge.events import BAD, Samples
from koopline_edge.times import SECOND, now

# Status code bits (OPC 10000-4, 7.39). Uncertain values count as bad: most are a failed sensor's last value.
_NOT_GOOD = 0xC000_0000
_CODE = 0xFFFF_0000
_OVERFLOW = 0x0480
_GONE = (ua.StatusCodes.BadNodeIdUnknown, ua.StatusCodes.BadNodeIdInvalid)
# Servers send the year 1601 or 9999 for "no time".
_EARLIEST, _LATEST = datetime(1971, 1, 1, tzinfo=timezone.utc), datetime(9999, 1, 1, tzinfo=timezone.utc)


@dataclass(slots=True)
class Tap:
    """One of the line's tags, as taken from a node."""

    name: str
    number: int
    settings: OpcUaTag
    is_text: bool
    repeats: bool
    # The latest value, None if it was unusable, and why.
    value: str | float | None = None
    problem: str | None = None


@dataclass(slots=True, eq=False)
class Watch:
    """One node. The elements of an array are several taps on it."""

    address: str
    taps: list[Tap] = field(default_factory=list)
    node: ua.NodeId | None = None
    awaiting_first: bool = True
    time: int = 0
    # How many changes the server agreed to keep between two sendings.
    queue: int | None = None


def watches_of(source: OpcUaSource, line: Line) -> list[Watch]:
    watches: dict[str, Watch] = {}
    for name, tag in source.tags.items():
        tap = Tap(name, line.tags[name], tag, name in line.text_tags, source.repeats and name in line.quality)
        watches.setdefault(tag.node, Watch(tag.node)).taps.append(tap)
    return list(watches.values())


class _Unusable(Exception):
    pass


class Changes:
    """What has changed since the last delivery."""

    def __init__(self, line: Line) -> None:
        # Dictionaries serve as sets that keep their order.
        self.missing: dict[Watch, None] = {}
        self._overflowed: dict[Watch, None] = {}
        self._first: list[tuple[int, int, object]] = []
        self._later: list[tuple[int, int, object]] = []
        self._collector = Collector(line)

    def __len__(self) -> int:
        return len(self._first) + len(self._later)

    def take(self, watch: Watch, data: ua.DataValue) -> None:
        code = data.StatusCode.value if data.StatusCode else 0
        if code & _CODE in _GONE:
            self.refused(watch, ua.StatusCode(code))
            return
        if code & _OVERFLOW == _OVERFLOW:
            self._overflowed[watch] = None
        time = _micros(data.SourceTimestamp)
        # A status that turns bad often keeps the last good value's source time, as well as its value.
        if time is None or (code & _NOT_GOOD and time <= watch.time):
            time = _micros(data.ServerTimestamp) or now()
        first, restamped = watch.awaiting_first, time != watch.time
        watch.time = time
        if first:
            watch.awaiting_first = False
            self.missing.pop(watch, None)
        for tap in watch.taps:
            try:
                value, tap.problem = _value(tap, code, data.Value), None
            except _Unusable as reason:
                value, tap.problem = None, str(reason)
            # Polling, and a change elsewhere in an array, repeat a value. A reading must count once.
            if first or value != tap.value or (tap.repeats and restamped):
                tap.value = value
                (self._first if first else self._later).append((time, tap.number, value))

    def refused(self, watch: Watch, status: ua.StatusCode) -> None:
        remedy = "Check the address with `koopline-edge browse`, and that this login may read it."
        self.lose(watch, f"The server answers {status.name}. {remedy}")

    def lose(self, watch: Watch, problem: str) -> None:
        watch.node = None
        self.missing[watch] = None
        for tap in watch.taps:
            tap.value, tap.problem = None, problem

    def take_overflowed(self) -> list[Watch]:
        overflowed, self._overflowed = list(self._overflowed), {}
        return overflowed

    def drain(self) -> list[Samples]:
        """Each node's first value, which only says how things stand, then the changes by source time."""
        for rows, initial in ((self._first, True), (self._later, False)):
            for time, tag, value in sorted(rows, key=itemgetter(0)):
                self._collector.sample(tag, time, value, initial=initial)
            rows.clear()
        return [event for event in self._collector.take() if isinstance(event, Samples)]

    def discard(self) -> None:
        for gathered in (self.missing, self._overflowed, self._first, self._later):
            gathered.clear()


def _micros(stamp: datetime | None) -> int | None:
    return round(stamp.timestamp() * SECOND) if stamp and _EARLIEST < stamp < _LATEST else None


def _value(tap: Tap, code: int, variant: ua.Variant | None) -> str | float:
    if code & _NOT_GOOD:
        raise _Unusable(f"Its quality is {ua.StatusCode(code & _CODE).name}. Check the sensor or the PLC.")
    if variant is None or variant.Value is None:
        raise _Unusable("It has no value. Check that the PLC writes it.")
    raw, settings = variant.Value, tap.settings
    if settings.index is not None:
        if not isinstance(raw, list | bytes) or settings.index >= len(raw):
            raise _Unusable(f"It has no element {settings.index}. Check `index:`, which counts from 0.")
        raw = raw[settings.index]
    if isinstance(raw, list):
        raise _Unusable("It is an array. Choose an element of a flat array with `index:`.")
    if variant.VariantType is ua.VariantType.Float:
        raw = as_written(raw)
    elif isinstance(raw, ua.LocalizedText):
        raw = raw.Text
    value = to_label(raw) if tap.is_text else settings.scaled(to_amount(raw))
    if value is None or value in (BAD, -BAD):
        expected = "an id or a category" if tap.is_text else "a finite number"
        raise _Unusable(f"Its value, of type {variant.VariantType.name}, is not {expected}. Check the node.")
    return value
