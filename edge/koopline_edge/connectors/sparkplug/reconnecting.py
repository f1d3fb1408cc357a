"""Runs one session with the broker after another."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from typing import NoReturn

from koopline_edge.config.mqtt import Mqtt
from koopline_edge.connectors.mqtt import BrokerError, Connection, Will
from koopline_edge.errors import UserError

_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.25, 5.0


@asynccontextmanager
async def subscribed(connection: Connection, topics: Sequence[str], will: Will | None) -> AsyncIterator[None]:
    """A clean session, as Sparkplug demands."""
    try:
        await connection.open(persistent=False, will=will)
        await connection.subscribe(topics)
        pings = asyncio.create_task(connection.keep_alive())
        try:
            yield
        finally:
            pings.cancel()
    finally:
        connection.abort()


async def keep_running(
    session: Callable[[], Awaitable[None]], broker: Mqtt, on_failure: Callable[[str], None]
) -> NoReturn:
    pause = _FIRST_RETRY_SECONDS
    while True:
        started = time.monotonic()
        try:
            await session()
        except (BrokerError, UserError) as error:
            on_failure("The broker at {}:{}: {}.".format(*broker.address, str(error).rstrip(".")))
        if time.monotonic() - started > _LONGEST_RETRY_SECONDS:
            pause = _FIRST_RETRY_SECONDS
        await asyncio.sleep(pause)
        pause = min(2 * pause, _LONGEST_RETRY_SECONDS)
