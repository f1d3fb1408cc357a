"""What every way of following parts through a stage has in common: sending a part on with its values."""

import numpy as np

from koopline_edge.arrays import Floats, Plain
from koopline_edge.tracking.deadlines import FOR_EVER
from koopline_edge.tracking.floor import LATEST_REPORT, Floor, Follower, Queue
from koopline_edge.tracking.latches import Latches
from koopline_edge.tracking.latest import context_tags, to_context
from koopline_edge.tracking.register import NEVER
from koopline_edge.tracking.series import Series


class Station(Follower):
    """Follows the parts through one machine of a stage.

    Which part left when is decided one part at a time. Their values are looked up afterwards, all at once.
    """

    def __init__(
        self, floor: Floor, stage: int, queue: Queue, own_tags: dict[str, str] | None = None
    ) -> None:
        super().__init__(floor)
        line = floor.line
        self.stage, self.queue = stage, queue
        signals = line.stages[stage].signals
        own = {line.tags[name]: line.tags[tag] for name, tag in (own_tags or {}).items()}
        tags = [*(line.tags[name] for name in signals), *context_tags(line, stage)]
        self._tags = np.array([own.get(tag, tag) for tag in tags])
        self.signal_tags = self._tags[: len(signals)]
        self.starts_parts = not any(before.signals or before.track for before in line.stages[:stage])
        self._aggregates = [
            (column, signal.aggregate, Series())
            for column, signal in enumerate(signals.values())
            if signal.aggregate != "last" and not signal.categorical
        ]
        self.takes_from_queue = False
        self._unknown = np.full(len(tags), np.nan)
        self._windows: list[tuple[int, int, int]] = []
        self._vectors: list[Floats] = []

    def approach(self, serial: int, time: int) -> None:
        """A part has left the stage before."""

    def line_ran(self, time: int) -> None:
        """The line has stopped or started."""

    @property
    def earliest_start(self) -> int:
        """The earliest line time that a part yet to leave may have come."""
        head = self.queue.head()
        return head[1] if head else FOR_EVER

    def depart(
        self, serial: int, time: int, start: int, cut: int, *, sampled: int = FOR_EVER, occupied: bool = False
    ) -> None:
        """A part leaves at `time` with the values held at `cut`, unless they were sampled after `sampled`.

        NEVER for `sampled` says that it passed unseen. `occupied` says that it was alone in the stage from `start`.
        """
        floor, width = self.floor, len(self.signal_tags)
        vector = self._unknown.copy()
        self._windows.append((start, cut, sampled - 1 if sampled == NEVER else sampled))
        self._vectors.append(vector)
        ledger, floor.cut = floor.ledger, cut
        floor.exit_times[serial * ledger.stages + self.stage] = time
        ledger.visits.get(serial, {}).pop(self.stage, None)
        ledger.visit(
            serial, self.stage, floor.clocks.stamp(time), floor.arrival, vector[:width], vector[width:], True
        )
        floor.record_stay[self.stage](serial, start if occupied else time, min(time, cut))

    def fill(self, latches: Latches) -> None:
        """Gives the parts that left during a release their values."""
        samples, width = latches.samples, len(self.signal_tags)
        for column, _, series in self._aggregates:
            changes = latches.changes([self._tags[column]])
            series.extend(samples.time[changes], samples.value[changes])
        if self._windows:
            start, cut, sampled = np.array(self._windows).T
            start = np.clip(start, self.floor.began, cut)
            values = latches.at(self._tags, cut, sampled)
            for column, how, series in self._aggregates:
                values[:, column] = np.where(sampled >= cut, series.aggregate(how, start, cut), np.nan)
            values[:, width:] = to_context(self.floor.line, values[:, width:])
            for vector, row in zip(self._vectors, values, strict=True):
                vector[:] = row
            self._windows, self._vectors = [], []
        if self._aggregates:
            needed_from = min(self.earliest_start, self.floor.time) - 2 * LATEST_REPORT
            for _, _, series in self._aggregates:
                series.forget_before(needed_from)

    def snapshot(self) -> Plain:
        return super().snapshot() | {"series": [series.snapshot() for _, _, series in self._aggregates]}

    def restore(self, state: Plain) -> None:
        super().restore(state)
        for (_, _, series), saved in zip(self._aggregates, state["series"], strict=True):
            series.restore(saved)
