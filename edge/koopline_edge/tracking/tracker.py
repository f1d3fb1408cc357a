"""The one entry to tracking, for history and live data alike."""

from collections import Counter
from collections.abc import Sequence

from koopline_edge.arrays import Plain
from koopline_edge.batches import Tracked
from koopline_edge.config.line import Line
from koopline_edge.errors import UserError
from koopline_edge.events import Command, Labels, PartValues, Restart, Samples, SourceState, Tick
from koopline_edge.tracking.deadlines import FOR_EVER
from koopline_edge.tracking.latest import Latest
from koopline_edge.tracking.ledger import Ledger
from koopline_edge.tracking.named import NamedParts
from koopline_edge.tracking.output import Output


class Tracker:
    ACTIONS = frozenset({"scrap", "resync"})

    def __init__(self, line: Line) -> None:
        self._output = Output(line)
        self._ledger = Ledger(line, self._output)
        self._named = NamedParts(line, self._ledger, self._output)
        self._latest = Latest(line)
        self._labels: Labels = {}
        self._clock = 0

    def process(self, events: Sequence[PartValues | Samples | Tick | Restart | SourceState]) -> Tracked:
        for event in events:
            if isinstance(event, PartValues):
                if len(event.part):
                    self._labels.update(event.labels)
                    self._named.take(event, self._catch_up, None)
                    self._clock = int(event.arrival[-1])
            elif isinstance(event, Restart):
                self._ledger.deadlines.postpone(self._clock, event.arrival)
                self._clock = event.arrival
            elif isinstance(event, Tick):
                self._clock = event.arrival
                self._catch_up(event.arrival)
        return self._take()

    def command(self, command: Command) -> Tracked:
        raise UserError(f"{command.action} cannot be done.")

    def finish(self) -> Tracked:
        self._ledger.finish(self._clock)
        return self._take()

    def status(self) -> Plain:
        return {"given_up": dict(self._output.lost), "counts": dict(self._output.counts)}

    def snapshot(self) -> Plain:
        return {
            "clock": self._clock,
            "next_order": self._output.next_order,
            "counts": dict(self._output.counts),
            "given_up": dict(self._output.lost),
            "labels": list(self._labels.items()),
            "parts": self._ledger.snapshot(),
        }

    def restore(self, state: Plain) -> None:
        self._clock, self._output.next_order = state["clock"], state["next_order"]
        self._output.counts, self._output.lost = Counter(state["counts"]), Counter(state["given_up"])
        self._labels = dict(state["labels"])
        self._ledger.restore(state["parts"])

    def _catch_up(self, arrival: int) -> int:
        if arrival > self._ledger.deadlines.next:
            self._ledger.expire(arrival)
        return FOR_EVER

    def _take(self) -> Tracked:
        ledger = self._ledger
        return self._output.take(self._labels, self._clock, ledger.oldest_in_flight, ledger.register.oldest)
