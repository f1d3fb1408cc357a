"""Matches readings that carry a time and no id to the part that was sampled."""

from array import array
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Callable
from itertools import pairwise
from statistics import median

import numpy as np

from koopline_edge.arrays import Floats, Plain
from koopline_edge.times import SECOND
from koopline_edge.tracking.deadlines import FOR_EVER
from koopline_edge.tracking.floor import Cue, Floor, Follower
from koopline_edge.tracking.latches import Latches
from koopline_edge.tracking.packing import unpack_column
from koopline_edge.tracking.stream import run_starts

_MOST_WAITING = 1000
_FORGET_EVERY = 1024
# An exit is given this long to follow its reading, as a row of values takes a moment to end.
_LEAST_WAIT = SECOND // 2
_GAPS_FOR_CYCLE = 5
_CYCLE_BEFORE_ANY_IS_SEEN = 60 * SECOND


class Matcher(Follower):
    """For one stage. A reading goes to the part that was alone in the stage, or else to the nearest exit."""

    def __init__(self, floor: Floor, stage: int) -> None:
        super().__init__(floor)
        self._stage = stage
        self._tags = [floor.line.tags[name] for name in floor.line.stages[stage].quality]
        # On a stage whose id tag shows it, since when the present part has been there, or FOR_EVER.
        self.occupied_since: Callable[[], int] | None = None
        self.first_stage = self
        # The remembered exits in line-time order.
        self._exits, self._starts, self._serials = array("q"), array("q"), array("q")
        self._waiting: deque[tuple[int, Floats]] = deque()

    @property
    def last_exit(self) -> int:
        """FOR_EVER until there is one."""
        return self._exits[-1] if self._exits else FOR_EVER

    def record(self, serial: int, start: int, time: int) -> None:
        """A part was in the stage from `start` and left at `time`."""
        place = len(self._exits)
        if place and time < self._exits[-1]:
            place = bisect_right(self._exits, time)
        self._exits.insert(place, time)
        self._starts.insert(place, start)
        self._serials.insert(place, serial)
        if len(self._exits) % _FORGET_EVERY == 0:
            self._forget()
        if self._waiting:
            self.fire(self.floor.time)

    def cues(self, latches: Latches) -> list[Cue]:
        samples = latches.samples[latches.rows(self._tags)]
        if not len(samples):
            return []
        starts = run_starts(samples.time, samples.sampled)
        values = np.full((len(starts), len(self._tags)), np.nan)
        rows = np.repeat(np.arange(len(starts)), np.diff(starts, append=len(samples)))
        values[rows, samples.tag - self._tags[0]] = samples.value
        news = zip(samples.sampled[starts].tolist(), values, strict=True)
        return list(zip(samples.time[starts].tolist(), news, strict=True))

    def hear(self, time: int, news: tuple[int, Floats]) -> None:
        due = self._match(*news, time)
        if due is not None:
            self._waiting.append(news)
            self.wake_at(min(self.due, due))
            if len(self._waiting) > _MOST_WAITING:
                self._waiting.popleft()
                self.floor.output.counts["readings without a part"] += 1

    def fire(self, time: int) -> None:
        waiting, self._waiting = self._waiting, deque()
        self.wake_at(FOR_EVER)
        for reading in waiting:
            self.hear(time, reading)

    def snapshot(self) -> Plain:
        return super().snapshot() | {
            "exits": [np.array(column) for column in (self._exits, self._starts, self._serials)],
            "waiting": list(self._waiting),
        }

    def restore(self, state: Plain) -> None:
        super().restore(state)
        self._exits, self._starts, self._serials = map(unpack_column, state["exits"])
        self._waiting = deque(map(tuple, state["waiting"]))

    def _match(self, sampled: int, values: Floats, now: int) -> int | None:
        """Passes a reading on, or says until when a better exit may yet come."""
        exits, floor = self._exits, self.floor
        after = bisect_left(exits, sampled)
        place: int | None
        if after < len(exits) and self._starts[after] <= sampled:
            place = after
        elif self.occupied_since:
            if after == len(exits) and self.occupied_since() <= sampled:
                return FOR_EVER
            place = after - 1 if after else None
        else:
            if after == len(exits):
                due = sampled + max(sampled - exits[-1], _LEAST_WAIT) if exits else FOR_EVER
                if now < due:
                    return due
            place = self._nearest(sampled, after)
        if place is None:
            floor.output.counts["readings without a part"] += 1
        else:
            floor.ledger.gauges.read(self._stage, self._serials[place], sampled, floor.arrival, values)
        return None

    def _nearest(self, sampled: int, after: int) -> int | None:
        """The nearest exit, unless it is a whole cycle away, so that the reading is of a part that was not seen."""
        exits = self._exits
        place = min(
            range(max(after - 1, 0), min(after + 1, len(exits))), key=lambda at: abs(exits[at] - sampled)
        )
        cycle = self._cycle(place) or self.first_stage._cycle(len(self.first_stage._exits) - 1)
        return (
            place
            if abs(exits[place] - sampled) < max(cycle or _CYCLE_BEFORE_ANY_IS_SEEN, _LEAST_WAIT)
            else None
        )

    def _cycle(self, place: int) -> float:
        gaps = [
            end - start for start, end in pairwise(self._exits[max(0, place - _GAPS_FOR_CYCLE) : place + 1])
        ]
        return median(gaps) if gaps else 0

    def _forget(self) -> None:
        oldest = self.floor.ledger.register.oldest
        gone = next((place for place, serial in enumerate(self._serials) if serial >= oldest), 0)
        for column in (self._exits, self._starts, self._serials):
            del column[:gone]
