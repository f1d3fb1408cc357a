"""Each part's signals from the first stage up to the one it has just left, and the latest such rows."""

from collections import deque

import numpy as np
from msgspec import Struct

from koopline_edge.alarms.conditions import rows_of
from koopline_edge.arrays import Floats, Ints, Plain, Times
from koopline_edge.batches import Exits
from koopline_edge.config.line import Line


class Passage(Struct, frozen=True):
    """Exits from one stage, with the signals of all stages so far."""

    stage: int
    order: Ints
    serial: Ints
    part: list[str]
    time: Times
    signals: Floats
    # None on a line without setpoint tags.
    setpoints: Floats | None


class Carrier:
    """Holds each part's values from one stage until the next."""

    def __init__(self, line: Line) -> None:
        self._waiting: list[dict[int, Floats]] = [{} for _ in line.stages]

    def extend(self, exits: Exits, values: Floats) -> Floats:
        stage, serials = exits.stage, exits.serial.tolist()
        if stage:
            waiting = self._waiting[stage]
            values = np.concatenate(([waiting.pop(serial) for serial in serials], values), axis=1)
        if stage + 1 < len(self._waiting):
            self._waiting[stage + 1].update(zip(serials, values, strict=True))
        return values

    def drop(self, stage: int, serial: int) -> None:
        self._waiting[stage].pop(serial, None)

    def snapshot(self) -> Plain:
        return {
            "serials": [list(waiting) for waiting in self._waiting],
            "values": [np.array(list(waiting.values())) for waiting in self._waiting],
        }

    def restore(self, state: Plain) -> None:
        self._waiting = [
            dict(zip(serials, values, strict=True))
            for serials, values in zip(state["serials"], state["values"], strict=True)
        ]


class Trail:
    """The latest rows to leave one stage. They are joined into one array only when something looks back."""

    def __init__(self, length: int) -> None:
        self._length = length
        self._passages: deque[Passage] = deque()
        self._rows = 0

    def add(self, passage: Passage) -> None:
        # Looking back from the new passage's first row must still find a whole trail.
        while self._passages and self._rows - len(self._passages[0].part) >= self._length:
            self._rows -= len(self._passages.popleft().part)
        self._passages.append(passage)
        self._rows += len(passage.part)

    def until(self, order: int, count: int) -> Passage | None:
        """Up to `count` rows that end at `order`."""
        pieces: list[Passage] = []
        for passage in reversed(self._passages):
            end = len(passage.part)
            if passage.order[-1] > order or end > count:
                end = int(passage.order.searchsorted(order, "right"))
                passage = rows_of(passage, slice(max(0, end - count), end))
            if end:
                pieces.append(passage)
                count -= len(passage.part)
            if not count:
                break
        return _join(pieces[::-1]) if pieces else None

    def snapshot(self) -> Plain:
        rows = self.until(np.iinfo(np.int64).max, self._length)
        return {name: getattr(rows, name) for name in Passage.__struct_fields__} if rows else {}

    def restore(self, state: Plain) -> None:
        self._passages.clear()
        self._rows = 0
        if state:
            self.add(Passage(**state))


def _join(pieces: list[Passage]) -> Passage:
    setpoints = [piece.setpoints for piece in pieces if piece.setpoints is not None]
    return Passage(
        pieces[0].stage,
        np.concatenate([piece.order for piece in pieces]),
        np.concatenate([piece.serial for piece in pieces]),
        [part for piece in pieces for part in piece.part],
        np.concatenate([piece.time for piece in pieces]),
        np.concatenate([piece.signals for piece in pieces]),
        np.concatenate(setpoints) if setpoints else None,
    )
