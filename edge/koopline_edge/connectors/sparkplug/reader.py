"""Reads one edge node's metrics from the site's broker, over a connection of its own."""

import asyncio
import secrets
import time
from collections.abc import Callable, Sequence
from typing import NoReturn

from koopline_edge.arrays import Plain
from koopline_edge.config.line import Line
from koopline_edge.config.mqtt import Mqtt
from koopline_edge.config.sources import SparkplugSource
from koopline_edge.connectors.mqtt import BrokerError, Connection
from koopline_edge.connectors.sparkplug import payloads
from koopline_edge.connectors.sparkplug.follower import Follower
from koopline_edge.connectors.sparkplug.reconnecting import keep_running, subscribed
from koopline_edge.events import Event
from koopline_edge.times import now

_TICK_SECONDS = 0.1


class SparkplugReader:
    def __init__(
        self, sources: Sequence[SparkplugSource], line: Line, broker: Mqtt, emit: Callable[[Event], None]
    ) -> None:
        self.follower = Follower(sources, line)
        self._broker, self._emit = broker, emit

    async def run(self) -> NoReturn:
        self._lose("It is not yet connected.")
        await keep_running(self._session, self._broker, self._lose)

    async def _session(self) -> NoReturn:
        def attend() -> None:
            connection.acknowledge()
            connection.flush()
            self._deliver()

        follower = self.follower
        connection = Connection(self._broker, f"koopline-{secrets.token_hex(6)}", self._hear, attend)
        async with subscribed(connection, [follower.topic], None):
            # A birth may have come with the broker's answer.
            if not follower.is_in_step:
                follower.connected()
            while connection.is_open:
                if follower.tick(time.monotonic()):
                    connection.publish(payloads.topic_of(follower.node, "NCMD"), _rebirth_request(), qos=0)
                attend()
                await asyncio.sleep(_TICK_SECONDS)
        raise BrokerError("the connection was lost")

    def status(self) -> Plain:
        return self.follower.status()

    def _hear(self, topic: str, data: bytes, retained: bool) -> None:
        self.follower.hear(topic, data, retained, time.monotonic())

    def _lose(self, problem: str) -> None:
        self.follower.lose(problem)
        self._deliver()

    def _deliver(self) -> None:
        for event in self.follower.take():
            self._emit(event)


def readers_for(
    sources: Sequence[object], line: Line, broker: Mqtt, emit: Callable[[Event], None]
) -> dict[str, SparkplugReader]:
    """One reader for each edge node among a site's sources, named after its first entry."""
    nodes: dict[str, tuple[int, list[SparkplugSource]]] = {}
    for number, source in enumerate(sources, 1):
        if isinstance(source, SparkplugSource):
            nodes.setdefault(source.node, (number, []))[1].append(source)
    return {
        f"{number}: {node}": SparkplugReader(members, line, broker, emit)
        for node, (number, members) in nodes.items()
    }


def _rebirth_request() -> bytes:
    request = payloads.Payload(timestamp=now() // 1000)
    request.metrics.add(name=payloads.REBIRTH_METRIC, datatype=payloads.BOOLEAN, boolean_value=True)
    return bytes(request.SerializeToString())
