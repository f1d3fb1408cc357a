"""When to stop waiting for a part's signals, and for the part itself.

One line has seconds between its stages and another has days, so both deadlines follow what the line has shown
so far, unless the line file sets them. All times here are arrivals.
"""

from collections import OrderedDict
from collections.abc import Iterator
from heapq import heapify, heappop, heappush

from koopline_edge.arrays import Plain
from koopline_edge.config.track import Tracking
from koopline_edge.times import SECOND, micros
from koopline_edge.tracking.packing import pack_numbers, unpack_numbers

FOR_EVER = 2**62
_LEAST_PATIENCE = 5 * SECOND
_PATIENCE_MARGIN = 3
_PATIENCE_DECAY = 0.98
_LEAST_OVERDUE = 600 * SECOND
_OVERDUE_MARGIN = 10
_TRANSIT_DECAY = 0.999
_ABANDONED = 90 * 86_400 * SECOND
_SWEEP = 10 * SECOND


class Deadlines:
    def __init__(self, stages: int, settings: Tracking) -> None:
        self._score_within = settings.score_within and micros(settings.score_within)
        self._give_up_after = settings.give_up_after and micros(settings.give_up_after)
        self._sweep = max(1, min(_SWEEP, self._give_up_after // 10)) if self._give_up_after else _SWEEP
        # Nothing falls due before this.
        self.next = 0
        self._next_sweep = 0
        # For each stage, the parts that will leave it next, and since when, oldest first.
        self.waiting: list[OrderedDict[int, int]] = [OrderedDict() for _ in range(stages)]
        # For each stage, the highest serial that was seen there, and the longest recent wait for a part.
        self.furthest = [-1] * stages
        self._transit = [0.0] * stages
        # For each stage, the longest recent gap between the messages of one part.
        self._gap = [0.0] * stages
        self._due: dict[int, int] = {}
        self._queue: list[tuple[int, int]] = []

    def patience(self, stage: int) -> int:
        """How long after a part's last message the stage is scored with what there is."""
        return int(self._score_within or max(_LEAST_PATIENCE, _PATIENCE_MARGIN * self._gap[stage]))

    def saw_gap(self, stage: int, gap: int) -> None:
        self._gap[stage] = max(gap, self._gap[stage])

    def saw_transit(self, stage: int, transit: int) -> None:
        """A part got through a stage. With each one, the waits of the past count for a little less."""
        self._transit[stage] = max(transit, self._transit[stage] * _TRANSIT_DECAY)
        self._gap[stage] *= _PATIENCE_DECAY

    def set(self, serial: int, due: int) -> None:
        self._due[serial] = due
        heappush(self._queue, (due, serial))
        self.next = min(self.next, due)
        if len(self._queue) > 2 * len(self._due) + 1000:
            self._requeue()

    def clear(self, serial: int) -> None:
        self._due.pop(serial, None)

    def passed(self, arrival: int) -> Iterator[tuple[int, int]]:
        """Each deadline for signals before `arrival`, and its part."""
        while self._queue and self._queue[0][0] < arrival:
            due, serial = heappop(self._queue)
            if self._due.get(serial) == due:
                del self._due[serial]
                yield due, serial
        self.next = min(self._next_sweep, self._queue[0][0] if self._queue else FOR_EVER)

    def overdue(self, arrival: int) -> list[int]:
        """The parts to give up. By default later parts must have overtaken them, so a pause loses nobody."""
        if arrival <= self._next_sweep:
            return []
        self._next_sweep = arrival + self._sweep
        lost = []
        for stage, waiting in enumerate(self.waiting):
            limit = self._give_up_after or max(_LEAST_OVERDUE, _OVERDUE_MARGIN * self._transit[stage])
            for serial, since in waiting.items():
                overtaken = self._give_up_after or serial < self.furthest[stage]
                if arrival - since <= (limit if overtaken else max(limit, _ABANDONED)):
                    break
                if serial not in self._due:
                    lost.append(serial)
        return lost

    def excuse(self, start: int, end: int) -> None:
        """Lets a stretch of time count against no part's journey."""
        for waiting in self.waiting:
            waiting.update({serial: min(end, since + end - start) for serial, since in waiting.items()})

    def postpone(self, start: int, end: int) -> None:
        """Lets a stretch of time count against no deadline at all."""
        self.excuse(start, end)
        self._due = {serial: due + end - start for serial, due in self._due.items()}
        self._requeue()

    def snapshot(self) -> Plain:
        return {
            "next_sweep": self._next_sweep,
            "waiting": [pack_numbers(waiting) for waiting in self.waiting],
            "furthest": self.furthest,
            "transit": self._transit,
            "gap": self._gap,
            "due": pack_numbers(self._due),
        }

    def restore(self, state: Plain) -> None:
        self.next, self._next_sweep = 0, state["next_sweep"]
        self.waiting = [unpack_numbers(waiting) for waiting in state["waiting"]]
        self.furthest, self._transit, self._gap = state["furthest"], state["transit"], state["gap"]
        self._due = dict(unpack_numbers(state["due"]))
        self._requeue()

    def _requeue(self) -> None:
        self._queue = [(due, serial) for serial, due in self._due.items()]
        heapify(self._queue)
