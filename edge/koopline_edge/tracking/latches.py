"""What each tag held at any time within one release. A tag keeps its value until it sends another."""

from typing import NamedTuple

import numpy as np

from koopline_edge.arrays import Floats, Ints, Plain, Times
from koopline_edge.tracking.register import NEVER
from koopline_edge.tracking.stream import EMPTY, Stream


class _Groups(NamedTuple):
    rows: Ints
    # Where each tag's rows begin.
    bounds: list[int]

    def of(self, tags: list[int]) -> Ints:
        groups = [self.rows[self.bounds[tag] : self.bounds[tag + 1]] for tag in tags]
        return groups[0] if len(groups) == 1 else np.sort(np.concatenate([EMPTY.tag, *groups]))


class Latches:
    """The samples of a release, grouped by tag. Each group opens with the value that the tag held before."""

    def __init__(self, tags: int) -> None:
        self.held = np.full(tags, np.nan)
        self._held_since = np.full(tags, NEVER)
        self.load(EMPTY)

    def load(self, samples: Stream) -> None:
        count = len(self.held)
        tags = np.concatenate([np.arange(count), samples.tag])
        # Sixteen-bit keys are sorted in linear time.
        order = np.argsort(tags.astype(np.min_scalar_type(count)), kind="stable")
        self.samples = samples
        self._keys = tags[order] * len(tags) + order
        self._values = np.concatenate([self.held, samples.value])[order]
        self._sampled = np.concatenate([self._held_since, samples.sampled])[order]
        is_sample = order >= count
        ends = np.append(np.flatnonzero(~is_sample)[1:], len(tags)) - 1
        self.held, self._held_since = self._values[ends], self._sampled[ends]
        is_change = is_sample & (self._values != np.roll(self._values, 1))
        self._rows, self._changes = (
            _Groups(order[wanted] - count, [0, *np.cumsum(wanted)[ends].tolist()])
            for wanted in (is_sample, is_change)
        )

    def rows(self, tags: list[int]) -> Ints:
        """Where some tags' samples stand in the release, in time order."""
        return self._rows.of(tags)

    def changes(self, tags: list[int]) -> Ints:
        """Those of their rows that differ from the same tag's row before."""
        return self._changes.of(tags)

    def changed_values(self, tag: int) -> list[tuple[int, float]]:
        rows = self.changes([tag])
        return list(zip(self.samples.time[rows].tolist(), self.samples.value[rows].tolist(), strict=True))

    def at(self, tags: Ints, times: Times, sampled_by: Times | None = None) -> Floats:
        """Times by tags. A value that was sampled after `sampled_by` belongs to a later part, and is left out."""
        ends = np.searchsorted(self.samples.time, times, "right") + len(self.held)
        places = np.searchsorted(self._keys, tags[:, None] * len(self._keys) + ends) - 1
        values: Floats = self._values[places]
        if sampled_by is not None:
            values[self._sampled[places] > sampled_by] = np.nan
        return values.T

    def snapshot(self) -> Plain:
        return {"values": self.held, "since": self._held_since}

    def restore(self, state: Plain) -> None:
        self.held, self._held_since = state["values"], state["since"]
