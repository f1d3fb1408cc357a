"""A history as tracking sees it: one row for each part, in the order that the parts entered the line."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from koopline_edge.arrays import Bools, Floats, Ints, Times
from koopline_edge.config.line import Line
from koopline_edge.events import Labels, PartValues, Samples
from koopline_edge.tracking import Tracker

_LONGER_THAN_ANY_HISTORY = 1e10
_SAMPLES_PER_BATCH = 100_000
_SAMPLES_PER_ROW = 20


@dataclass(frozen=True)
class Parts:
    line: Line
    ids: list[str]
    # Parts by stages: whether each part left each stage, and when.
    left: Bools
    time: Times
    # Parts by `line.signals` and by `line.quality`, NaN where there is no value.
    signals: Floats
    readings: Floats
    labels: Labels

    def __len__(self) -> int:
        return len(self.ids)

    def take(self, rows: Ints | slice) -> "Parts":
        ids = self.ids[rows] if isinstance(rows, slice) else [self.ids[row] for row in rows]
        return Parts(
            self.line,
            ids,
            self.left[rows],
            self.time[rows],
            self.signals[rows],
            self.readings[rows],
            self.labels,
        )


def in_batches(events: Iterable[PartValues | Samples]) -> Iterator[list[PartValues | Samples]]:
    """Gathers small events, such as samples that alternate with a lab's rows, so that they share a batch's cost."""
    batch, rows = [], 0
    for event in events:
        batch.append(event)
        rows += len(event.time) * (1 if isinstance(event, Samples) else _SAMPLES_PER_ROW)
        if rows >= _SAMPLES_PER_BATCH:
            yield batch
            batch, rows = [], 0
    if batch:
        yield batch


def collect_parts(line: Line, events: Iterable[PartValues | Samples]) -> Parts:
    """Follows a history's events with the daemon's own tracker."""
    # A whole history is in memory anyway, so no part is given up or forgotten before its end.
    unbounded = {"give_up_after": _LONGER_THAN_ANY_HISTORY, "max_in_flight": sys.maxsize}
    tracker = Tracker(line.model_copy(update={"tracking": line.tracking.model_copy(update=unbounded)}))
    batches = [tracker.process(batch) for batch in in_batches(events)]
    batches.append(tracker.finish())
    exits = [group for batch in batches for group in batch.exits]
    count = max((int(group.serial.max()) + 1 for group in exits), default=0)
    ids = np.empty(count, object)
    left = np.zeros((count, len(line.stages)), bool)
    time = np.zeros(left.shape, np.int64)
    signals = np.full((count, len(line.signals)), np.nan)
    readings = np.full((count, len(line.quality)), np.nan)
    for group in exits:
        if group.stage == 0:
            ids[group.serial] = group.part
        left[group.serial, group.stage] = True
        time[group.serial, group.stage] = group.time
        signals[group.serial, line.signal_columns[group.stage]] = group.signals
    for read in (group for batch in batches for group in batch.readings):
        rows, columns = np.nonzero(~np.isnan(read.values))
        readings[read.serial[rows], line.quality_columns[read.stage].start + columns] = read.values[
            rows, columns
        ]
    labels = {code: text for batch in batches for code, text in batch.labels.items()}
    parts = Parts(line, ids.tolist(), left, time, signals, readings, labels)
    return parts if left[:, 0].all() else parts.take(np.flatnonzero(left[:, 0]))
