"""The one entry to tracking, for history and live data alike."""

from collections.abc import Sequence
from itertools import zip_longest

import numpy as np

from koopline_edge.arrays import Floats, Ints, Plain
from koopline_edge.batches import Tracked
from koopline_edge.config.line import Line
from koopline_edge.events import BAD, Command, Labels, PartValues, Restart, Samples, SourceState, Tick
from koopline_edge.tracking.commands import plan_resync, plan_scrap
from koopline_edge.tracking.deadlines import FOR_EVER
from koopline_edge.tracking.latest import Latest, context_tags
from koopline_edge.tracking.ledger import Ledger
from koopline_edge.tracking.missing import mark_missing, missing_table
from koopline_edge.tracking.named import NamedParts
from koopline_edge.tracking.output import Output
from koopline_edge.tracking.register import NEVER
from koopline_edge.tracking.stream import NO_STAMP, Stream
from koopline_edge.tracking.tags import TagTracking

_SPARE_LABELS = 5000


class Tracker:
    ACTIONS = frozenset({"scrap", "resync"})

    def __init__(self, line: Line) -> None:
        self._line = line
        self._missing = missing_table(line, line.tags)
        self._is_reading = np.array([name in line.quality for name in line.tags], bool)
        # Setpoints and the enable tag say nothing of where parts are, so a line of messages needs no more for them.
        self._starts_tags = np.ones(len(line.tags) + 1, bool)
        if not any(stage.track for stage in line.stages):
            self._starts_tags[
                [tag for stage in range(len(line.stages)) for tag in context_tags(line, stage)]
            ] = False
            self._starts_tags[: len(line.signals)] = True
        self._begin()

    def process(self, events: Sequence[PartValues | Samples | Tick | Restart | SourceState]) -> Tracked:
        for event, following in zip_longest(events, events[1:]):
            if isinstance(event, PartValues):
                self._take_messages(event)
            elif isinstance(event, Samples):
                self._take_samples(event)
            elif isinstance(event, Restart):
                # It touches every part in flight, and the last of a run does the work of all.
                if not isinstance(following, Restart):
                    self._restart(event.arrival)
            else:
                self._catch_up(event.arrival)
                self._clock = event.arrival
                if isinstance(event, SourceState):
                    self._take_source_state(event)
                elif self._tags:
                    self._tags.tick(event.arrival)
        if self._tags:
            self._tags.catch_up(self._clock)
        return self._take()

    def command(self, command: Command) -> Tracked:
        if command.action == "scrap":
            carry_out = plan_scrap(command, self._ledger)
        else:
            carry_out = plan_resync(command, self._line, self._ledger, self._tags)
        self._catch_up(command.arrival)
        self._clock = command.arrival
        carry_out()
        return self._take()

    def finish(self) -> Tracked:
        """Settles every part in flight at the end of a history."""
        self._catch_up(self._clock)
        if self._tags:
            self._tags.finish(self._clock)
        self._ledger.finish(self._clock)
        return self._take()

    @property
    def ledger(self) -> Ledger:
        """The parts in flight, for looking at."""
        return self._ledger

    def setpoints(self) -> Floats:
        """For each of the line's signals, what its setpoint tag last said, or NaN."""
        return np.concatenate([self._latest.context(stage)[:-1] for stage in range(len(self._line.stages))])

    def status(self) -> Plain:
        ledger = self._ledger
        waiting = {
            stage.name: len(parts)
            for stage, parts in zip(self._line.stages, ledger.deadlines.waiting, strict=True)
        }
        return {
            "parts": ledger.register.count,
            "in_flight": sum(waiting.values()),
            "waiting": waiting,
            "running": self._tags.running if self._tags else True,
            "given_up": dict(self._output.lost),
            "counts": dict(self._output.counts),
            "readings_awaiting_a_part": len(ledger.gauges.unknown),
        }

    def snapshot(self) -> Plain:
        return {
            "clock": self._clock,
            "output": self._output.snapshot(),
            "labels": list(self._labels.items()),
            "parts": self._ledger.snapshot(),
            "messages": self._named.snapshot(),
            "latest": self._latest.snapshot(),
            "tags": self._tags.snapshot() if self._tags else None,
        }

    def restore(self, state: Plain) -> None:
        self._begin()
        self._clock = state["clock"]
        self._output.restore(state["output"])
        self._labels.update(state["labels"])
        self._ledger.restore(state["parts"])
        self._named.restore(state["messages"])
        self._latest.restore(state["latest"])
        if state["tags"]:
            self._start_tags().restore(state["tags"])

    def _begin(self) -> None:
        self._clock = 0
        self._labels: Labels = {}
        self._most_labels = _SPARE_LABELS
        self._output = Output(self._line)
        self._ledger = Ledger(self._line, self._output)
        self._latest = Latest(self._line)
        self._named = NamedParts(self._line, self._ledger, self._output, self._latest)
        # A line whose messages all name their part never needs this.
        self._tags: TagTracking | None = None

    def _start_tags(self) -> TagTracking:
        self._tags = TagTracking(self._line, self._ledger, self._output, self._labels, self._named.seen_at)
        return self._tags

    def _take_messages(self, event: PartValues) -> None:
        if not event.part:
            return
        self._labels.update(event.labels)
        messages = self._named.read(event)
        if self._tags:
            messages = self._tags.hear_messages(messages)
        self._named.take(messages, self._catch_up)
        self._clock = int(event.arrival[-1])

    def _take_samples(self, event: Samples) -> None:
        if not len(event.tag):
            return
        self._labels.update(event.labels)
        self._clock = int(event.arrival[-1])
        values = mark_missing(event.value, self._missing[:, event.tag])
        sampled = np.full(len(values), NEVER) if event.initial else event.time
        stream = Stream(event.arrival, event.time, sampled, event.tag, values)
        # A reading is news or nothing, and a NaN was never sent.
        unusable = self._is_reading[event.tag] & (event.initial or np.isinf(values)) | np.isnan(values)
        if unusable.any():
            stream = stream[~unusable]
        if not self._tags:
            starting = self._starts_tags[stream.tag]
            first = int(starting.argmax()) if starting.any() else len(stream)
            self._latest.update(stream.tag[:first], stream.value[:first], event.initial)
            stream = stream[first:]
            if len(stream):
                self._start_tags().take_over(self._latest.values)
        if self._tags and len(stream):
            self._latest.update(stream.tag, stream.value, event.initial)
            self._tags.sequencer.add(stream)

    def _take_source_state(self, event: SourceState) -> None:
        tags: Ints = np.array(event.tags, np.int64)
        tags = tags[~self._is_reading[tags]]
        if event.up:
            tags = self._latest.come_up(tags)
            self._assume(tags, self._latest.values[tags])
        else:
            self._latest.go_down(tags)
            self._assume(tags, np.full(len(tags), BAD))

    def _assume(self, tags: Ints, values: Floats) -> None:
        if self._tags and len(tags):
            arrival, time, sampled = (np.full(len(tags), moment) for moment in (self._clock, NO_STAMP, NEVER))
            self._tags.sequencer.add(Stream(arrival, time, sampled, tags, values))

    def _restart(self, arrival: int) -> None:
        # A history of rows may lack the enable tag, but a live line gets no advice until that has been heard.
        self._latest.in_use |= bool(self._line.enable)
        self._catch_up(self._clock)
        self._ledger.deadlines.postpone(self._clock, arrival)
        if self._tags:
            self._tags.sequencer.restart(arrival)
        self._clock = arrival

    def _catch_up(self, arrival: int) -> int:
        """Applies all that falls due before an arrival, and says until when the tags need nothing more."""
        if self._tags:
            self._tags.catch_up(arrival)
        if arrival > self._ledger.deadlines.next:
            self._ledger.expire(arrival)
        return self._tags.sequencer.due if self._tags else FOR_EVER

    def _take(self) -> Tracked:
        ledger = self._ledger
        tracked = self._output.take(
            self._labels, self._clock, ledger.oldest_in_flight, ledger.register.oldest
        )
        if len(self._labels) > self._most_labels:
            in_use = [self._latest.values, *ledger.vectors(), *(self._tags.values() if self._tags else ())]
            codes = np.array(list(self._labels))
            for code in codes[~np.isin(codes, np.concatenate(in_use))].tolist():
                del self._labels[code]
            self._most_labels = 2 * len(self._labels) + _SPARE_LABELS
        return tracked
