"""Turns the metrics of one edge node or device into samples: aliases, templates, types, quality and scaling."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from difflib import get_close_matches

from koopline_edge.config.line import Line
from koopline_edge.config.sources import SparkplugSource, SparkplugTag
from koopline_edge.connectors.collector import (
    YEAR_2200,
    Collector,
    Malformed,
    as_written,
    to_amount,
    to_label,
)
from koopline_edge.connectors.sparkplug import payloads
from koopline_edge.connectors.sparkplug.payloads import Message
from koopline_edge.events import BAD

# These types travel as unsigned numbers, in two's complement.
_SIGN_BITS = {
    payloads.INT8: 1 << 7,
    payloads.INT16: 1 << 15,
    payloads.INT32: 1 << 31,
    payloads.INT64: 1 << 63,
}
# The specification has only 192, but gateways pass on OPC Classic's other good qualities.
_GOOD = range(192, 220)
_LONGEST_FOLDER = 1000
_NO_VALUE = "The birth gave no current value for it."
_LAST_MILLISECOND = YEAR_2200 // 1000


@dataclass(slots=True)
class Tap:
    """One of the line's tags, as taken from a metric."""

    name: str
    number: int
    settings: SparkplugTag
    is_text: bool
    # Whether a value is news although it equals the last.
    repeats: bool
    in_birth: bool = False
    # The latest value, None if it was unusable, and why.
    value: str | float | None = None
    problem: str | None = None
    time: int = 0


@dataclass(slots=True)
class _Declared:
    """What a birth said of a metric. A template has the taps of all its members, which its bad quality spoils."""

    taps: list[Tap] = field(default_factory=list)
    sign_bit: int = 0
    members: "_Table | None" = None


# By name and by alias.
_Table = dict[bytes | int, _Declared]
_UNREAD, _AMBIGUOUS = _Declared(), _Declared()


class _Unusable(Exception):
    pass


