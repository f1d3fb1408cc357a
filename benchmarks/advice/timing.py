"""What advice costs in CPU time on one core."""

import gc
import json
import time

import numpy as np

from koopline_edge.config.advice import AdviceSettings
from koopline_edge.engine import Engine
from koopline_edge.estimation.bundle import read_bundle
from koopline_edge.estimation.model import Model
from koopline_edge.events import JobResult
from koopline_trainer.history.rows import part_events
from koopline_trainer.simulator import Simulation, history

LIVE_PARTS = 600
REPLAY_PARTS = 20_000


class Stopwatch:
    """Adds up the time that an engine spends in its advisor."""

    def __init__(self, engine):
        self.seconds, self._process = 0.0, engine.advisor.process
        engine.advisor.process = self

    def __call__(self, *arguments):
        start = time.thread_time()
        self._process(*arguments)
        self.seconds += time.thread_time() - start


def live(trial, model, advice):
    """The seconds of each job, and the advisor's own seconds for each part at each stage, with advice followed."""
    engine, simulation = Engine(model, advice=advice, inline_jobs=False), Simulation(trial.plant, trial.seed)
    stopwatch, jobs, results = Stopwatch(engine), [], []
    for _ in range(LIVE_PARTS):
        passed = simulation.cycle()
        output = engine.process([*results, *(left.event() for left in passed)])
        results = []
        for job in output.jobs:
            start = time.thread_time()
            results.append(JobResult(int(passed[0].time[0]), job.owner, job.key, job.work()))
            if job.owner == "advice":
                jobs.append(time.thread_time() - start)
        for message in output.messages:
            if message.topic.startswith("setpoint/"):
                simulation.follow(json.loads(message.payload))
    return np.array(jobs), stopwatch.seconds / sum(simulation.made)


def replay(trial, model):
    engine, parts = Engine(model), history(trial.plant, REPLAY_PARTS, trial.seed).parts
    stopwatch = Stopwatch(engine)
    for event in part_events(parts, parts.readings, 0.0):
        engine.process([event])
    return stopwatch.seconds / REPLAY_PARTS


def print_timing(lines):
    # Otherwise a collection would walk the trainer's objects, which a box does not have.
    gc.freeze()
    print("\nCost (target: a suggestion within 50 ms)")
    print("stages controls  job: median, most  per exit: with parts, line only  replay, per part")
    for trial, model_file in lines:
        model = Model(read_bundle(model_file), "cpu")
        jobs, with_parts = live(trial, model, AdviceSettings())
        _, line_only = live(trial, model, AdviceSettings(part=False))
        print(
            f"{len(trial.plant.stages):6} {len(trial.plant.usual_setpoints):8} {1e3 * np.median(jobs):9.1f} ms"
            f" {1e3 * jobs.max():5.1f} ms {1e6 * with_parts:17.0f} µs {1e6 * line_only:7.0f} µs"
            f" {1e6 * replay(trial, model):14.0f} µs"
        )
