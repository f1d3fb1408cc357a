"""Turns values from outside into events. Nothing reaches the engine without passing these checks."""

from array import array
from datetime import datetime, timedelta, timezone
from itertools import repeat
from math import nan
from typing import Any
from zoneinfo import ZoneInfo

import msgspec
import numpy as np
from pydantic_core import from_json

from koopline_edge.arrays import Floats
from koopline_edge.config.line import Line
from koopline_edge.events import (
    BAD,
    MAX_AMOUNT,
    MAX_LABEL_LENGTH,
    Event,
    Labels,
    PartValues,
    Samples,
    label_code,
    label_text,
)
from koopline_edge.times import SECOND, now

MAX_MESSAGE_BYTES = 1_000_000

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_MICROSECOND = timedelta(microseconds=1)
YEAR_2200 = 7_258_118_400 * SECOND
_SWITCHES = {"true": 1.0, "false": 0.0}
# Marks a value that was not sent until a row is finished, so that a NaN that was sent can become BAD.
_ABSENT = -1.2345e300


class Malformed(Exception):
    """A message that cannot be used. The text says why, and is the same for all messages of that fault."""


def parse_json(payload: bytes) -> Any:
    """NaN and Infinity are read, as gateways do send them. Nesting deeper than 200 levels is refused."""
    if len(payload) > MAX_MESSAGE_BYTES:
        raise Malformed(f"it is over {MAX_MESSAGE_BYTES:,} bytes")
    try:
        return from_json(payload.removeprefix(b"\xef\xbb\xbf"), allow_inf_nan=True, cache_strings="keys")
    except ValueError:
        raise Malformed("it is not JSON, or nests too deeply") from None


def to_amount(raw: object) -> float:
    """A number, a switch or a number in text, as a float. Anything else is BAD."""
    try:
        amount = float(raw)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        return _SWITCHES.get(raw.strip().lower(), BAD) if isinstance(raw, str) else BAD
    return amount if -MAX_AMOUNT <= amount <= MAX_AMOUNT else BAD


def as_written(single: float) -> float:
    """A PLC's REAL of -999.9 would otherwise be -999.9000244, and match no `missing:` list or category."""
    return float(str(np.float32(single)))


def to_label(raw: object) -> str | None:
    """An id or a category as text, or None if it is empty, too long or of another type."""
    if not isinstance(raw, str | int | float) or (isinstance(raw, float) and not np.isfinite(raw)):
        return None
    text = label_text(raw)
    return text if 0 < len(text) <= MAX_LABEL_LENGTH else None


def to_time(raw: object, zone: ZoneInfo) -> int:
    """RFC 3339, in `zone` if it has no offset, or seconds, milli-, micro- or nanoseconds since 1970."""
    if isinstance(raw, int | float) and not isinstance(raw, bool) and 0 <= raw < YEAR_2200 * 1000:
        # The four units' ranges do not overlap between 1973 and 2200.
        moment = round(raw * (SECOND if raw < 1e11 else 1000 if raw < 1e14 else 1 if raw < 1e17 else 0.001))
    else:
        try:
            stamp = msgspec.convert(raw, datetime)
        except msgspec.ValidationError:
            raise Malformed("its time is not like 2027-01-02T10:00:00.250Z") from None
        if stamp.tzinfo is None:
            # An hour repeats when summer time ends, and a live value belongs to the pass nearer to now.
            passes = [(stamp.replace(tzinfo=zone, fold=fold) - _EPOCH) // _MICROSECOND for fold in (0, 1)]
            moment = min(passes, key=lambda candidate: abs(candidate - now()))
        else:
            moment = (stamp - _EPOCH) // _MICROSECOND
    if not 0 <= moment < YEAR_2200:
        raise Malformed("its time is not between 1970 and 2200")
    return moment


class Collector:
    """Gathers rows as they arrive, and hands them over as column arrays in the same order.

    Events leave with no arrival time: the daemon stamps them.
    """

    def __init__(self, line: Line) -> None:
        self.zone = ZoneInfo(line.timezone)
        self.rows = 0
        self._columns = [[*stage.signals, *stage.quality] for stage in line.stages]
        self._text_names = line.text_tags
        self._has_text = [not line.text_tags.isdisjoint(columns) for columns in self._columns]
        self._text_tags = {line.tags[name] for name in line.text_tags}
        self._last_receipt = 0
        self._initial = False
        self._events: list[Event] = []
        self._start_run()

    def receipt_time(self) -> int:
        """The time for a message that gives none. No two get the same, so they keep their order."""
        moment = now()
        set_back = moment < self._last_receipt - SECOND
        self._last_receipt = moment if set_back else max(moment, self._last_receipt + 1)
        return self._last_receipt

    def sample(self, tag: int, time: int, raw: object, *, initial: bool = False) -> None:
        """One tag's value. None stands for a value of bad quality."""
        if self._parts or initial != self._initial:
            self._end_run()
            self._initial = initial
        self._times.append(time)
        self._tags.append(tag)
        self._values.append(self._code(raw) if tag in self._text_tags else to_amount(raw))
        self.rows += 1

    def part_values(self, stage: int, part: str, time: int, values: dict[str, Any]) -> None:
        """Values of one part at one stage, by name. Names that the stage does not have are passed over."""
        if self._tags:
            self._end_run()
        names = self._columns[stage]
        row = list(map(values.get, names, repeat(_ABSENT)))
        block = self._blocks.setdefault(stage, array("d"))
        if self._has_text[stage]:
            for column, name in enumerate(names):
                if name in self._text_names and name in values:
                    row[column] = self._code(row[column])
                elif name in values:
                    row[column] = to_amount(row[column])
            block.fromlist(row)
        else:
            try:
                block.fromlist(row)
            except (TypeError, OverflowError):
                block.fromlist([raw if raw is _ABSENT else to_amount(raw) for raw in row])
        self._times.append(time)
        self._stages.append(stage)
        self._parts.append(part)
        self.rows += 1

    def add(self, event: Event) -> None:
        self._end_run()
        self._events.append(event)
        self.rows += len(event.time) if isinstance(event, Samples | PartValues) else 1

    def take(self) -> list[Event]:
        self._end_run()
        events, self._events, self.rows = self._events, [], 0
        return events

    def _code(self, raw: object) -> float:
        text = to_label(raw)
        if text is None:
            return BAD
        code = label_code(text)
        self._labels[code] = text
        return code

    def _start_run(self) -> None:
        self._times: list[int] = []
        self._labels: Labels = {}
        self._tags: list[int] = []
        self._values: list[float] = []
        self._initial = False
        self._stages: list[int] = []
        self._parts: list[str] = []
        self._blocks: dict[int, array[float]] = {}

    def _end_run(self) -> None:
        if not self._times:
            return
        time = np.array(self._times, np.int64)
        if self._parts:
            blocks = {stage: self._finish_block(stage) for stage in self._blocks}
            self._events.append(
                PartValues(time, time, np.array(self._stages), self._parts, blocks, self._labels)
            )
        else:
            tags, values = np.array(self._tags), np.array(self._values)
            self._events.append(Samples(time, time, tags, values, self._labels, self._initial))
        self._start_run()

    def _finish_block(self, stage: int) -> Floats:
        shape = self._stages.count(stage), len(self._columns[stage])
        block = np.array(self._blocks[stage]).reshape(shape)
        absent = block == _ABSENT
        if not self._has_text[stage]:
            block[~(np.abs(block) <= MAX_AMOUNT)] = BAD
        block[absent] = nan
        return block
