"""Values per CPU-second of the whole daemon, when a continuous line's tags come by OPC UA or by a topic each.

The daemon runs on its defaults: it stores every value, tracks and scores the parts, and publishes their estimates.
"""

import argparse
import asyncio
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

from benchmarks.scale import train_line
from benchmarks.speed.contenders import Running
from koopline_edge.config.line import Line
from koopline_edge.config.mqtt import Mqtt
from koopline_edge.connectors.mqtt_visit import visit
from koopline_edge.times import now
from koopline_trainer.simulator.players.moments import Moment
from koopline_trainer.simulator.players.opcua import serve, site_source
from tests.support.broker import Mosquitto
from tests.support.daemon import DaemonProcess

STAGES = 5
TRACKS = [{"every": 1}] + [{"after": 2}] * (STAGES - 1)
ROUNDS_PER_SECOND = 20
RUN_IN_SECONDS = 12

Send = Callable[[dict[str, float]], Awaitable[None]]


async def play(line: Line, send: Send, seconds: int) -> int:
    """Every signal changes in every round. Returns how many values that made."""
    random, started = np.random.default_rng(seconds), time.monotonic()
    for number in range(seconds * ROUNDS_PER_SECOND):
        await asyncio.sleep(started + number / ROUNDS_PER_SECOND - time.monotonic())
        await send(dict(zip(line.signals, random.normal(size=len(line.signals)).tolist(), strict=True)))
    await asyncio.sleep(1)
    return seconds * ROUNDS_PER_SECOND * len(line.signals)


async def measure(
    name: str, daemon: DaemonProcess, line: Line, send: Send, seconds: int, target: int
) -> None:
    def counts() -> np.ndarray:
        status = daemon.ask("status")
        values = status["inputs"]["messages"] + sum(each["values"] for each in status["sources"].values())
        return np.array([values - status["store"]["inputs_lost"], status["scored"], running.cpu_seconds()])

    running = Running(psutil.Process(daemon.process.pid))
    await play(line, send, RUN_IN_SECONDS)
    before = counts()
    sent = await play(line, send, seconds)
    values, scored, cpu = counts() - before
    print(
        f"{name:<22}{values / cpu:>9,.0f} values per CPU-second, {sent - values:,.0f} of {sent:,} lost, "
        f"{scored:,.0f} estimates; target {target:,}"
    )


async def by_topic(line: Line, model: Path, folder: Path, port: int, seconds: int) -> None:
    source = {"mqtt": "plant/#", "tags": {name: f"plant/{name}" for name in line.tags}}
    with DaemonProcess(folder / "mqtt", model, port, sources=[source]) as daemon:
        async with visit(Mqtt(port=port, version="3.1.1")) as broker:

            async def send(values: dict[str, float]) -> None:
                for name, value in values.items():
                    await broker.publish(f"plant/{name}", b"%.4f" % value)
                await broker.all_confirmed()

            await measure("MQTT, a topic per tag", daemon, line, send, seconds, 30_000)


async def by_opc_ua(line: Line, model: Path, folder: Path, port: int, seconds: int) -> None:
    async with serve(line, 0, now()) as player:
        with DaemonProcess(folder / "opcua", model, port, sources=[site_source(line, player.url)]) as daemon:
            await player.wait_for_subscriber()
            await measure(
                "OPC UA",
                daemon,
                line,
                lambda values: player.send(Moment(now(), now(), values)),
                seconds,
                40_000,
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=20)
    parser.add_argument(
        "--models", type=Path, help="a folder in which to keep the trained model between runs"
    )
    options = parser.parse_args()
    with TemporaryDirectory() as scratch, Mosquitto(Path(scratch)) as broker:
        model = (options.models or Path(scratch)) / "tags.koop"
        line = train_line(STAGES, model, TRACKS)
        for transport in (by_topic, by_opc_ua):
            asyncio.run(transport(line, model, Path(scratch), broker.port, options.seconds))


if __name__ == "__main__":
    main()
