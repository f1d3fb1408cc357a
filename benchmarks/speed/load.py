"""Plays messages to whoever serves the line, and collects the estimates with the time that each came."""

import asyncio
import time

from koopline_edge.config.mqtt import Mqtt
from koopline_edge.connectors.mqtt import Connection

# Below the 1,000 messages that Mosquitto queues for a client before it drops them, which a peer would suffer.
MOST_UNANSWERED = 900
_PATIENCE_SECONDS = 30

# A part, a stage and a payload.
Input = tuple[str, str, bytes]


class Load:
    def __init__(self, port: int, root: str) -> None:
        self.sent_at: dict[tuple[str, str], float] = {}
        self.answers: list[tuple[bytes, float]] = []
        self._root = root
        self._activity = asyncio.Event()
        self._connection = Connection(Mqtt(port=port, version="3.1.1"), "load", self._hear, self._attend)

    async def connect(self) -> None:
        await self._connection.open(persistent=False)
        await self._connection.subscribe([self._root + "estimate/#"])

    async def flood(self, messages: list[Input]) -> None:
        """As fast as they are answered."""
        for message in messages:
            while len(self.sent_at) - len(self.answers) >= MOST_UNANSWERED or self._connection.room <= 0:
                await self._next_activity()
            self._send(message)
        await self._all_answered()

    async def pace(self, messages: list[Input], per_second: float) -> None:
        """At a fixed rate, whether or not the answers keep up."""
        start = time.perf_counter()
        for number, message in enumerate(messages):
            await asyncio.sleep(start + number / per_second - time.perf_counter())
            self._send(message)
            self._connection.flush()
        await self._all_answered()

    def _send(self, message: Input) -> None:
        part, stage, payload = message
        self.sent_at[part, stage] = time.perf_counter()
        self._connection.publish(f"{self._root}in/{stage}", payload)

    async def _all_answered(self) -> None:
        while len(self.answers) < len(self.sent_at):
            await self._next_activity()

    async def _next_activity(self) -> None:
        self._connection.flush()
        self._activity.clear()
        await asyncio.wait_for(self._activity.wait(), _PATIENCE_SECONDS)

    def _hear(self, topic: str, payload: bytes, retained: bool) -> None:
        self.answers.append((payload, time.perf_counter()))

    def _attend(self) -> None:
        self._connection.acknowledge()
        self._connection.flush()
        self._activity.set()
