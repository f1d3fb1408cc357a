"""The daemon's throughput, latency and memory over real Mosquitto, beside a plain script and Node-RED.

Every result is checked against what the same model gives without MQTT. Run it alone on the machine.
"""

import argparse
import asyncio
import json
import os
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.speed.contenders import CONTENDERS, Running
from benchmarks.speed.load import Load
from benchmarks.speed.workloads import Workload, workload
from tests.support.broker import Mosquitto

WARM_UP_PARTS = 1500
PARTS_PER_SECOND = 100


@dataclass(frozen=True)
class Figures:
    per_cpu_second: float
    median_ms: float
    tail_ms: float
    megabytes: float
    jobs: dict | None


async def measure(work: Workload, running: Running, port: int, paced: int, flooded: int) -> Figures:
    stages = len(work.model.line.stages)
    count = WARM_UP_PARTS + paced + flooded
    messages = work.messages(count)
    first_paced, first_flooded = WARM_UP_PARTS * stages, (WARM_UP_PARTS + paced) * stages
    load = Load(port, work.root)
    await load.connect()
    await load.flood(messages[:first_paced])
    await asyncio.sleep(1)
    await load.pace(messages[first_paced:first_flooded], PARTS_PER_SECOND * stages)
    megabytes = running.process.memory_info().rss / 1e6
    before = running.cpu_seconds()
    await load.flood(messages[first_flooded:])
    seconds = running.cpu_seconds() - before

    answers = {}
    for payload, moment in load.answers:
        estimate = json.loads(payload)
        answers[estimate["part"], estimate["stage"]] = estimate, moment
    values = [index["value"] for key in load.sent_at for index in answers[key][0]["quality"].values()]
    expected = work.engine_estimates(count) if running.daemon else work.network_estimates(count)
    np.testing.assert_allclose(values, expected.ravel(), rtol=1e-4, atol=1e-4)
    waits = [answers[key][1] - load.sent_at[key] for key in list(load.sent_at)[first_paced:first_flooded]]
    jobs = running.daemon.ask("status")["jobs"] if running.daemon else None
    return Figures(flooded * stages / seconds, *np.percentile(waits, [50, 99]) * 1000, megabytes, jobs)


def run_once(name: str, work: Workload, paced: int, flooded: int) -> Figures:
    with (
        TemporaryDirectory() as folder,
        Mosquitto(Path(folder), "log_type subscribe", "log_type error") as broker,
        CONTENDERS[name](work, Path(folder), broker) as running,
    ):
        return asyncio.run(measure(work, running, broker.port, paced, flooded))


def sync_milliseconds(folder: Path) -> float:
    """What one small write and its sync take on this disk, at the benchmark's pace."""
    durations = []
    with (folder / "sync").open("wb", buffering=0) as file:
        file.write(bytes(4096))
        for _ in range(200):
            time.sleep(0.005)
            started = time.perf_counter()
            os.pwrite(file.fileno(), os.urandom(4096), 0)
            os.fdatasync(file.fileno())
            durations.append(time.perf_counter() - started)
    return 1000 * median(durations)


def report(runs: dict[str, list[Figures]], sync: float) -> None:
    def middle(name: str, figure: str) -> float:
        return median(getattr(run, figure) for run in runs[name])

    print(f"{'':<14}{'messages/CPU-s':>15}{'(range)':>17}{'median ms':>11}{'99th ms':>9}{'MB':>6}")
    for name, figures in runs.items():
        rates = [run.per_cpu_second for run in figures]
        print(
            f"{name:<14}{median(rates):>15,.0f}{f'{min(rates):,.0f}–{max(rates):,.0f}':>17}"
            f"{middle(name, 'median_ms'):>11.2f}{middle(name, 'tail_ms'):>9.2f}{middle(name, 'megabytes'):>6.0f}"
        )
    if runs.keys() == CONTENDERS.keys():
        best = max(middle(peer, "per_cpu_second") for peer in ("plain script", "Node-RED"))
        allowed = middle("plain script", "median_ms") + 1 + sync
        print(f"throughput: {middle('Koopline', 'per_cpu_second') / best:.2f} × the faster peer; target 2 ×")
        print(
            f"median: {middle('Koopline', 'median_ms'):.2f} ms; target {allowed:.2f} ms with a {sync:.2f} ms sync"
        )
        print(f"99th percentile: {middle('Koopline', 'tail_ms'):.2f} ms; target 10 ms")
        print(
            f"memory: {middle('Koopline', 'megabytes') / middle('Node-RED', 'megabytes'):.2f} × Node-RED; target 0.5 ×"
        )
    if "Koopline" in runs:
        print(
            f"Koopline's jobs in its last run: {runs['Koopline'][-1].jobs}. Every result arrived and was right."
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lines", nargs="+", choices=["mcmp", "seals"], default=["mcmp", "seals"])
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=list(CONTENDERS))
    parser.add_argument("--parts", type=int, default=20_000, help="parts in the throughput run")
    parser.add_argument("--seconds", type=int, default=10, help="length of the latency run")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--models", type=Path, help="a folder in which to keep the trained models between runs"
    )
    options = parser.parse_args()
    paced = options.seconds * PARTS_PER_SECOND
    with TemporaryDirectory() as scratch:
        for line in options.lines:
            work = workload(line, options.models or Path(scratch), WARM_UP_PARTS + paced + options.parts)
            runs = {name: [] for name in options.only}
            for _ in range(options.repeats):
                for name, figures in runs.items():
                    figures.append(run_once(name, work, paced, options.parts))
            print(f"\n{line}")
            report(runs, sync_milliseconds(Path(scratch)))


if __name__ == "__main__":
    main()
