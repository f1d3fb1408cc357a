"""The wall time of each command as users run it, on a small and a large simulated history."""

import argparse
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from koopline_edge.commands.app import collect_garbage_rarely
from koopline_edge.engine import Engine
from koopline_edge.estimation.bundle import read_bundle
from koopline_edge.estimation.model import Model
from koopline_trainer.history import read_history
from koopline_trainer.parts import in_batches
from koopline_trainer.simulator import history, random_line, write_history
from tests.support.broker import Mosquitto
from tests.support.client import Client
from tests.support.daemon import DaemonProcess

SEED, STAGES = 404, 3


def timed(package: str, *arguments: object) -> float:
    started = time.perf_counter()
    command = [sys.executable, "-m", f"koopline_{package}", *map(str, arguments)]
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, check=True)
    return time.perf_counter() - started


def engine_rate(model: Path, file: Path, gauge_delay: float | None) -> float:
    """Parts a second through the engine, messages encoded, with reading, printing and jobs aside."""
    engine = Engine(Model(read_bundle(model), "cpu"), inline_jobs=False)
    batches = list(in_batches(read_history(engine.line, [file], need_quality=False).events(gauge_delay)))
    collect_garbage_rarely()
    started = time.perf_counter()
    for batch in batches:
        engine.process(batch)
    seconds = time.perf_counter() - started
    return sum(engine.status()["estimates"]["stages"][engine.line.stages[0].name].values()) / seconds


def time_workstation(folder: Path, parts: int) -> Path:
    folder.mkdir()
    plant = random_line(SEED, STAGES, read_every=20)
    line, file = write_history(history(plant, parts, SEED).parts, folder)
    model, signals = folder / "model.koop", plant.line.signals
    roles = {
        role: ",".join(name for name in signals if signals[name].role == role)
        for role in ("control", "noise")
    }
    response = ["--response", list(plant.line.quality)[-1], "--goal", "max"]
    print(f"\n{parts:,} parts, {STAGES} stages, {len(signals)} signals, one part in 20 read")
    for name, *arguments in (
        ("init", file, "-o", folder / "draft.yaml"),
        ("train", line, file, "-o", model),
        ("evaluate", model, file, "--report", folder / "report.html"),
        ("replay", model, file),
        ("design", file, *response, "--controls", roles["control"], "--noise", roles["noise"]),
    ):
        print(f"  koopline {name:<22}{timed('trainer', name, *arguments):>8.2f} s", flush=True)
    for label, delay in (("without readings", None), ("with readings", 0.0)):
        print(
            f"  the engine {label:<20}{engine_rate(model, file, delay):>8,.0f} parts a second; target 20,000"
        )
    return model


def time_box(folder: Path, model: Path) -> None:
    plant = random_line(SEED, STAGES)
    stages = [stage.name for stage in plant.line.stages]
    values = history(plant, 1, 1).parts.signals[0].tolist()
    named = dict(zip(plant.line.signals, values, strict=True))

    def part(number: int) -> list[tuple[str, dict]]:
        return [
            (f"in/{name}", {"part": number, "values": {signal: named[signal] for signal in stage.signals}})
            for name, stage in zip(stages, plant.line.stages, strict=True)
        ]

    with Mosquitto(folder) as broker, Client(broker.port, plant.line.name) as client:
        daemon, starts = DaemonProcess(folder / "site", model, broker.port), []
        daemon.start()
        for number in range(5):
            daemon.kill()
            for message in part(number):
                client.send(*message)
            started = time.perf_counter()
            daemon.launch()
            while number not in {int(estimate["part"]) for estimate in client.payloads("estimate/")}:
                time.sleep(0.005)
            starts.append(time.perf_counter() - started)
        print(f"\n  start to first estimate, after a kill{median(starts):>6.2f} s; target 3 s")
        for name, *arguments in (
            ("status",),
            ("explain", 4),
            ("export",),
            ("check", "--seconds", 0),
            ("install", model),
        ):
            print(f"  koopline-edge {name:<17}{timed('edge', name, daemon.site_file, *arguments):>8.2f} s")
        started = time.perf_counter()
        daemon.stop()
        print(f"  SIGTERM to exit{time.perf_counter() - started:>24.2f} s; target 5 s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--parts", type=int, nargs="+", default=[2_000, 200_000])
    for package in ("trainer", "edge"):
        print(
            f"--help of the {package}: {median(timed(package, '--help') for _ in range(9)):.2f} s; target 0.3 s"
        )
    with TemporaryDirectory() as scratch:
        models = [time_workstation(Path(scratch) / str(parts), parts) for parts in parser.parse_args().parts]
        time_box(Path(scratch), models[0])


if __name__ == "__main__":
    main()
