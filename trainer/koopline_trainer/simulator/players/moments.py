"""What a player sends, and when."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import groupby
from math import isnan
from operator import itemgetter

from koopline_edge.config.line import Line
from koopline_edge.events import BAD, Labels, PartValues, Samples
from koopline_edge.times import SECOND

# None is a value of bad quality.
Value = float | str | None


@dataclass(frozen=True)
class Moment:
    """Values that were taken at one `time` and are sent together when `due`, both by the line's clock."""

    due: int
    time: int
    values: dict[str, Value]
    # Set when the values name their part. Otherwise they are tags.
    stage: int = 0
    part: str | None = None


def moments_of(line: Line, events: Iterable[PartValues | Samples]) -> Iterator[Moment]:
    for event in events:
        yield from _tag_moments(line, event) if isinstance(event, Samples) else _part_moments(line, event)


async def play(moments: Iterable[Moment], send: Callable[[Moment], Awaitable[None]], speed: float) -> int:
    """Sends each moment when it is due, `speed` times as fast as it happened, and returns how many there were."""
    started, first, count = time.monotonic(), None, 0
    for moment in moments:
        first = moment.due if first is None else first
        await asyncio.sleep(started + (moment.due - first) / SECOND / speed - time.monotonic())
        await send(moment)
        count += 1
    return count


def _tag_moments(line: Line, samples: Samples) -> Iterator[Moment]:
    names = list(line.tags)
    columns = (samples.arrival, samples.time, samples.tag, samples.value)
    for (due, taken), rows in groupby(
        zip(*(column.tolist() for column in columns), strict=True), itemgetter(0, 1)
    ):
        values: dict[str, Value] = {}
        for _, _, tag, value in rows:
            # Historians do log a tag twice under one time stamp.
            if names[tag] in values:
                yield Moment(due, taken, values)
                values = {}
            values[names[tag]] = _value(value, samples.labels if names[tag] in line.text_tags else {})
        yield Moment(due, taken, values)


def _part_moments(line: Line, parts: PartValues) -> Iterator[Moment]:
    rows = {stage: iter(block.tolist()) for stage, block in parts.values.items()}
    names = [[*stage.signals, *stage.quality] for stage in line.stages]
    for due, taken, stage, part in zip(
        parts.arrival.tolist(), parts.time.tolist(), parts.stage.tolist(), parts.part, strict=True
    ):
        values = {
            name: _value(value, parts.labels if name in line.text_tags else {})
            for name, value in zip(names[stage], next(rows[stage]), strict=True)
            if not isnan(value)
        }
        yield Moment(due, taken, values, stage, part)


def _value(value: float, labels: Labels) -> Value:
    return None if value == BAD or isnan(value) else labels.get(value, value)
