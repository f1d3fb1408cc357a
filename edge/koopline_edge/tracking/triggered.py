"""A machine that reports its parts by an id tag, a counter or trigger, or both."""

from math import isfinite

import numpy as np
from msgspec import Struct, convert, to_builtins

from koopline_edge.arrays import Plain
from koopline_edge.batches import SCRAPPED
from koopline_edge.config.track import Machine, ParallelMachine, Track
from koopline_edge.times import SECOND, micros
from koopline_edge.tracking.counter import PartCounter
from koopline_edge.tracking.deadlines import FOR_EVER
from koopline_edge.tracking.floor import Cue, Floor, Queue
from koopline_edge.tracking.latches import Latches
from koopline_edge.tracking.register import NEVER
from koopline_edge.tracking.station import Station
from koopline_edge.tracking.stream import run_starts

# The line's first samples all come within this time.
_OPENING = SECOND

# When the samples were taken, when a signal last changed before them, and what the id, counter, former id and
# scrap tags then held.
_News = tuple[int, int, list[float]]


class _State(Struct):
    counter: PartCounter
    scrap_counter: PartCounter
    # The id in the machine, the one that it had before, since when, and whether that part has yet to leave.
    part: str | None = None
    was: str | None = None
    since: int = NEVER
    inside: bool = False
    # Whether the id was there on connecting, in which case its part may have left long ago.
    found: bool = False
    last_change: int = NEVER
    last_exit: int = NEVER
    last_serial: int | None = None


