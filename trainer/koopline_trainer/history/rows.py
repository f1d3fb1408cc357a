"""Plays a table of parts as events."""

from collections.abc import Iterator

import numpy as np

from koopline_edge.arrays import Bools, Floats, Ints
from koopline_edge.events import BAD, PartValues
from koopline_edge.times import micros
from koopline_trainer.parts import Parts

ROWS_PER_EVENT = 8192


def part_events(parts: Parts, readings: Floats | None, gauge_delay: float) -> Iterator[PartValues]:
    """Each part's signals as it leaves each stage, and its `readings` after `gauge_delay` seconds."""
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
    for start in range(0, len(order), ROWS_PER_EVENT):
        chunk = order[start : start + ROWS_PER_EVENT]
        values = {}
        for stage in np.unique(stage_of[chunk]).tolist():
            here = chunk[stage_of[chunk] == stage]
            values[stage] = _stage_values(parts, readings, stage, row[here], is_reading[here])
        yield PartValues(
            arrival[chunk], time[chunk], stage_of[chunk], ids[row[chunk]].tolist(), values, parts.labels
        )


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
