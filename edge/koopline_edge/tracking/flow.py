"""Continuous flow: cut into parts by time at the first stage, and carried to later ones by delay or distance."""

from heapq import heappop, heappush
from math import ceil, isfinite

import numpy as np
from msgspec import Struct, convert, to_builtins

from koopline_edge.arrays import Plain
from koopline_edge.config.track import Track
from koopline_edge.times import SECOND, micros
from koopline_edge.tracking.deadlines import FOR_EVER
from koopline_edge.tracking.floor import LATEST_REPORT, Cue, Floor, Queue
from koopline_edge.tracking.latches import Latches
from koopline_edge.tracking.register import NEVER
from koopline_edge.tracking.station import Station
from koopline_edge.tracking.stream import run_starts

# A part that travelled for longer than this at an unknown speed could be anywhere.
_LONGEST_GUESS = 2 * SECOND


class Slicer(Station):
    """Ends a part at each multiple of `every`, while the line runs and its tags are heard."""

    def __init__(self, floor: Floor, queue: Queue, every: float) -> None:
        super().__init__(floor, 0, queue)
        self._every = micros(every)
        self._silence = max(micros(floor.line.tracking.silence), 3 * self._every)
        # The end of the latest slice in which a tag was heard.
        self._heard = NEVER

    @property
    def earliest_start(self) -> int:
        return self.floor.time - self._every

    @property
    def outlasts_the_source(self) -> bool:
        return self.due <= self._heard

    def cues(self, latches: Latches) -> list[Cue]:
        times = latches.samples.time[self.floor.clocks.is_news(latches.samples)]
        ends = -(-times // self._every) * self._every
        firsts = run_starts(ends)
        firsts = firsts[ends[firsts] > self._heard]
        return list(zip(times[firsts].tolist(), ends[firsts].tolist(), strict=True))

    def hear(self, time: int, news: int) -> None:
        self._heard = news
        self.wake_at(min(self.due, news))

    def fire(self, time: int) -> None:
        if self.floor.running:
            self.depart(self.floor.new_part(time), time, time - self._every, time)
        if time + self._every <= self._heard + self._silence:
            self.wake_at(time + self._every)

    def snapshot(self) -> Plain:
        return super().snapshot() | {"heard": self._heard}

    def restore(self, state: Plain) -> None:
        super().restore(state)
        self._heard = state["heard"]


class _Belt(Struct):
    """How far the belt had moved at a line time, and for how long its speed had been unknown."""

    time: int = 0
    position: float = 0.0
    guessed: int = 0
    speed: float = 1.0
    speed_is_known: bool = True
    running: bool = True


class Conveyor(Station):
    """A part leaves when the belt has moved its length. A fixed delay is a belt whose speed is one."""

    def __init__(self, floor: Floor, stage: int, queue: Queue, track: Track) -> None:
        super().__init__(floor, stage, queue)
        self._length = track.distance * SECOND if track.distance else micros(track.after or 0)
        self._speed_tag = floor.line.tags[track.speed] if track.speed else None
        self._belt = _Belt(speed=0.0, speed_is_known=False) if track.speed else _Belt()
        # Heaps. A message can announce a part before line time gets to it.
        self._announced: list[tuple[int, int]] = []
        self._riding: list[tuple[float, int, int, int]] = []

    def cues(self, latches: Latches) -> list[Cue]:
        return [] if self._speed_tag is None else latches.changed_values(self._speed_tag)

    def hear(self, time: int, news: float) -> None:
        belt = self._move_to(time)
        belt.speed_is_known = isfinite(news)
        if belt.speed_is_known:
            belt.speed = max(news, 0.0)
        self._plan()

    def line_ran(self, time: int) -> None:
        self._move_to(time).running = self.floor.running
        self._plan()

    def approach(self, serial: int, time: int) -> None:
        if time > self.floor.time:
            heappush(self._announced, (time, serial))
        else:
            self._load(serial, time)
        self._plan()

    def fire(self, time: int) -> None:
        if self._announced and self._announced[0][0] <= time:
            start, serial = heappop(self._announced)
            self._load(serial, start)
        else:
            _, serial, start, guessed = heappop(self._riding)
            if self.floor.ledger.next_stage(serial) == self.stage:
                lost = self._reading(time)[1] - guessed > _LONGEST_GUESS
                # A part that was announced too late for its exit gets no value sampled since.
                self.depart(
                    serial, time, start, max(time, self.floor.earliest_cut), sampled=NEVER if lost else time
                )
        self._plan()

    def snapshot(self) -> Plain:
        return super().snapshot() | {
            "belt": to_builtins(self._belt),
            "announced": np.array(self._announced, np.int64),
            "ends": np.array([part[0] for part in self._riding]),
            "riding": np.array([part[1:] for part in self._riding], np.int64),
        }

    def restore(self, state: Plain) -> None:
        super().restore(state)
        self._belt = convert(state["belt"], _Belt)
        self._announced = list(map(tuple, state["announced"].tolist()))
        self._riding = [
            (end, *rest) for end, rest in zip(state["ends"].tolist(), state["riding"].tolist(), strict=True)
        ]

    def _reading(self, time: int) -> tuple[float, int]:
        belt = self._belt
        moving = (time - belt.time) * belt.running
        return belt.position + belt.speed * moving, belt.guessed + (0 if belt.speed_is_known else moving)

    def _move_to(self, time: int) -> _Belt:
        belt = self._belt
        # An empty belt starts again from zero, which keeps its position exact.
        belt.position, belt.guessed = self._reading(time) if self._riding else (0.0, 0)
        belt.time = time
        return belt

    def _load(self, serial: int, time: int) -> None:
        # Parts that were given up on a belt that never moves would otherwise stay for ever.
        while self._riding and self.floor.ledger.next_stage(self._riding[0][1]) != self.stage:
            heappop(self._riding)
        if not self._riding:
            self._move_to(time)
        position, guessed = self._reading(time)
        start = max(time, self.floor.time - LATEST_REPORT)
        heappush(self._riding, (position + self._length, serial, start, guessed))

    def _plan(self) -> None:
        belt, due = self._belt, FOR_EVER
        if self._riding:
            remaining = self._riding[0][0] - belt.position
            if belt.running and belt.speed > 0:
                # The allowance keeps rounding from adding a microsecond.
                due = min(due, belt.time + ceil(min(remaining / belt.speed, FOR_EVER) - 0.01))
            elif remaining <= 0:
                due = belt.time
        self.wake_at(min(due, self._announced[0][0]) if self._announced else due)