class Metrics:
    def __init__(
        self, source: SparkplugSource, line: Line, collector: Collector, counts: Counter[str]
    ) -> None:
        self.taps = [
            Tap(
                name, line.tags[name], tag, name in line.text_tags, source.repeats or name not in line.quality
            )
            for name, tag in source.tags.items()
        ]
        # The names in the last birth.
        self._names: list[bytes] = []
        self._wanted: dict[bytes, list[Tap]] = {}
        for tap in self.taps:
            self._wanted.setdefault((tap.settings.metric or tap.name).encode(), []).append(tap)
        self._collector, self._counts = collector, counts
        self._table: _Table = {}
        self._initial = self._changes_only = False

    def declare(self, birth: Message) -> None:
        self._names = []
        for tap in self.taps:
            tap.in_birth = False
        self._table = self._table_of(birth.metrics, b"")

    def take_birth(self, birth: Message, *, unbroken: bool) -> None:
        """A birth says how things stand. If no message was missed before it, a value that differs is a change."""
        for tap in self.taps:
            if not tap.in_birth:
                tap.value, tap.problem = None, "The birth has no such metric. Check its name."
            elif not unbroken:
                tap.value, tap.problem = None, _NO_VALUE
        self._initial, self._changes_only = not unbroken, unbroken
        sent = self._time_of(birth)
        self._take(birth.metrics, self._table, sent)
        for tap in self.taps:
            if tap.problem == _NO_VALUE:
                self._sample(tap, None, _NO_VALUE, sent)

    def take_data(self, data: Message) -> bool:
        """Returns whether the birth declared all of these metrics."""
        self._initial = self._changes_only = False
        return self._take(data.metrics, self._table, self._time_of(data))

    def nearest_name(self, tap: Tap) -> str | None:
        names = [name.decode(errors="replace") for name in self._names]
        wanted = tap.settings.metric or tap.name
        in_folders = [name for name in names if name.endswith(f"/{wanted}")]
        return next(iter(in_folders or get_close_matches(wanted, names, n=1)), None)

    def _table_of(self, metrics: Iterable[Message], folder: bytes) -> _Table:
        table: _Table = {}
        for metric in metrics:
            if metric.template_value.is_definition:
                table.setdefault(metric.name, _UNREAD)
                continue
            declared = self._declared(metric, folder + metric.name)
            if metric.HasField("alias"):
                # A birth may list one metric twice, with a historical value and a current one.
                shared = metric.name not in table and table.get(metric.alias, declared) is not declared
                table[metric.alias] = _AMBIGUOUS if shared else declared
            table[metric.name] = declared
        return table

    def _declared(self, metric: Message, name: bytes) -> _Declared:
        if len(self._names) >= payloads.MAX_METRICS:
            raise Malformed(f"it has over {payloads.MAX_METRICS:,} metrics")
        self._names.append(name)
        if taps := self._wanted.get(name):
            for tap in taps:
                tap.in_birth = True
            return _Declared(taps, _SIGN_BITS.get(metric.datatype, 0))
        if metric.HasField("template_value") and len(name) < _LONGEST_FOLDER:
            members = self._table_of(metric.template_value.metrics, name + b"/")
            within = {tap.name: tap for member in members.values() for tap in member.taps}
            return _Declared(list(within.values()), members=members) if within else _UNREAD
        return _UNREAD

    def _take(self, metrics: Iterable[Message], table: _Table, sent: int) -> bool:
        all_declared = True
        for metric in metrics:
            declared = table.get(metric.name or metric.alias)
            if declared is _UNREAD:
                continue
            if metric.is_historical:
                self._counts["historical"] += 1
            elif declared is None:
                all_declared = False
            elif declared is _AMBIGUOUS:
                raise Malformed("it uses an alias that the birth gave to two metrics")
            elif declared.members is None or _flaw(metric):
                self._take_value(metric, declared, sent)
            elif not metric.template_value.is_definition:
                members = metric.template_value.metrics
                all_declared &= self._take(members, declared.members, _time(metric, sent))
        return all_declared

    def _take_value(self, metric: Message, declared: _Declared, sent: int) -> None:
        flaw, kind, time = _flaw(metric), metric.WhichOneof("value"), _time(metric, sent)
        # Only its properties have changed.
        if not (flaw or kind):
            return
        for tap in declared.taps:
            try:
                value = None if flaw else _value(tap, kind, getattr(metric, kind), declared.sign_bit)
            except _Unusable as reason:
                self._sample(tap, None, str(reason), time)
            else:
                # A quality that turns bad often keeps the last good value's time.
                self._sample(tap, value, flaw, max(time, sent) if flaw and time <= tap.time else time)

    def _sample(self, tap: Tap, value: str | float | None, problem: str | None, time: int) -> None:
        if self._initial or value != tap.value or (tap.repeats and not self._changes_only):
            self._collector.sample(tap.number, time, value, initial=self._initial)
        tap.value, tap.problem, tap.time = value, problem, time

    def _time_of(self, payload: Message) -> int:
        return _time(payload, 0) or self._collector.receipt_time()


def _time(message: Message, otherwise: int) -> int:
    stamp: int = message.timestamp
    return stamp * 1000 if 0 < stamp < _LAST_MILLISECOND else otherwise


def _flaw(metric: Message) -> str | None:
    if metric.HasField("properties"):
        for key, given in zip(metric.properties.keys, metric.properties.values, strict=False):
            if (
                key == payloads.QUALITY_PROPERTY
                and (code := given.int_value or given.long_value) not in _GOOD
            ):
                return f"Its quality is {code}, not 192. Check the sensor or the PLC."
    return "It is null. Check that the PLC writes it." if metric.is_null else None


def _value(tap: Tap, kind: str, raw: Message, sign_bit: int) -> str | float:
    if kind == "float_value":
        raw = as_written(raw)
    elif kind == "string_value":
        raw = raw.decode(errors="replace")
    elif kind in ("int_value", "long_value") and sign_bit:
        raw = (raw & (sign_bit - 1)) - (raw & sign_bit)
    elif kind in ("bytes_value", "dataset_value", "template_value"):
        raise _Unusable("It is an array, a data set or a template. Name a single value, such as Motor/Speed.")
    value = to_label(raw) if tap.is_text else tap.settings.scaled(to_amount(raw))
    if value is None or value in (BAD, -BAD):
        expected = "an id or a category" if tap.is_text else "a finite number"
        raise _Unusable(f"Its value is not {expected}. Check the metric.")
    return value
