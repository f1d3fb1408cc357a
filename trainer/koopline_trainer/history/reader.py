"""Reads history files for a line."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from koopline_edge.config.line import Line
from koopline_edge.errors import UserError
from koopline_edge.events import PartValues, Samples
from koopline_edge.times import SECOND
from koopline_trainer.history.blocks import Block, Reading
from koopline_trainer.history.context import Context, while_running
from koopline_trainer.history.exports import is_tracked, open_exports
from koopline_trainer.history.joining import join_blocks
from koopline_trainer.history.readings import held, interpolated
from koopline_trainer.history.records import concerns_records, merge_records, with_records
from koopline_trainer.history.rows import part_events_in_context
from koopline_trainer.history.samples import sample_events
from koopline_trainer.history.stacking import stack
from koopline_trainer.history.tracked import for_tracking
from koopline_trainer.parts import Parts, collect_parts

Player = Callable[[float | None], Iterator[PartValues | Samples]]


@dataclass(frozen=True)
class History:
    # What was left out or assumed, for the person who gave the files.
    notes: list[str]
    _play: Player

    def events(self, gauge_delay: float | None = 0.0) -> Iterator[PartValues | Samples]:
        """In order of arrival. Readings come `gauge_delay` seconds after their time, or never if it is None."""
        return self._play(gauge_delay)


def read_history(line: Line, paths: Sequence[Path], *, need_quality: bool) -> History:
    reading = Reading(line.timezone, line.text_tags, line.quality)
    own: list[Block] = []
    recorded: list[Block] = []
    for opened in open_exports(line, paths, need_quality, reading.notes):
        (recorded if opened.is_records else own).extend(opened.export.blocks(opened.names, reading))
    own = [_only_readings(line, block, reading.notes) for block in stack(own, line.quality)]
    own = [block for block in own if block.values]
    _check_values(line, paths, own + recorded, need_quality)
    play = (
        _player_with_records(line, own, merge_records(recorded), reading)
        if recorded
        else _player(line, own, reading)
    )
    return History(reading.notes, play)


def _player(line: Line, blocks: list[Block], reading: Reading) -> Player:
    if is_tracked(line):
        return partial(sample_events, line, for_tracking(line, blocks, reading), reading.labels)
    measures = [piece for block in blocks if (piece := block.only({*line.signals, *line.quality})).values]
    parts, context = while_running(join_blocks(line, measures, reading), blocks, reading.notes)
    return partial(_row_events, parts, context=context)


def _player_with_records(line: Line, own: list[Block], records: Block, reading: Reading) -> Player:
    labs = [block for block in own if block.values.keys() <= line.quality.keys()]
    logs = [block for block in own if not block.values.keys() <= line.quality.keys()]
    if not logs:
        return partial(_row_events, join_blocks(line, [records, *labs], reading))
    theirs = [concerns_records(lab, records) for lab in labs]
    for_records = [lab.take(rows) for lab, rows in zip(labs, theirs, strict=True) if rows.any()]
    for_logs = [lab for lab, rows in zip(labs, theirs, strict=True) if not rows.all()]
    parts = collect_parts(line, _player(line, logs + for_logs, reading)(0.0))
    recorded = join_blocks(line, [records, *for_records], reading)
    return partial(_row_events, with_records(line, parts, recorded, reading.notes))


def _row_events(
    parts: Parts, gauge_delay: float | None, context: Context | None = None
) -> Iterator[PartValues | Samples]:
    readings = None if gauge_delay is None else parts.readings
    return part_events_in_context(parts, readings, gauge_delay or 0.0, context or {})


def _only_readings(line: Line, block: Block, notes: list[str]) -> Block:
    """The block with nothing but true readings in its quality columns, and without those that have none."""
    values = dict(block.values)
    time = np.arange(len(block)) * SECOND if block.time is None else block.time
    for name in [name for name in values if name in line.quality]:
        readings = values.pop(name)
        readings = np.where(
            np.isfinite(readings) & ~np.isin(readings, line.quality[name].missing), readings, np.nan
        )
        if line.history.repeats != "readings":
            were_held, on_ramps = held(readings, time, line.history.repeats), interpolated(readings, time)
            readings[were_held | on_ramps] = np.nan
            if were_held.any() or on_ramps.any():
                notes.append(
                    f"{name}: {were_held.sum():,} held and {on_ramps.sum():,} interpolated values are not readings."
                )
        if not np.isnan(readings).all():
            values[name] = readings
    return replace(block, values=values)


def _check_values(line: Line, paths: Sequence[Path], blocks: list[Block], need_quality: bool) -> None:
    files = ", ".join(map(str, paths))
    wanted = line.tags if is_tracked(line) else {*line.signals, *line.quality}
    if not any(block.only(wanted).values for block in blocks):
        raise UserError(f"{files}: no row has a value for the line. Check that these are the right files.")
    readings = (values for block in blocks for values in block.only(line.quality).values.values())
    if need_quality and not any(np.isfinite(values).any() for values in readings):
        raise UserError(f"{files}: no quality index has a reading. Add the gauge's or the lab's results.")
