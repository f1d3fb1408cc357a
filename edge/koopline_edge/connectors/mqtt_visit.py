"""A short connection to a broker, for commands. It leaves no session behind and never disturbs the daemon's."""

import asyncio
import secrets
import time
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

from koopline_edge.config.mqtt import Mqtt
from koopline_edge.config.sources import is_topic_filter
from koopline_edge.connectors.mqtt import CONNECT_SECONDS, BrokerError, Connection
from koopline_edge.errors import UserError

_MAX_WAITING = 100_000


class Heard(NamedTuple):
    topic: str
    payload: bytes
    retained: bool


class Visit:
    def __init__(self, settings: Mqtt) -> None:
        self._inbox: deque[Heard] = deque(maxlen=_MAX_WAITING)
        self._activity = asyncio.Event()
        self.connection = Connection(settings, f"koopline-{secrets.token_hex(6)}", self._hear, self._attend)

    def take(self) -> list[Heard]:
        heard = list(self._inbox)
        self._inbox.clear()
        return heard

    async def listen(self, seconds: float) -> AsyncIterator[Heard]:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            if self._inbox:
                yield self._inbox.popleft()
            else:
                await self._next_activity(left)

    async def publish(self, topic: str, payload: bytes) -> None:
        while self.connection.room <= 0:
            await self._next_answer()
        self._check()
        self.connection.publish(topic, payload)
        self.connection.flush()

    async def all_confirmed(self) -> None:
        while self.connection.confirmed < self.connection.sent:
            await self._next_answer()

    async def _next_answer(self) -> None:
        if not await self._next_activity(CONNECT_SECONDS):
            raise BrokerError("it has stopped answering. Check that it is running")

    async def _next_activity(self, seconds: float) -> bool:
        self._check()
        self._activity.clear()
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self._activity.wait(), seconds)
        self._check()
        return self._activity.is_set()

    def _check(self) -> None:
        if not self.connection.is_open:
            raise BrokerError("it hung up. Check that it is running")
        if self.connection.refusals:
            raise BrokerError(
                f"it refused a message ({self.connection.refusals[0]}). Check the user's rights"
            )

    def _hear(self, topic: str, payload: bytes, retained: bool) -> None:
        self._inbox.append(Heard(topic, payload, retained))

    def _attend(self) -> None:
        self.connection.acknowledge()
        self.connection.flush()
        self._activity.set()


@asynccontextmanager
async def visit(settings: Mqtt, topics: Sequence[str] = ()) -> AsyncIterator[Visit]:
    """Raises UserError if the broker cannot be reached, or is lost."""
    if wrong := [topic for topic in topics if not is_topic_filter(topic)]:
        raise UserError(f"{wrong[0]} is not a topic filter. Write one like plant/oven/# or plant/+/speed.")
    visitor = Visit(settings)
    connection = visitor.connection
    try:
        await connection.open(persistent=False)
        pings = asyncio.create_task(connection.keep_alive())
        try:
            if topics:
                await connection.subscribe(topics)
            yield visitor
            await visitor.all_confirmed()
        finally:
            pings.cancel()
            connection.close()
    except BrokerError as error:
        host, port = settings.address
        raise UserError(f"The broker at {host}:{port}: {error}.") from None
