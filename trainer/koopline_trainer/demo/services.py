"""The broker and the daemon that the demo starts, and stops again."""

import asyncio
import logging
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from amqtt.broker import Broker

from koopline_edge.config.mqtt import Mqtt

_STOP_SECONDS = 10


@asynccontextmanager
async def embedded_broker() -> AsyncIterator[Mqtt]:
    """amqtt is no broker for a plant, but it needs nothing installed. It has no MQTT 5."""
    for name in ("amqtt", "transitions"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    with socket.create_server(("127.0.0.1", 0)) as placeholder:
        port = placeholder.getsockname()[1]
    broker = Broker(
        {
            # Its default listener is on every interface.
            "listeners": {"default": {"type": "tcp", "bind": f"127.0.0.1:{port}"}},
            "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
        }
    )
    await broker.start()
    try:
        yield Mqtt(host="127.0.0.1", port=port, version="3.1.1")
    finally:
        await broker.shutdown()


@asynccontextmanager
async def daemon_process(site: Path, log: Path) -> AsyncIterator[asyncio.subprocess.Process]:
    with log.open("wb") as output:
        process = await asyncio.create_subprocess_exec(
            sys.executable, "-m", "koopline_edge", "run", site, stdout=output, stderr=output
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            process.terminate()
        try:
            await asyncio.wait_for(process.wait(), _STOP_SECONDS)
        except asyncio.TimeoutError:
            process.kill()
