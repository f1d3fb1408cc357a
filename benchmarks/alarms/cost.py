"""The processor time of a trace, and of detection."""

import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.alarms import real_line
from benchmarks.alarms.playing import trained
from koopline_edge.alarms import Alarms
from koopline_edge.alarms.monitor import Monitor
from koopline_edge.backtrace.quality import Tracer
from koopline_edge.config.alarms import AlarmSettings
from koopline_edge.estimation.estimator import Estimator
from koopline_edge.estimation.model import Model
from koopline_edge.outlet import Outlet
from koopline_edge.tracking import Tracker
from koopline_trainer.history.rows import part_events
from koopline_trainer.parts import Parts
from koopline_trainer.simulator import Simulation, history, random_line


def report(data: Path, models: Path | None) -> None:
    print("\nCost on one core. Target: a trace within 20 ms")
    model, _, later = real_line.load(data, models)
    _traces("MCMP", model, later.take(slice(200)))
    plant = random_line(6, 8)
    past = history(plant, 3000, 6).parts
    model = trained(past, "line6", models)
    _traces("eight stages", model, past.take(slice(200)))
    for batch in (1, 1000):
        simulation, tracker, estimator = (
            Simulation(plant, 1),
            Tracker(plant.line),
            Estimator(model, plant.line),
        )
        alarms = Alarms(model, plant.line, AlarmSettings(), estimator, Outlet("cost", inline_jobs=True))
        spent, rows = 0.0, 0
        for _ in range(max(5, 300 // batch)):
            for stage in range(len(plant.stages)):
                estimated = estimator.process(tracker.process([simulation.step(stage, batch).event()]))
                spent += _seconds(alarms.process, estimated)
                rows += batch
        print(f"detection in batches of {batch}: {spent / rows * 1e6:.1f} µs for each part at each stage")


def _traces(name: str, model: Model, parts: Parts) -> None:
    """A quality alarm's trace is both: a ranking from the pattern, and a walk through the network."""
    line, fitted = model.line, model.bundle.sections["alarms"]
    tracked = Tracker(line).process(list(part_events(parts, None, 0)))
    estimator, tracer = Estimator(model, line), Tracer(model)
    estimator.process(tracked)
    monitor = Monitor(line, fitted["process"], None, AlarmSettings())
    last = monitor.carry(tracked)[-1]
    monitor.record([last])

    def trace(row: int) -> None:
        monitor.causes(monitor.recent(last.stage, int(last.order[row])), [], [])
        walk = tracer.walk(
            [estimator.features_of(stage, last.serial[row : row + 1])[0] for stage in range(len(line.stages))]
        )
        tracer.trace(walk, len(line.quality) - 1, float(walk.estimate[-1]))

    times = [_seconds(trace, row) * 1e3 for row in range(100, 200)]
    print(
        f"{name}, {len(line.signals)} signals: median {np.median(times):.1f} ms, slowest {max(times):.1f} ms"
    )


def _seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.process_time()
    work(*arguments)
    return time.process_time() - start
