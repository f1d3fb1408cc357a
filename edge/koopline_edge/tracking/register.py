"""Who each recent part is, and when it left each stage.

An id may pass through the line more than once, because a carrier is reused or a part is reworked. Each pass is
a part of its own, with its own serial. The record is a few flat columns, as it spans 100,000 parts.
"""

from array import array
from collections.abc import Iterator

import numpy as np

from koopline_edge.arrays import Plain
from koopline_edge.tracking.packing import unpack_column

NEVER = -(2**62)
_NOBODY = -1
_MOST_PASSES_SEARCHED = 100
_FORGET_EVERY = 1024


class Register:
    def __init__(self, stages: int, remember: int) -> None:
        self.count = 0
        # The serial at the start of the columns.
        self.first = 0
        self.ids: list[str] = []
        self.entered = array("q")
        self.earlier = array("q")
        # The stage that each part will leave next. It is the number of stages once the part is off the line.
        self.next_stage = array("q")
        self.left = [array("q") for _ in range(stages)]
        self.newest: dict[str, int] = {}
        self._former_ids: dict[int, list[str]] = {}
        self.remember = remember

    @property
    def oldest(self) -> int:
        return max(0, self.count - self.remember)

    def enter(self, part: str, time: int) -> int:
        serial = self.count
        self.count += 1
        self.ids.append(part)
        self.entered.append(time)
        self.earlier.append(self.newest.get(part, _NOBODY))
        self.next_stage.append(0)
        for times in self.left:
            times.append(NEVER)
        self.newest[part] = serial
        if serial % _FORGET_EVERY == 0:
            self._forget()
        return serial

    def find(self, part: str) -> int | None:
        """The latest pass of an id."""
        serial = self.newest.get(part, _NOBODY)
        return serial if serial >= 0 and serial >= self.count - self.remember else None

    def is_repeat(self, serial: int) -> bool:
        return self.earlier[serial - self.first] != _NOBODY

    def passes(self, serial: int) -> Iterator[int]:
        """A part, then the earlier passes of its id, newest first."""
        oldest = self.oldest
        for _ in range(_MOST_PASSES_SEARCHED):
            if serial < oldest:
                return
            yield serial
            serial = self.earlier[serial - self.first]

    def rename(self, serial: int, part: str) -> None:
        """The part goes by a new id from here on, and still answers to the old one."""
        self._former_ids.setdefault(serial, []).append(self.ids[serial - self.first])
        self.ids[serial - self.first] = part
        self.newest[part] = serial

    def snapshot(self) -> Plain:
        return {
            "first": self.first,
            "ids": self.ids,
            "former_ids": list(self._former_ids.items()),
            "shared_ids": {part: self.newest[part] for part in self._renamed_ids() if part in self.newest},
            "entered": np.array(self.entered),
            "earlier": np.array(self.earlier),
            "next_stage": np.array(self.next_stage, np.int8),
            "left": [np.array(times) for times in self.left],
        }

    def restore(self, state: Plain) -> None:
        self.first, self.ids = state["first"], state["ids"]
        self.count = self.first + len(self.ids)
        self._former_ids = dict(state["former_ids"])
        self.entered = unpack_column(state["entered"])
        self.earlier = unpack_column(state["earlier"])
        self.next_stage = unpack_column(state["next_stage"])
        self.left = [unpack_column(times) for times in state["left"]]
        self.newest = dict(zip(self.ids, range(self.first, self.count), strict=True)) | state["shared_ids"]

    def _renamed_ids(self) -> Iterator[str]:
        """The ids whose latest pass cannot be told from the order of serials."""
        for serial, former in self._former_ids.items():
            yield from (*former, self.ids[serial - self.first])

    def _forget(self) -> None:
        gone = self.oldest - self.first
        for serial, latest in enumerate(self.ids[:gone], self.first):
            for part in (latest, *self._former_ids.pop(serial, ())):
                if self.newest.get(part) == serial:
                    del self.newest[part]
        del self.ids[:gone]
        for column in (self.entered, self.earlier, self.next_stage, *self.left):
            del column[:gone]
        self.first += gone
