"""A stage without `track` whose values come as tags: each row of values is one part, as in a history file.

A row is the samples that come together. It ends when one of its tags is heard again, or after a short pause.
"""

from itertools import pairwise
from math import isfinite

import numpy as np
from msgspec import Struct, convert, structs, to_builtins

from koopline_edge.arrays import Bools, Plain
from koopline_edge.times import SECOND
from koopline_edge.tracking.deadlines import FOR_EVER
from koopline_edge.tracking.floor import Cue, Floor, Queue
from koopline_edge.tracking.latches import Latches
from koopline_edge.tracking.register import NEVER
from koopline_edge.tracking.station import Station
from koopline_edge.tracking.stream import Stream, run_starts

ROW_PAUSE = SECOND // 10

# When the samples were taken, their tags, and the value of the line's part tag.
_News = tuple[int, list[int], float]


def separate_repeats(samples: Stream, is_reading: Bools) -> Stream:
    """Rows may share a stamp. All but the last are moved back a microsecond or so, to keep their own values."""
    rows = np.flatnonzero(samples.time == samples.sampled)
    rows = rows[np.argsort(samples.tag[rows], kind="stable")]
    starts = run_starts(samples.tag[rows], samples.time[rows])
    if len(starts) == len(rows):
        return samples
    rank = np.arange(len(rows)) - np.repeat(starts, np.diff(starts, append=len(rows)))
    # A value that is merely delivered again begins no row.
    is_new = (rank == 0) | (samples.value[rows] != np.roll(samples.value[rows], 1))
    rows, repeats, rank = rows[is_new], rows[~is_new], rank[is_new]
    stamps, stamp_of = np.unique(samples.time[rows], return_inverse=True)
    last_rank = np.zeros(len(stamps), np.int64)
    np.maximum.at(last_rank, stamp_of, rank * ~is_reading[samples.tag[rows]])
    time = samples.time.copy()
    time[rows] -= np.maximum(last_rank[stamp_of] - rank, 0)
    sampled = np.where(is_reading[samples.tag], samples.sampled + time - samples.time, samples.sampled)
    order = np.argsort(time, kind="stable")
    return structs.replace(samples, time=time, sampled=sampled)[order[~np.isin(order, repeats)]]


class _State(Struct):
    # The tags that have ever been heard, and the line time since which that has been most of them.
    heard: set[int]
    ready_since: int = FOR_EVER
    # The open row's tags, time, end unless more is heard, and id.
    tags: set[int] = set()
    time: int = NEVER
    ends: int = FOR_EVER
    part: str | None = None
    last_id: str | None = None
    last_cut: int = NEVER
    # Whether the stage's values go with the row of the stage before, rather than come in rows of their own.
    in_step: bool | None = None
    # In that case, the parts about to leave, with when their rows began and ended.
    following: list[tuple[int, int, int]] = []


class Rows(Station):
    def __init__(self, floor: Floor, stage: int, queue: Queue, named: list[bool]) -> None:
        """`named` says for each stage whether messages have named parts there."""
        super().__init__(floor, stage, queue)
        line = floor.line
        self._named = named
        self._part_tag = line.tags[line.part] if line.part else len(line.tags)
        self.takes_from_queue = not self.starts_parts
        self._state = _State(set())

    @property
    def earliest_start(self) -> int:
        return min(self._state.last_cut, super().earliest_start)

    def cues(self, latches: Latches) -> list[Cue]:
        rows = latches.rows(self.signal_tags.tolist())
        samples = latches.samples[np.sort(np.concatenate([rows, latches.changes([self._part_tag])]))]
        if not len(samples):
            return []
        starts = run_starts(samples.time, samples.is_initial.view(np.int8))
        tags, bounds = samples.tag.tolist(), [*starts.tolist(), len(samples)]
        groups = (tags[start:end] for start, end in pairwise(bounds))
        codes = latches.at(np.array([self._part_tag]), samples.time[starts])[:, 0]
        news = zip(samples.sampled[starts].tolist(), groups, codes.tolist(), strict=True)
        return list(zip(samples.time[starts].tolist(), news, strict=True))

    def hear(self, time: int, news: _News) -> None:
        sampled, tags, code = news
        state = self._state
        if len(state.heard) < len(self.signal_tags):
            state.heard |= set(tags) - {self._part_tag}
            if 2 * len(state.heard) > len(self.signal_tags):
                state.ready_since = min(state.ready_since, time)
        part = self.floor.labels.get(code) if self._part_tag in tags and isfinite(code) else None
        is_new_part, state.last_id = part not in (None, state.last_id), part or state.last_id
        if sampled == NEVER or (state.in_step and state.last_id is None):
            return
        if not state.tags.isdisjoint(tags):
            self._close(time - 1)
        if not self.floor.running:
            return
        if is_new_part:
            state.part, state.time = part, sampled
        elif not state.tags:
            state.time = sampled
        state.tags.update(tags)
        state.ends = time + ROW_PAUSE
        self._plan()

    def fire(self, time: int) -> None:
        state = self._state
        if state.following and state.following[0][2] <= time:
            serial, began, cut = state.following.pop(0)
            if state.in_step is None:
                state.in_step = state.ready_since <= began
            if state.in_step and self._comes_as_tags and self.floor.ledger.next_stage(serial) == self.stage:
                self._leave(serial, began, cut)
        else:
            self._close(time)
        self._plan()

    def approach(self, serial: int, time: int) -> None:
        state, floor = self._state, self.floor
        if state.last_id is None and not self.starts_parts and state.in_step is not False:
            # A message may announce a part before line time gets to it.
            state.following.append(
                (serial, time, time if time > floor.time else max(floor.cut, floor.earliest_cut))
            )
            self._plan()

    def snapshot(self) -> Plain:
        return super().snapshot() | {"state": to_builtins(self._state, order="deterministic")}

    def restore(self, state: Plain) -> None:
        super().restore(state)
        self._state = convert(state["state"], _State)

    @property
    def _comes_as_tags(self) -> bool:
        """A few tags may only add to messages that name their part, and then they make no parts of their own."""
        state = self._state
        return (
            len(state.heard) == len(self.signal_tags)
            if self._named[self.stage]
            else state.ready_since < FOR_EVER
        )

    def _plan(self) -> None:
        state = self._state
        self.wake_at(min(state.ends, state.following[0][2]) if state.following else state.ends)

    def _close(self, cut: int) -> None:
        state, floor = self._state, self.floor
        was_open, part = bool(state.tags), state.part
        state.tags, state.part, state.ends = set(), None, FOR_EVER
        if part is not None and state.heard:
            self._leave(floor.part_called(part, self.stage, state.time), state.time, cut)
        elif was_open and state.last_id is None and not state.in_step and self._comes_as_tags:
            if self.starts_parts:
                self._leave(floor.new_part(state.time), state.time, cut)
            elif state.in_step is not None and (head := self.queue.next_to_leave()):
                self._leave(head[0], state.time, cut)
            else:
                floor.output.counts["triggers without a part"] += 1

    def _leave(self, serial: int, time: int, cut: int) -> None:
        self.depart(serial, time, self._state.last_cut, cut)
        self._state.last_cut = cut
