"""Plays a table of parts as events."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from koopline_edge.arrays import Bools, Floats, Ints
from koopline_edge.events import BAD, PartValues, Samples
from koopline_edge.times import micros
from koopline_trainer.history.context import Context
from koopline_trainer.parts import Parts

ROWS_PER_EVENT = 8192


def part_events(parts: Parts, readings: Floats | None, gauge_delay: float) -> Iterator[PartValues]:
    """Each part's signals as it leaves each stage, and its `readings` after `gauge_delay` seconds."""
    return (event for _, event in _runs(parts, readings, gauge_delay, np.zeros(len(parts), bool)))


def part_events_in_context(
    parts: Parts, readings: Floats | None, gauge_delay: float, context: Context
) -> Iterator[PartValues | Samples]:
    """The same, with each change of a tag just before the first part to meet it."""
    tags = np.array([parts.line.tags[name] for name in context], np.int64)
    table = np.array([*context.values()]).reshape(len(tags), len(parts)).T
    changed = ~np.isnan(table) & (table != np.vstack([np.full(len(tags), np.nan), table[:-1]]))
    for entering, event in _runs(parts, readings, gauge_delay, changed.any(axis=1)):
        if entering is not None:
            news = changed[entering]
            time = np.full(news.sum(), event.arrival[0])
            yield Samples(time, time, tags[news], table[entering, news])
        yield event


def _runs(
    parts: Parts, readings: Floats | None, gauge_delay: float, breaks: Bools
) -> Iterator[tuple[int | None, PartValues]]:
    """Each part in `breaks` begins an event, which comes with that part's row."""
    stages = len(parts.line.stages)
    was_read = np.zeros_like(parts.left)
    if readings is not None:
        for stage, columns in enumerate(parts.line.quality_columns):
            was_read[:, stage] = ~np.isnan(readings[:, columns]).all(axis=1)
    # Where arrivals tie, a part's exits come before its readings, and those before the next part.
    row, slot = np.nonzero(np.hstack([parts.left, parts.left & was_read]))
    is_reading, stage_of = slot >= stages, slot % stages
    time = parts.time[row, stage_of]
    arrival = time + is_reading * micros(gauge_delay)
    order = np.argsort(arrival, kind="stable")
    ids = np.array(parts.ids, object)
    is_break = (breaks[row] & (slot == 0))[order]
    starts = np.union1d(np.arange(0, len(order), ROWS_PER_EVENT), np.flatnonzero(is_break))
    for start, end in pairwise([*starts, len(order)]):
        chunk = order[start:end]
        values = {}
        for stage in np.unique(stage_of[chunk]).tolist():
            here = chunk[stage_of[chunk] == stage]
            values[stage] = _stage_values(parts, readings, stage, row[here], is_reading[here])
        event = PartValues(
            arrival[chunk], time[chunk], stage_of[chunk], ids[row[chunk]].tolist(), values, parts.labels
        )
        yield int(row[chunk[0]]) if is_break[start] else None, event


def _stage_values(parts: Parts, readings: Floats | None, stage: int, rows: Ints, is_reading: Bools) -> Floats:
    line = parts.line
    signals = parts.signals[rows[~is_reading], line.signal_columns[stage]]
    width = signals.shape[1]
    values = np.full((len(rows), width + len(line.stages[stage].quality)), np.nan)
    # A history has no more to send, so nothing should wait for a blank cell.
    values[~is_reading, :width] = np.where(np.isnan(signals), BAD, signals)
    if readings is not None:
        values[is_reading, width:] = readings[rows[is_reading], line.quality_columns[stage]]
    return values
