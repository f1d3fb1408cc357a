"""Plays blocks as the samples that a tracked line's sources would have sent."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from koopline_edge.arrays import Floats, Ints, Times
from koopline_edge.config.line import Line
from koopline_edge.events import Labels, PartValues, Samples
from koopline_edge.times import micros
from koopline_trainer.history.blocks import Block

VALUES_PER_EVENT = 1 << 18
_MARKS_PER_EVENT = 256


@dataclass(frozen=True)
class _Stream:
    time: Times
    delay: int
    tags: Ints
    columns: list[Floats]


def sample_events(
    line: Line, blocks: list[Block], labels: Labels, gauge_delay: float | None
) -> Iterator[PartValues | Samples]:
    """Blocks that name no part become samples, and the others rows, all in the order of their arrival."""
    delays = [(line.tags.keys() - line.quality.keys(), 0)]
    if gauge_delay is not None:
        delays.append(({*line.quality}, micros(gauge_delay)))
    pieces = [(block.only(names), delay) for names, delay in delays for block in blocks]
    streams = [
        _Stream(
            block.time, delay, np.array([line.tags[name] for name in block.values]), [*block.values.values()]
        )
        for block, delay in pieces
        if block.values and block.part is None and block.time is not None
    ]
    rows = _NamedRows(line, [piece for piece in pieces if piece[0].part is not None], labels)
    is_text = np.array([name in line.text_tags for name in line.tags])
    for arrival, time, tag, value in _merged(streams):
        # Rows go after the samples of the same moment, which may be what tells of their part.
        places = np.searchsorted(arrival, rows.due_before(int(arrival[-1])), "right")
        start = 0
        for end, count in zip(*np.unique(np.append(places, len(arrival)), return_counts=True), strict=True):
            if end > start:
                span = slice(start, end)
                used = _labels_among(value[span][is_text[tag[span]]], labels)
                yield Samples(arrival[span], time[span], tag[span], value[span], used)
            yield from rows.take(count if end < len(arrival) else 0)
            start = end
    yield from rows.take(len(rows.arrival))


def _labels_among(codes: Floats, labels: Labels) -> Labels:
    """A history has a label for every part id, too many to send with each event."""
    return {code: labels[code] for code in set(codes.tolist()) if code in labels}


def _merged(streams: list[_Stream]) -> Iterator[tuple[Times, Times, Ints, Floats]]:
    """Arrival, time, tag and value, sorted a window at a time so that no second copy of a history is made."""
    if not streams:
        return
    stride = VALUES_PER_EVENT // _MARKS_PER_EVENT
    marks = np.sort(
        np.concatenate(
            [np.repeat(stream.time[stride::stride] + stream.delay, len(stream.tags)) for stream in streams]
        )
    )
    bounds = np.append(np.unique(marks[_MARKS_PER_EVENT::_MARKS_PER_EVENT]), np.iinfo(np.int64).max)
    cuts = [np.append(0, np.searchsorted(stream.time, bounds - stream.delay)) for stream in streams]
    for window in range(len(bounds)):
        parts = [
            _window(stream, slice(*cut[window : window + 2]))
            for stream, cut in zip(streams, cuts, strict=True)
        ]
        arrival, time, tag, value = map(np.concatenate, zip(*parts, strict=True))
        sent = np.flatnonzero(~np.isnan(value))
        if len(sent):
            order = sent[np.argsort(arrival[sent], kind="stable")]
            yield arrival[order], time[order], tag[order], value[order]


def _window(stream: _Stream, rows: slice) -> tuple[Times, Times, Ints, Floats]:
    time = np.repeat(stream.time[rows], len(stream.tags))
    value = np.column_stack([column[rows] for column in stream.columns]).ravel()
    return time + stream.delay, time, np.tile(stream.tags, len(value) // len(stream.tags)), value


class _NamedRows:
    """The rows that name their part, such as a lab's results, handed out in the order of their arrival."""

    def __init__(self, line: Line, pieces: list[tuple[Block, int]], labels: Labels) -> None:
        keys = [np.empty((4, 0), np.int64)]
        tables: dict[int, list[Floats]] = {}
        ids: list[str] = []
        for block, delay in pieces:
            for number, stage in enumerate(line.stages):
                names = [*stage.signals, *stage.quality]
                if block.part is None or block.time is None or block.values.keys().isdisjoint(names):
                    continue
                values = np.column_stack(
                    [block.values.get(name, np.full(len(block), np.nan)) for name in names]
                )
                rows = np.flatnonzero(~np.isnan(values).all(axis=1) & block.part.is_not_null().to_numpy())
                places = sum(map(len, tables.setdefault(number, []))) + np.arange(len(rows))
                keys.append(
                    np.stack([block.time[rows] + delay, block.time[rows], np.full(len(rows), number), places])
                )
                tables[number].append(values[rows])
                ids += block.part.gather(rows).to_list()
        unsorted = np.hstack(keys)
        order = np.argsort(unsorted[0], kind="stable")
        self.arrival, self._time, self._stage, self._place = unsorted[:, order]
        self._ids = np.array(ids, object)[order]
        self._tables = {stage: np.vstack(table) for stage, table in tables.items()}
        cells = np.concatenate([np.empty(0), *(table.ravel() for table in self._tables.values())])
        self._labels = _labels_among(cells[np.isin(cells, list(labels))], labels)
        self._taken = 0

    def due_before(self, arrival: int) -> Times:
        due: Times = self.arrival[self._taken : np.searchsorted(self.arrival, arrival)]
        return due

    def take(self, count: int) -> Iterator[PartValues]:
        span = slice(self._taken, self._taken + count)
        stages, places = self._stage[span], self._place[span]
        self._taken += len(stages)
        if len(stages):
            values = {stage: self._tables[stage][places[stages == stage]] for stage in set(stages.tolist())}
            yield PartValues(
                self.arrival[span], self._time[span], stages, self._ids[span].tolist(), values, self._labels
            )
