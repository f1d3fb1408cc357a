"""Whether the daemon's cost grows with the work alone: on wider and longer lines, and with more parts in flight.

It drives the daemon's intake, engine and store without the broker, and counts CPU time.
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
import numpy as np
import psutil

from koopline_edge.config.line import Line
from koopline_edge.config.site import Site
from koopline_edge.daemon.intake import Intake
from koopline_edge.daemon.pipeline import Pipeline
from koopline_edge.estimation.bundle import write_bundle
from koopline_edge.store.models import ModelShelf
from koopline_edge.times import SECOND, now
from koopline_trainer.parts import Parts

SIGNALS_PER_STAGE = 100
BLOCK = 200


def make_parts(line: Line, count: int, seed: int) -> Parts:
    random = np.random.default_rng(seed)
    stages = len(line.stages)
    signals = random.normal(size=(count, stages * SIGNALS_PER_STAGE)).round(3)
    readings = signals[:, ::SIGNALS_PER_STAGE].cumsum(axis=1) + random.normal(0, 0.1, (count, stages))
    moments = np.repeat(np.arange(count)[:, None] * SECOND, stages, axis=1)
    return Parts(line, [str(part) for part in range(count)], moments >= 0, moments, signals, readings, {})


def train_line(stages: int, path: Path, tracks: list[dict] | None = None) -> Line:
    from koopline_trainer.training import train

    described = [
        {
            "name": f"s{k}",
            "signals": {f"x{k}_{n}": {} for n in range(SIGNALS_PER_STAGE)},
            "quality": {f"y{k}": {}},
            "track": tracks and tracks[k],
        }
        for k in range(stages)
    ]
    line = Line.model_validate({"name": "wide", "stages": described})
    if not path.exists():
        write_bundle(train(make_parts(line, 3000, 0), effort=0.1), path)
    return line


def measure(line: Line, model: Path, in_flight: int, state: Path) -> tuple[float, float]:
    """CPU microseconds a message, and megabytes gained, with the parts in flight spread evenly along the line."""
    state.mkdir()
    site = Site.model_validate({"model": model, "state": state, "mqtt": {"max_rate": 10**9}})
    pipeline = Pipeline(site, ModelShelf(site).seed().current)
    pipeline.begin()
    intake, signals = Intake(site, line, 0), make_parts(line, BLOCK, 1).signals
    values = [
        [msgspec.json.encode(dict(zip(stage.signals, row, strict=True))) for row in signals[:, own].tolist()]
        for stage, own in zip(line.stages, line.signal_columns, strict=True)
    ]

    def play(stage: int, first: int) -> None:
        for part, content in enumerate(values[stage], first):
            payload = b'{"part":%d,"time":%d,"values":%s}' % (part, 1_700_000_000 + part, content)
            intake.message(f"koopline/wide/in/s{stage}", payload, False)
        pipeline.step(intake.take(), now())
        pipeline.store.outbox.cursor = pipeline.store.outbox.end

    def advance(first: int) -> None:
        for stage in range(len(line.stages)):
            if first >= stage * between_stages:
                play(stage, first - stage * between_stages)

    memory, between_stages = psutil.Process().memory_info().rss, in_flight // len(line.stages)
    for first in range(0, in_flight, BLOCK):
        advance(first)
    started, before = time.process_time(), pipeline.estimates
    for first in range(in_flight, in_flight + 10 * BLOCK, BLOCK):
        advance(first)
    seconds = time.process_time() - started
    assert pipeline.estimates - before == 10 * BLOCK * len(line.stages) and not pipeline.failed_batches
    return seconds / (pipeline.estimates - before) * 1e6, (psutil.Process().memory_info().rss - memory) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--models", type=Path, help="a folder in which to keep the trained models between runs"
    )
    options = parser.parse_args()
    print(f"{'stages':>6}{'signals':>9}{'in flight':>11}{'µs a message':>14}{'MB gained':>11}")
    with TemporaryDirectory() as scratch:
        for stages, in_flight in ((2, 4000), (5, 4000), (20, 4000), (20, 100_000)):
            model = (options.models or Path(scratch)) / f"wide-{stages}.koop"
            line = train_line(stages, model)
            cost, memory = measure(line, model, in_flight, Path(scratch) / f"{stages}-{in_flight}")
            print(
                f"{stages:>6}{len(line.signals):>9,}{in_flight:>11,}{cost:>14.0f}{memory:>11.0f}", flush=True
            )


if __name__ == "__main__":
    main()
