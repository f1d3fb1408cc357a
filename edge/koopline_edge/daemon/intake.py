"""Gathers what arrives from every side into batches of events, stamped with one clock that never goes back."""

import logging
import time
from collections import Counter

import numpy as np
from msgspec.structs import replace

from koopline_edge.config.line import Line
from koopline_edge.config.site import Site
from koopline_edge.config.sources import MqttSource
from koopline_edge.connectors.collector import Collector, Malformed
from koopline_edge.connectors.mqtt_tags import TagDecoder
from koopline_edge.connectors.stage_messages import StageDecoder
from koopline_edge.events import Event, PartValues, Samples
from koopline_edge.times import now

# Large enough to spread a batch's fixed cost, and small enough to keep the sockets attended.
BATCH_ROWS = 1000
_TOPIC_SHOWN = 200

logger = logging.getLogger(__name__)


class ArrivalClock:
    """The wall clock, except that after it is set back this one runs at half speed until they meet."""

    def __init__(self, last: int) -> None:
        self.last = last
        self._read_at = time.monotonic_ns()

    def read(self) -> int:
        moment = time.monotonic_ns()
        self.last = max(now(), self.last + (moment - self._read_at) // 2000)
        self._read_at = moment
        return self.last


class Intake:
    def __init__(self, site: Site, line: Line, last_arrival: int) -> None:
        self.clock = ArrivalClock(last_arrival)
        self.counts: Counter[str] = Counter(messages=0, malformed=0, over_rate=0)
        # The messages since the last `take`, usable or not.
        self.waiting = 0
        self._collector = Collector(line)
        self._stages = StageDecoder(line, site.mqtt.topic_root(line.name))
        self._tags = TagDecoder([source for source in site.sources if isinstance(source, MqttSource)], line)
        self.topics = [*self._stages.topics, *self._tags.topics]
        self._max_rate = site.mqtt.max_rate
        self._second = 0
        self._in_this_second = 0
        self._batches: list[list[Event]] = []

    def message(self, topic: str, payload: bytes, retained: bool) -> None:
        self.counts["messages"] += 1
        self.waiting += 1
        if self._is_over_rate():
            self.counts["over_rate"] += 1
            logger.error("More than %d messages came in a second. The rest are shed.", self._max_rate)
            return
        try:
            decoder = self._stages if self._stages.reads(topic) else self._tags
            decoder.add(topic, payload, retained, self._collector)
        except Malformed as fault:
            self.counts["malformed"] += 1
            logger.warning("A message on %s is malformed: %s.", topic[:_TOPIC_SHOWN], fault)
        if self._collector.rows >= BATCH_ROWS:
            self._cut()

    def add(self, event: Event) -> None:
        self._collector.add(event)
        if self._collector.rows >= BATCH_ROWS:
            self._cut()

    def take(self) -> list[list[Event]]:
        self._cut()
        batches, self._batches, self.waiting = self._batches, [], 0
        return batches

    def _cut(self) -> None:
        if events := self._collector.take():
            arrival = self.clock.read()
            self._batches.append([_stamped(event, arrival) for event in events])

    def _is_over_rate(self) -> bool:
        second = int(time.monotonic())
        if second != self._second:
            self._second, self._in_this_second = second, 0
        self._in_this_second += 1
        return self._in_this_second > self._max_rate


def _stamped(event: Event, arrival: int) -> Event:
    if isinstance(event, PartValues | Samples):
        return replace(event, arrival=np.full(len(event.time), arrival))
    return replace(event, arrival=arrival)
