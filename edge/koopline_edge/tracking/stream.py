"""Samples on their way through tracking, as columns."""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct, structs

from koopline_edge.arrays import Bools, Floats, Ints, Plain, Times
from koopline_edge.tracking.register import NEVER

# No source's stamp is this late, so an initial value with it takes its place behind all that has arrived.
NO_STAMP = 2**61


class Stream(Struct, frozen=True):
    arrival: Times
    # The source's stamp at first. Once a sample is admitted, where it stands in line time.
    time: Times
    # When it was sampled, which is before `time` if it came late. NEVER for an initial value, which is not news.
    sampled: Times
    tag: Ints
    value: Floats

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: slice | Ints | Bools) -> "Stream":
        return Stream(
            self.arrival[rows], self.time[rows], self.sampled[rows], self.tag[rows], self.value[rows]
        )

    @property
    def is_initial(self) -> Bools:
        initial: Bools = self.sampled == NEVER
        return initial

    def shifted(self, shift: Times | int) -> "Stream":
        time = self.time + shift
        return structs.replace(self, time=time, sampled=np.where(self.is_initial, NEVER, time))

    def snapshot(self) -> Plain:
        return structs.asdict(self)


_NO_TIMES = np.empty(0, np.int64)
EMPTY = Stream(_NO_TIMES, _NO_TIMES, _NO_TIMES, _NO_TIMES, np.empty(0))


def join(streams: Sequence[Stream]) -> Stream:
    if len(streams) <= 1:
        return streams[0] if streams else EMPTY
    return Stream(*map(np.concatenate, zip(*map(structs.astuple, streams), strict=True)))


def run_starts(*columns: Ints) -> Ints:
    """Where each run of equal rows begins."""
    starts = np.zeros(len(columns[0]), bool)
    starts[:1] = True
    for column in columns:
        starts[1:] |= column[1:] != column[:-1]
    return np.flatnonzero(starts)
