"""The latest exits and readings of each stage, as they stood at any place in the order of the present batch.

Advice looks back from the row that it is working on and never past it, so a batch's cut changes nothing.
"""

from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

from koopline_edge.arrays import Bools, Floats, Ints, Plain, Times
from koopline_edge.batches import Estimated, Status
from koopline_edge.config.line import Line

KEPT = 192
_MOST_UNJOINED = 64


class ExitRows(NamedTuple):
    order: Ints
    serial: Ints
    time: Times
    status: Ints
    late: Bools
    enabled: Bools
    signals: Floats
    setpoints: Floats
    # For the stage's own quality indices.
    value: Floats
    correction: Floats
    target: Floats
    lower: Floats
    upper: Floats


class ReadingRows(NamedTuple):
    order: Ints
    serial: Ints
    values: Floats


Rows = TypeVar("Rows", ExitRows, ReadingRows)


class Log(Generic[Rows]):
    """Adding only keeps a reference. Rows are joined when they are asked for, which is seldom."""

    def __init__(self, kind: type[Rows]) -> None:
        self._kind: type[Rows] = kind
        self._joined: list[Any] = [np.empty(0, int) for _ in kind._fields]
        self._added: list[Rows] = []

    def add(self, rows: Rows) -> None:
        self._added.append(rows)
        if len(self._added) > _MOST_UNJOINED:
            self._join()

    def recent(self, order: int, count: int = KEPT, after: int = -1) -> Rows:
        """At most `count` rows, up to `order` and later than `after`."""
        self._join()
        first, end = self._joined[0].searchsorted((after, order), side="right").tolist()
        rows = slice(max(first, end - min(count, KEPT)), end)
        return self._kind._make([column[rows] for column in self._joined])

    def snapshot(self) -> Plain:
        self._join()
        return {name: column[-KEPT:] for name, column in zip(self._kind._fields, self._joined, strict=True)}

    def restore(self, state: Plain) -> None:
        self._joined, self._added = [state[name] for name in self._kind._fields], []

    def _join(self) -> None:
        if self._added:
            kept = [[column[-KEPT:] for column in self._joined]] if len(self._joined[0]) else []
            self._joined = [np.concatenate(pieces) for pieces in zip(*kept, *self._added, strict=True)]
            self._added = []


class Journal:
    def __init__(self, line: Line) -> None:
        self.exits = [Log(ExitRows) for _ in line.stages]
        self.readings = [Log(ReadingRows) for _ in line.stages]
        self._widths = [len(stage.quality) for stage in line.stages]

    def record(self, estimated: Estimated, late: list[Bools]) -> None:
        for scored, is_late in zip(estimated.scored, late, strict=True):
            exits = scored.exits
            own = np.s_[:, : self._widths[exits.stage]]
            facts = (exits.order, exits.serial, exits.time, scored.status, is_late, exits.enabled)
            quality = (scored.value[own], scored.correction[own], scored.target[own], scored.lower[own])
            self.exits[exits.stage].add(
                ExitRows(*facts, exits.signals, exits.setpoints, *quality, scored.upper[own])
            )
        for read in estimated.tracked.readings:
            self.readings[read.stage].add(ReadingRows(read.order, read.serial, read.values))

    def latest(self, stage: int, order: int) -> tuple[int, Floats]:
        """The status and signals of the last part to have left the stage by then."""
        rows = self.exits[stage].recent(order, 1)
        return (int(rows.status[0]), rows.signals[0]) if len(rows.order) else (Status.NONE, np.empty(0))

    def snapshot(self) -> Plain:
        return {
            "exits": [log.snapshot() for log in self.exits],
            "readings": [log.snapshot() for log in self.readings],
        }

    def restore(self, state: Plain) -> None:
        for exits, saved in zip(self.exits, state["exits"], strict=True):
            exits.restore(saved)
        for readings, saved in zip(self.readings, state["readings"], strict=True):
            readings.restore(saved)
