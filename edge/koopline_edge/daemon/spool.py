"""The inputs that wait for the engine. They wait in the store, so overload costs disk rather than memory."""

import logging

import numpy as np
from msgspec import Struct

from koopline_edge.daemon.intake import BATCH_ROWS
from koopline_edge.events import Event, Labels, PartValues, Samples
from koopline_edge.store.journal import decode_events, encode_events
from koopline_edge.store.store import Store

logger = logging.getLogger(__name__)


class Batch(Struct):
    # Where in the inputs it starts, and when its oldest event came.
    position: int
    arrival: int
    rows: int
    events: list[Event]


class Spool:
    def __init__(self, store: Store) -> None:
        self._store = store
        # The batch that the engine will ask for next, which saves decoding it when nothing is queued.
        self._ready: list[Event] | None = None
        # The last shed value of each tag. A tag that stays unchanged would otherwise be wrong for good.
        self._shed_values: dict[int, tuple[int, float, str | None]] = {}

    def put(self, events: list[Event], arrival: int) -> None:
        inputs = self._store.inputs
        if self._store.spool_is_full:
            events = [event for event in events if not self._shed(event)]
        elif self._shed_values:
            events = [self._values_after_shedding(arrival), *events]
        if events:
            if inputs.waiting_bytes == 0:
                self._ready = events
            inputs.append(encode_events(events), arrival, sum(map(_rows, events)))

    @property
    def has_work(self) -> bool:
        inputs = self._store.inputs
        return inputs.waiting_bytes > 0 and inputs.unreadable_since is None

    def take(self) -> Batch | None:
        """Joins small entries, since a backlog taken as it came would drain no faster than it grows."""
        inputs = self._store.inputs
        batch = Batch(inputs.cursor, 0, 0, [])
        ready, self._ready = self._ready, None
        while batch.rows + len(batch.events) < BATCH_ROWS and (
            entry := self._store.read(inputs, inputs.cursor)
        ):
            if entry.body:
                batch.events += ready or decode_events(entry.body)
            batch.arrival = batch.arrival or entry.time
            batch.rows += entry.count
            inputs.cursor, ready = entry.end, None
        return batch if batch.events else None

    def _shed(self, event: Event) -> bool:
        if not isinstance(event, PartValues | Samples):
            return False
        self._store.inputs.lost += _rows(event)
        logger.error("The spool is full, so inputs are shed. Slow the sources, or raise storage.max_size.")
        if isinstance(event, Samples):
            for tag, time, value in zip(
                event.tag.tolist(), event.time.tolist(), event.value.tolist(), strict=True
            ):
                self._shed_values[tag] = time, value, event.labels.get(value)
        return True

    def _values_after_shedding(self, arrival: int) -> Samples:
        shed, self._shed_values = self._shed_values, {}
        times, values, _ = zip(*shed.values(), strict=True)
        labels: Labels = {value: text for _, value, text in shed.values() if text is not None}
        tags = np.array(list(shed))
        return Samples(
            np.full(len(tags), arrival), np.array(times), tags, np.array(values), labels, initial=True
        )


def _rows(event: Event) -> int:
    return len(event.time) if isinstance(event, PartValues | Samples) else 0
