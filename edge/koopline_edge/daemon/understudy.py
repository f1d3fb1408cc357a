"""A model that follows the line's records without publishing, so that it can be judged or take over at once."""

import time
from pathlib import Path

import numpy as np

from koopline_edge import plain
from koopline_edge.arrays import Plain
from koopline_edge.config.line import Line
from koopline_edge.estimation.estimator import Estimator
from koopline_edge.estimation.model import Model
from koopline_edge.store.records import read_log, to_tracked
from koopline_edge.store.store import Store
from koopline_edge.vetting import blamed_on_model

# Finished parts that a new model sees, besides those in flight, to fill its averages and its gauge feedback.
WARM_UP_PARTS = 2000


def warm_up_position(folder: Path) -> int:
    """Where in the records a new model begins. It reads the disk on its own, so a thread can run it."""
    start, first_serial = 0, None
    for start, record in read_log(folder, "records", newest_first=True):  # noqa: B007
        if "messages" in record:
            continue
        if first_serial is None:
            first_serial = record["oldest_in_flight"] - WARM_UP_PARTS
        if any(group["stage"] == 0 and group["serial"][0] <= first_serial for group in record["exits"]):
            break
    return start


class Understudy:
    def __init__(self, model: Model, line: Line, store: Store, position: int) -> None:
        self.model, self.line = model, line
        self.estimator = Estimator(model, line)
        self._store = store
        self._position = position
        # Earlier readings may have been among those it was trained on, so they say nothing of its accuracy.
        self._judged_from = store.records.end
        # By quality index: the count of readings, and the squared errors of the running model and of this one.
        self._totals = np.zeros((3, len(line.quality)))

    def follow(self, seconds: float) -> bool:
        """Works for about so long, and says whether it has caught up with the line."""
        deadline, records = time.perf_counter() + seconds, self._store.records
        while time.perf_counter() < deadline and (entry := self._store.read(records, self._position)):
            self._position = entry.end
            if entry.body and "messages" not in (record := plain.decode(entry.body)):
                with blamed_on_model(self.model):
                    self._take(record, judged=entry.position >= self._judged_from)
        return self._position >= records.end

    def status(self) -> Plain:
        """Root mean square errors on the same readings."""
        counts = self._totals[0]
        running, own = np.sqrt(self._totals[1:] / np.maximum(counts, 1)).tolist()
        scores = zip(self.line.quality, counts.astype(int).tolist(), own, running, strict=True)
        return {
            "model": self.model.bundle.id,
            "quality": {
                name: {"readings": count, "error": error, "running_model_error": other}
                for name, count, error, other in scores
                if count
            },
        }

    def _take(self, record: Plain, *, judged: bool) -> None:
        estimated = self.estimator.process(to_tracked(record))
        if not judged:
            return
        for compared, stored in zip(estimated.compared, record["readings"], strict=True):
            readings = compared.readings
            errors = (np.array([stored["published"], compared.value]) - readings.values) ** 2
            counted = ~np.isnan(errors).any(axis=0) & np.isnan(readings.replaces)
            columns = self.line.quality_columns[readings.stage]
            self._totals[0, columns] += counted.sum(axis=0)
            self._totals[1:, columns] += np.where(counted, errors, 0).sum(axis=1)
