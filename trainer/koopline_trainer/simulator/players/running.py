"""Puts a source of moments, a player and the controller together, until they end or are interrupted."""

import asyncio
import signal
from collections.abc import Coroutine, Iterator
from contextlib import AsyncExitStack, suppress
from itertools import chain
from typing import Any

from koopline_edge.config.line import Line
from koopline_edge.config.mqtt import Mqtt
from koopline_edge.connectors.mqtt_visit import visit
from koopline_trainer.simulator.players.controller import apply, read_suggestion, reply
from koopline_trainer.simulator.players.moments import Moment, play
from koopline_trainer.simulator.players.mqtt import MqttPlayer
from koopline_trainer.simulator.players.opcua import OpcUaPlayer, serve
from koopline_trainer.simulator.simulation import Simulation

# Time for a client to collect the last values, and to score the last parts before it sees the server go.
LINGER_SECONDS = 5.0


def run_until_interrupted(work: Coroutine[Any, Any, None]) -> None:
    """Ctrl-C and SIGTERM cancel the work, so that it shuts its servers down in order."""

    async def interruptible() -> None:
        task = asyncio.create_task(work)
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
        with suppress(asyncio.CancelledError):
            await task

    asyncio.run(interruptible())


async def play_line(
    line: Line,
    moments: Iterator[Moment],
    speed: float,
    broker: Mqtt,
    *,
    port: int | None = None,
    wait: bool = False,
    following: Simulation | None = None,
) -> None:
    """Plays as an OPC UA server if a `port` is given, and otherwise to the broker."""
    first, root = next(moments), broker.topic_root(line.name)
    player: MqttPlayer | OpcUaPlayer
    async with AsyncExitStack() as stack:
        if following or port is None:
            visitor = await stack.enter_async_context(
                visit(broker, [f"{root}setpoint/+"] if following else [])
            )
        if port is None:
            player = MqttPlayer(visitor, line, root)
            print(f"Playing to {root}in/ at {broker.address[0]}:{broker.address[1]}.", flush=True)
        else:
            player = await stack.enter_async_context(serve(line, port, first.time))
            print(f"Serving {player.url}." + " Playing starts when a client subscribes." * wait, flush=True)
            if wait:
                await player.wait_for_subscriber()

        async def send(moment: Moment) -> None:
            await player.send(moment)
            for heard in visitor.take() if following else []:
                if following and (suggestion := read_suggestion(heard.payload)):
                    await reply(visitor, root, suggestion, apply(following, suggestion))

        count = await play(chain([first], moments), send, speed)
        print(f"Played {count:,} sets of values.", flush=True)
        if port is not None:
            await asyncio.sleep(LINGER_SECONDS)
