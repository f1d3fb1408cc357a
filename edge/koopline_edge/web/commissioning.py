"""What a technician needs while connecting a line: each tag's last value, and why parts are waiting."""

from collections.abc import Sequence
from itertools import islice

import numpy as np

from koopline_edge.arrays import Floats, Ints, Plain, Times
from koopline_edge.config.line import Line
from koopline_edge.config.sources import OpcUaSource
from koopline_edge.events import Event, Labels, PartValues, Samples, SourceState
from koopline_edge.times import SECOND, format_times
from koopline_edge.tracking.ledger import Ledger
from koopline_edge.tracking.missing import mark_missing, missing_table

WAITING_SHOWN = 10
_NAMES_SHOWN = 5
_MOST_EVENTS_HELD = 64
_MOST_ROWS_HELD = 2000


class TagBoard:
    """Holds events as they come, and looks into them only when asked or when there are many."""

    def __init__(self, line: Line, sources: Sequence[object]) -> None:
        self._line = line
        direct = {name for source in sources if isinstance(source, OpcUaSource) for name in source.tags}
        self._needs_broker = np.array([name not in direct for name in line.tags], bool)
        self._stage_tags = [
            np.array([line.tags[name] for name in (*stage.signals, *stage.quality)], int)
            for stage in line.stages
        ]
        count = len(line.tags)
        self._values = np.full(count, np.nan)
        self._times, self._arrivals = np.zeros((2, count), np.int64)
        self._down = np.zeros(count, bool)
        self._is_text = np.array([name in line.text_tags for name in line.tags], bool)
        self._labels: Labels = {}
        self._held: list[PartValues | Samples] = []
        self._rows_held = 0

    def listen(self, events: list[Event]) -> None:
        for event in events:
            if isinstance(event, PartValues | Samples):
                self._held.append(event)
                self._rows_held += len(event.time)
            elif isinstance(event, SourceState):
                self._down[event.tags] = not event.up
        if len(self._held) > _MOST_EVENTS_HELD or self._rows_held > _MOST_ROWS_HELD:
            self._absorb()

    def rows(self, clock: int, *, has_broker: bool = True) -> list[Plain]:
        self._absorb()
        line = self._line
        usable = np.isfinite(mark_missing(self._values, missing_table(line, line.tags)))
        seen, down = self._arrivals > 0, self._down | (self._needs_broker & (not has_broker))
        qualities = np.select([down, ~seen, ~usable], ["source down", "never seen", "bad"], "good").tolist()
        values, times = self._values.tolist(), format_times(self._times)
        ages = ((clock - self._arrivals) / SECOND).round(1).tolist()
        return [
            {
                "tag": name,
                "value": self._labels.get(values[tag]) if self._is_text[tag] else values[tag],
                "time": times[tag] if seen[tag] else None,
                "age": ages[tag] if seen[tag] else None,
                "quality": qualities[tag],
            }
            for name, tag in line.tags.items()
        ]

    def _absorb(self) -> None:
        held, self._held, self._rows_held = self._held, [], 0
        for event in held:
            self._labels.update(event.labels)
        if samples := [event for event in held if isinstance(event, Samples)]:
            tags, values, times, arrivals = (
                np.concatenate([getattr(event, name) for event in samples])
                for name in ("tag", "value", "time", "arrival")
            )
            self._take(tags, values, times, arrivals)
        if messages := [event for event in held if isinstance(event, PartValues)]:
            self._take_messages(messages)
        shown = self._values[self._is_text].tolist()
        self._labels = {code: self._labels[code] for code in shown if code in self._labels}

    def _take_messages(self, events: list[PartValues]) -> None:
        stages, times, arrivals = (
            np.concatenate([getattr(event, name) for event in events])
            for name in ("stage", "time", "arrival")
        )
        for stage in np.unique(stages).tolist():
            values = np.concatenate([event.values[stage] for event in events if stage in event.values])
            last = len(values) - 1 - np.isnan(values[::-1]).argmin(axis=0)
            rows = np.flatnonzero(stages == stage)[last]
            self._take(
                self._stage_tags[stage], values[last, np.arange(len(last))], times[rows], arrivals[rows]
            )

    def _take(self, tags: Ints, values: Floats, times: Times, arrivals: Times) -> None:
        """Where a tag is repeated, numpy leaves its last value."""
        news = ~np.isnan(values) & (arrivals >= self._arrivals[tags])
        tags = tags[news]
        self._values[tags], self._times[tags], self._arrivals[tags] = (
            values[news],
            times[news],
            arrivals[news],
        )


def waiting_parts(line: Line, ledger: Ledger, clock: int) -> list[Plain]:
    """At each stage, the parts that have waited longest to leave it."""
    register = ledger.register
    return [
        {
            "part": register.ids[serial - register.first],
            "stage": line.stages[stage].name,
            "age": round((clock - since) / SECOND, 1),
            "reason": _why_waiting(line, ledger, serial, stage),
        }
        for stage, waiting in enumerate(ledger.deadlines.waiting)
        for serial, since in islice(waiting.items(), WAITING_SHOWN)
    ]


def _why_waiting(line: Line, ledger: Ledger, serial: int, number: int) -> str:
    stage, visits = line.stages[number], ledger.visits.get(serial, {})
    if visit := visits.get(number):
        absent = [name for name, value in zip(stage.signals, visit.signals, strict=True) if np.isnan(value)]
        return f"No value yet for {_listed(absent)}."
    if visits:
        return f"It was seen at {line.stages[min(visits)].name}, but nothing has come from {stage.name}."
    overtaken = " Later parts have passed it." if serial < ledger.deadlines.furthest[number] else ""
    if stage.track is None:
        return f"None of its signals has come from {stage.name} yet.{overtaken}"
    if stage.track.triggers:
        tags = [
            tag for machine in stage.track.triggers if (tag := machine.done or machine.fifo or machine.id)
        ]
        return f"Its exit has not shown in {_listed(tags)} yet.{overtaken}"
    return f"Its travel through {stage.name} is not over yet.{overtaken}"


def _listed(names: list[str]) -> str:
    more = len(names) - _NAMES_SHOWN
    return ", ".join(names[:_NAMES_SHOWN]) + (f" and {more} more" if more > 0 else "")