class Triggered(Station):
    def __init__(
        self,
        floor: Floor,
        stage: int,
        queue: Queue,
        track: Track,
        machine: Machine,
        upstream: list["Triggered"],
    ) -> None:
        super().__init__(floor, stage, queue, machine.tags if isinstance(machine, ParallelMachine) else None)
        tags = floor.line.tags
        names = machine.id, machine.done or machine.fifo, machine.was, machine.scrap
        self._control_tags = np.array([tags[name] if name else len(tags) for name in names])
        self._heard_tags = [tags[name] for name in names if name]
        self._has_id, self._has_counter = bool(machine.id), bool(machine.done or machine.fifo)
        self._holds_several = bool(machine.fifo) and not self.starts_parts
        before = [each.track for each in floor.line.stages[:stage]]
        comes_with_id = bool(machine.was) or any(not each or each.text_tags for each in before)
        self.takes_from_queue = not self.starts_parts and (
            bool(machine.fifo) or not (machine.id and comes_with_id)
        )
        self._at_least, self._at_most = (
            micros(track.at_least),
            micros(track.at_most) if track.at_most else FOR_EVER,
        )
        self._no_id = track.no_id
        self._upstream = upstream
        self._state = _State(PartCounter(), PartCounter())

    @property
    def earliest_start(self) -> int:
        return super().earliest_start if self._holds_several else self._state.last_exit

    def occupied_since(self) -> int:
        return self._state.since if self._state.inside else FOR_EVER

    def has_held(self, part: str, time: int) -> bool:
        """Whether a part is in the machine, and already was at a line time."""
        return self._state.part == part and self.occupied_since() <= time

    def cues(self, latches: Latches) -> list[Cue]:
        samples, rows = latches.samples, latches.changes(self._heard_tags)
        changes = np.array([self._state.last_change])
        if self._has_id and self._has_counter:
            changes = np.append(changes, samples.time[latches.changes(self.signal_tags.tolist())])
            self._state.last_change = int(changes[-1])
        if not len(rows):
            return []
        starts = run_starts(samples.time[rows])
        times = samples.time[rows[starts]]
        sampled = np.maximum.reduceat(samples.sampled[rows], starts)
        changed = changes[np.maximum(np.searchsorted(changes, times) - 1, 0)]
        news = zip(
            sampled.tolist(), changed.tolist(), latches.at(self._control_tags, times).tolist(), strict=True
        )
        return list(zip(times.tolist(), news, strict=True))

    def hear(self, time: int, news: _News) -> None:
        sampled, changed, (code, count, was, scrapped) = news
        state, initial = self._state, sampled == NEVER
        opening = time < self.floor.began + _OPENING
        cycles = state.counter.count(count, initial=initial, opening=opening)
        if self._has_id:
            # A source that goes down says nothing of the part.
            if isfinite(code) or not initial:
                cycles = self._hear_id(time, sampled, self._text(code), cycles, worked=changed > state.since)
                state.was = self._text(was) or (state.was if state.since < time else None)
            if cycles and (state.inside or (state.part and not initial)):
                self._leave(time, time, sampled)
            elif cycles:
                self.floor.output.counts["triggers without a part"] += 1
        else:
            for cycle in range(cycles, 0, -1):
                # Only the last of several cycles was seen: the values of the others are gone.
                self._leave(time, time, sampled if cycle == 1 else NEVER)
        if state.scrap_counter.count(scrapped, initial=initial, opening=opening) and not initial:
            self._scrap(time, sampled)

    def end(self) -> None:
        state = self._state
        if state.inside and not state.found and not self._has_counter:
            last = max(state.since, self.floor.time)
            self._leave(last, last, last)

    def hand_over(self, part: str, time: int) -> None:
        """An id may linger in its tag. If a later stage is done with that part, it has left this one."""
        if self._state.inside and self._state.part == part:
            self._leave(time, time, time)

    def snapshot(self) -> Plain:
        return super().snapshot() | {"state": to_builtins(self._state)}

    def restore(self, state: Plain) -> None:
        super().restore(state)
        self._state = convert(state["state"], _State)

    def _hear_id(self, time: int, sampled: int, part: str | None, cycles: int, *, worked: bool) -> int:
        """Follows the id tag, and returns the cycles that are left for the part that it now names."""
        state = self._state
        # Some machines clear the id just before they count the part.
        if part == state.part or (part is None and state.inside and self._has_counter):
            return cycles
        if cycles and state.inside and worked:
            # One scan counted the old part and loaded the next.
            self._leave(time, time, sampled if cycles == 1 else NEVER)
            cycles = 0
        elif state.inside and not (self._has_counter and state.found):
            self._leave(
                time, time - 1, sampled if sampled == NEVER else sampled - 1, missed=self._has_counter
            )
        state.part, state.since, state.inside, state.found = part, time, part is not None, sampled == NEVER
        return cycles

    def _text(self, code: float) -> str | None:
        text = self.floor.labels.get(code) if isfinite(code) else None
        return None if text in self._no_id else text

    def _leave(self, time: int, cut: int, sampled: int, *, missed: bool = False) -> None:
        state = self._state
        start = max(state.since, state.last_exit) if state.since < cut else state.last_exit
        left = time if sampled == NEVER else min(time, sampled + time - cut)
        state.inside, state.last_exit, state.last_serial = False, time, None
        if self.takes_from_queue:
            head = self._oldest_waiting(left)
            if head is None:
                self.floor.output.counts["triggers without a part"] += 1
                return
            serial, start = head[0], head[1] if self._holds_several else max(start, head[1])
        else:
            serial = self._identify(time, left)
        register = self.floor.ledger.register
        if state.part and register.ids[serial - register.first] != state.part:
            register.rename(serial, state.part)
        if missed or sampled == NEVER:
            self.floor.output.counts["missed triggers"] += 1
        state.last_serial = serial
        self.depart(
            serial, left, start, cut, sampled=sampled, occupied=self._has_id and not self._holds_several
        )

    def _identify(self, time: int, left: int) -> int:
        part = self._state.was or self._state.part
        if part is None:
            return self.floor.new_part(left)
        for machine in self._upstream:
            machine.hand_over(part, time)
        return self.floor.part_called(part, self.stage, left)

    def _oldest_waiting(self, time: int) -> tuple[int, int] | None:
        queue, floor = self.queue, self.floor
        while (head := queue.head()) and time - head[1] > self._at_most:
            floor.ledger.close(head[0], floor.arrival, "it missed its trigger")
        head = queue.next_to_leave()
        return head if head and time - head[1] >= self._at_least else None

    def _scrap(self, time: int, sampled: int) -> None:
        if self._state.inside:
            self._leave(time, time, sampled)
        if self._state.last_serial is not None:
            self.floor.ledger.close(self._state.last_serial, self.floor.arrival, SCRAPPED)
