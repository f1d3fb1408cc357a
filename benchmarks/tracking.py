"""Times tracking alone, from events to stage vectors, and checks that every part came through.

Run as `python -m benchmarks.tracking`. Figures are CPU time.
"""

import argparse
import time
import tracemalloc
from collections.abc import Iterator, Sequence

import numpy as np

from koopline_edge import plain
from koopline_edge.config.line import Line
from koopline_edge.events import PartValues, Samples, label_code
from koopline_edge.times import SECOND
from koopline_edge.tracking import Tracker

START = 1_800_000_000 * SECOND
PARTS_PER_EVENT = 2000
Events = Sequence[PartValues | Samples]


def make_line(tracks: list[dict | None], signals: int, aggregate: str = "last") -> Line:
    stages = [
        {
            "name": f"stage{stage}",
            "track": track,
            "signals": {f"S{stage}.{number}": {"aggregate": aggregate} for number in range(signals)},
        }
        for stage, track in enumerate(tracks)
    ]
    return Line.model_validate({"name": "line", "stages": stages})


def messages(line: Line, parts: int, per_event: int) -> Iterator[PartValues]:
    """All parts leave one stage before any leaves the next, so all are in flight at once."""
    values = np.random.default_rng(0).normal(size=(per_event, len(line.stages[0].signals)))
    for stage in range(len(line.stages)):
        for first in range(0, parts, per_event):
            numbers = np.arange(first, first + per_event)
            times = START + (stage * parts + numbers) * 10_000
            yield PartValues(
                times, times, np.full(per_event, stage), list(map(str, numbers)), {stage: values}
            )


def samples(line: Line, seconds: int, per_event: int) -> Iterator[Samples]:
    """Every tag once a second. Counters and ids move on each time."""
    random, tags = np.random.default_rng(0), np.arange(len(line.tags))
    for first in range(0, seconds, per_event):
        numbers = np.arange(first, first + per_event) + 1
        values, labels = random.normal(size=(per_event, len(tags))), {}
        values[:, len(line.signals) :] = numbers[:, None]
        for name in line.text_tags:
            labels = {label_code(str(number)): str(number) for number in numbers}
            values[:, line.tags[name]] = list(labels)
        times = np.repeat(START + numbers * SECOND, len(tags))
        yield Samples(times, times, np.tile(tags, per_event), values.ravel(), labels)


def seconds_to_track(line: Line, events: Events, parts: int) -> float:
    tracker, exits = Tracker(line), 0
    started = time.process_time()
    for event in events:
        exits += sum(len(group.part) for group in tracker.process([event]).exits)
    exits += sum(len(group.part) for group in tracker.finish().exits)
    spent = time.process_time() - started
    assert exits == parts * len(line.stages), f"{exits} exits for {parts} parts"
    return spent


def show(work: str, figure: str, target: str = "") -> None:
    print(f"{work:<66}{figure:>24}  {target}")


def time_messages(scale: int) -> None:
    for stages, signals, parts, per_event, target in [
        (2, 28, 10_000 * scale, PARTS_PER_EVENT, "target 5"),
        (2, 28, 1000 * scale, 1, "target 60"),
        (20, 100, 2000 * scale, PARTS_PER_EVENT, "target 5"),
        (20, 100, 10_000 * scale, PARTS_PER_EVENT, "target 5"),
    ]:
        line = make_line([None] * stages, signals)
        spent = seconds_to_track(line, list(messages(line, parts, per_event)), parts)
        work = f"messages, {stages} × {signals} signals, {parts:,} in flight, batches of {per_event}"
        show(work, f"{spent / parts / stages * 1e6:.1f} µs a part-stage", target)


def time_samples(scale: int) -> None:
    flow = [{"every": 1}, {"after": 45}]
    for work, line, seconds, per_event in [
        ("every and after", make_line(flow, 28), 10_000 * scale, PARTS_PER_EVENT),
        ("every and after, all means", make_line(flow, 28, "mean"), 10_000 * scale, PARTS_PER_EVENT),
        (
            "id, done and fifo",
            make_line([{"id": "Id", "done": "Done"}, {"fifo": "Out"}], 28),
            10_000 * scale,
            2000,
        ),
        ("rows without track", make_line([None, None], 28), 10_000 * scale, PARTS_PER_EVENT),
        ("20 stages of 100 signals", make_line([flow[0], *[flow[1]] * 19], 100), 200 * scale, 100),
        ("every and after, a second's values a batch", make_line(flow, 28), 200 * scale, 1),
    ]:
        spent = seconds_to_track(line, list(samples(line, seconds, per_event)), seconds)
        target = "target 1,000,000" if per_event > 1 else ""
        show(f"tags, {work}", f"{seconds * len(line.tags) / spent:,.0f} values/s", target)


def measure_state(parts: int) -> None:
    line = make_line([None, None], 28)
    tracemalloc.start()
    tracker = Tracker(line)
    for event in messages(line, parts, 100):
        tracker.process([event])
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    started = time.process_time()
    size = len(plain.encode(tracker.snapshot()))
    show(f"memory, {parts:,} parts remembered", f"{held / 1e6:.0f} MB")
    show("their snapshot", f"{size / 1e6:.1f} MB in {(time.process_time() - started) * 1e3:.0f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a tenth of the size")
    scale = 1 if parser.parse_args().quick else 10
    time_messages(scale)
    time_samples(scale)
    measure_state(10_000 * scale)


if __name__ == "__main__":
    main()
