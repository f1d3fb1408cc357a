"""What each output costs the daemon, in CPU time a part and in memory, on the demo line over real Mosquitto."""

import argparse
import asyncio
import logging
from contextlib import AsyncExitStack
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import psutil
from asyncua import Client

from benchmarks.speed.contenders import Running
from benchmarks.speed.load import Load
from benchmarks.speed.workloads import Workload, workload
from koopline_edge.scada.table import PointTable
from tests.support.broker import Mosquitto
from tests.support.daemon import DaemonProcess

WARM_UP_PARTS = 500
PARTS_PER_SECOND = 100
OUTPUTS = {
    "JSON topics alone": {},
    "flat topics": {"flat": True},
    "OPC UA server": {"opcua_server": {"port": 0}},
    "Sparkplug node": {"sparkplug": {}},
}


class Subscriber:
    """An OPC UA client that watches every point."""

    changes = 0

    def datachange_notification(self, node, value, data) -> None:
        self.changes += 1

    async def watch(self, work: Workload, daemon: DaemonProcess, stack: AsyncExitStack) -> None:
        status = daemon.wait_for_status(lambda status: status["services"]["opcua_server"]["url"])
        client = await stack.enter_async_context(
            Client(status["services"]["opcua_server"]["url"], timeout=30)
        )
        nodes = [
            client.get_node(f"ns=2;s={point.path}") for point in PointTable(work.model.line, [], 0).points
        ]
        await (await client.create_subscription(250, self)).subscribe_data_change(nodes, queuesize=1)


async def measure(work: Workload, running: Running, port: int, paced: int, flooded: int) -> list[float]:
    stages = len(work.model.line.stages)
    messages = work.messages(WARM_UP_PARTS + paced + flooded)
    first_paced, first_flooded = WARM_UP_PARTS * stages, (WARM_UP_PARTS + paced) * stages
    load, subscriber = Load(port, work.root), Subscriber()
    has_server = "opcua_server" in running.daemon.ask("status")["services"]
    async with AsyncExitStack() as stack:
        if has_server:
            await subscriber.watch(work, running.daemon, stack)
        await load.connect()
        await load.flood(messages[:first_paced])
        seconds = [running.cpu_seconds()]
        await load.pace(messages[first_paced:first_flooded], PARTS_PER_SECOND * stages)
        seconds.append(running.cpu_seconds())
        await load.flood(messages[first_flooded:])
        seconds.append(running.cpu_seconds())
    assert subscriber.changes > 0 or not has_server
    return [*(1e6 * np.diff(seconds) / [paced, flooded]), running.process.memory_info().rss / 1e6]


def run_once(work: Workload, site: dict, paced: int, flooded: int) -> list[float]:
    with (
        TemporaryDirectory() as folder,
        Mosquitto(Path(folder)) as broker,
        DaemonProcess(Path(folder), work.file, broker.port, **site) as daemon,
    ):
        running = Running(psutil.Process(daemon.process.pid), daemon)
        return asyncio.run(measure(work, running, broker.port, paced, flooded))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", type=int, default=10_000, help="parts in the flood")
    parser.add_argument("--seconds", type=int, default=10, help="length of the paced run")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--models", type=Path, help="a folder in which to keep the trained model between runs"
    )
    options = parser.parse_args()
    logging.getLogger("asyncua").setLevel(logging.ERROR)
    paced = options.seconds * PARTS_PER_SECOND
    runs = {name: [] for name in OUTPUTS}
    with TemporaryDirectory() as scratch:
        work = workload("seals", options.models or Path(scratch), WARM_UP_PARTS + paced + options.parts)
        for _ in range(options.repeats):
            for name, site in OUTPUTS.items():
                runs[name].append(run_once(work, site, paced, options.parts))
    print(f"{'µs of CPU a part':<20}{f'at {PARTS_PER_SECOND} parts/s':>16}{'in a flood':>12}{'MB':>6}")
    for name, figures in runs.items():
        steady, flood, megabytes = map(median, zip(*figures, strict=True))
        print(f"{name:<20}{steady:>16,.0f}{flood:>12,.0f}{megabytes:>6.0f}")


if __name__ == "__main__":
    main()
