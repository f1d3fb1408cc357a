"""A long run, in which memory, descriptors and disk must level off."""

import asyncio
from pathlib import Path

import msgspec
import numpy as np
import psutil

from benchmarks.speed.load import Load
from koopline_trainer.simulator import Fault, Simulation, demo_line
from tests.support.broker import Mosquitto
from tests.support.daemon import DaemonProcess
from tests.support.seals import LINE, STAGES

BLOCK = 5000
CHECKPOINTS = 10
DISK_CAP = 200_000_000
# From the run's first half to its second.
MOST_GROWTH = 1.05


def soak(folder: Path, model: Path, parts: int) -> bool:
    with (
        Mosquitto(folder) as broker,
        DaemonProcess(folder / "soak", model, broker.port, storage={"max_size": DISK_CAP}) as daemon,
    ):
        samples = asyncio.run(_play(daemon, broker.port, parts))
        status = daemon.ask("status")
    # Memory rises and falls with each snapshot, so the peaks of the two halves are compared.
    middle, last = (half.max(axis=0) for half in np.array_split(np.array(samples), 2))
    print(f"scored {status['scored']:,}, jobs {status['jobs']}, failed batches {status['failed_batches']}")
    growth = ", ".join(f"{end / half:.3f}" for half, end in zip(middle, last, strict=True))
    print(
        f"growth over the second half: {growth}; target at most {MOST_GROWTH}, and disk under {DISK_CAP / 1e6:.0f} MB"
    )
    is_flat = all(end <= MOST_GROWTH * half for half, end in zip(middle, last, strict=True))
    return is_flat and last[2] < DISK_CAP / 1e6 and not status["failed_batches"]


async def _play(daemon: DaemonProcess, port: int, parts: int) -> list[tuple[float, int, float]]:
    process, load = psutil.Process(daemon.process.pid), Load(port, f"koopline/{LINE}/")
    await load.connect()
    faults = [
        Fault("PolymerViscosity", "step", first, 7, end=first + 300) for first in range(0, parts, BLOCK)
    ]
    simulation, samples = Simulation(demo_line(), 1, faults=faults), []
    print(f"{'parts':>10}{'memory MB':>11}{'descriptors':>13}{'disk MB':>9}")
    for made in range(BLOCK, parts + 1, BLOCK):
        payloads = [simulation.step(stage, BLOCK).messages() for stage in range(len(STAGES))]
        await load.flood(
            [
                (payload["part"], stage, msgspec.json.encode(payload))
                for part in zip(*payloads, strict=True)
                for stage, payload in zip(STAGES, part, strict=True)
            ]
        )
        load.sent_at.clear()
        load.answers.clear()
        if made % max(BLOCK, parts // CHECKPOINTS) == 0:
            disk = sum(path.stat().st_size for path in daemon.state.rglob("*")) / 1e6
            samples.append((process.memory_info().rss / 1e6, process.num_fds(), disk))
            print(f"{made:>10,}{samples[-1][0]:>11.1f}{samples[-1][1]:>13}{disk:>9.1f}", flush=True)
    return samples
