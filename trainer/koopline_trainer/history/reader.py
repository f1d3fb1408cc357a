"""Reads history files for a line."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path

import numpy as np

from koopline_edge.config.line import Line
from koopline_edge.errors import UserError
from koopline_edge.events import PartValues, Samples
from koopline_edge.times import SECOND
from koopline_trainer.history.blocks import Block, Export, Reading
from koopline_trainer.history.headers import match_names
from koopline_trainer.history.joining import join_blocks
from koopline_trainer.history.layouts import find_layout
from koopline_trainer.history.readings import held, interpolated
from koopline_trainer.history.rows import part_events
from koopline_trainer.history.samples import sample_events
from koopline_trainer.history.stacking import stack
from koopline_trainer.history.tables import Table, open_tables
from koopline_trainer.history.tracked import for_tracking

_NAMES_SHOWN = 5


@dataclass(frozen=True)
class History:
    # What was left out or assumed, for the person who gave the files.
    notes: list[str]
    _play: Callable[[float | None], Iterator[PartValues | Samples]]

    def events(self, gauge_delay: float | None = 0.0) -> Iterator[PartValues | Samples]:
        """In order of arrival. Readings come `gauge_delay` seconds after their time, or never if it is None."""
        return self._play(gauge_delay)


def read_history(line: Line, paths: Sequence[Path], *, need_quality: bool) -> History:
    is_tracked = any(stage.track for stage in line.stages)
    tags = [tag for tag in line.tags if tag != line.part or tag in _track_tags(line)]
    reading = Reading(line.timezone, line.text_tags, line.quality)
    known = [*line.tags, *filter(None, [line.time])]
    tables = [table for path in dict.fromkeys(paths) for table in open_tables(path, line.history, known)]
    exports = [_export(line, table, tags, is_tracked, reading.notes) for table in tables]
    wanted = tags if is_tracked else [*line.signals, *line.quality]
    matches = [match_names(wanted, export.tags) for export in exports]
    _check_names(line, exports, matches, need_quality, reading.notes)
    blocks = []
    for export, match in zip(exports, matches, strict=True):
        if match:
            blocks += export.blocks({tag: name for name, tag in match.items()}, reading)
    blocks = [_only_readings(line, block, reading.notes) for block in stack(blocks, line.quality)]
    blocks = [block for block in blocks if block.values]
    _check_values(line, paths, blocks, need_quality)
    if is_tracked:
        timed = for_tracking(line, blocks, reading)
        return History(reading.notes, lambda delay: sample_events(line, timed, reading.labels, delay))
    parts = join_blocks(line, blocks, reading)
    return History(
        reading.notes,
        lambda delay: part_events(parts, None if delay is None else parts.readings, delay or 0.0),
    )


def _track_tags(line: Line) -> list[str]:
    return [
        tag
        for stage in line.stages
        if stage.track
        for tag in (*stage.track.number_tags, *stage.track.text_tags)
    ]


def _export(line: Line, table: Table, tags: list[str], is_tracked: bool, notes: list[str]) -> Export:
    layout = find_layout(table, line.time, line.part, tags)
    if layout.part and line.part in tags and not match_names(line.signals, table.names):
        # In a lab's file, the id that tracking follows names the part that was sampled.
        return Export(table, layout)
    if layout.part and match_names(_track_tags(line), table.names):
        return Export(table, find_layout(table, line.time, None, tags))
    if layout.tag or len(layout.groups) > 1:
        return Export(table, layout)
    group = layout.groups[0]
    if not line.time and not is_tracked:
        layout = replace(layout, groups=[replace(group, time=())])
    elif group.time and not match_names([line.time or ""], group.time):
        notes.append(f"{table.source}: times are taken from the column {group.time[0]}.")
    return Export(table, layout)


def _check_names(
    line: Line, exports: list[Export], matches: list[dict[str, str]], need_quality: bool, notes: list[str]
) -> None:
    sources = ", ".join(export.table.source for export in exports)
    found = {name for match in matches for name in match}
    spare = [
        tag
        for export, match in zip(exports, matches, strict=True)
        for tag in export.tags.keys() - match.values()
    ]
    if missing := [name for name in (*line.signals, *_track_tags(line)) if name not in found]:
        raise UserError(
            f"{sources}: {_not_found(missing, spare)} Add what is missing to the export, or mend the line file."
        )
    if need_quality and (missing := [name for name in line.quality if name not in found]):
        raise UserError(
            f"{sources}: {_not_found(missing, spare)} Add the file with the readings, or mend the line file."
        )
    used = [(export, match) for export, match in zip(exports, matches, strict=True) if match]
    if line.time and not any(group.time for export, _ in used for group in export.layout.groups):
        raise UserError(
            f"{sources}: {_not_found([line.time], spare)} Name the time column with `time:` in the line file."
        )
    if line.part and not _track_tags(line) and not any(export.layout.part for export, _ in used):
        if not any(stage.track for stage in line.stages):
            raise UserError(
                f"{sources}: {_not_found([line.part], spare)} Name the part id's column with `part:` in the line file."
            )
    for export, match in zip(exports, matches, strict=True):
        table = export.table
        if not match:
            notes.append(f"{table.source} has none of the line's tags and was passed over.")
        if not export.layout.tag and (twice := sorted(table.repeated.intersection(match.values()))):
            raise UserError(
                f"{table.source} has several columns named {twice[0]}. Remove or rename all but one."
            )
        if renamed := [f"{tag} as {name}" for name, tag in match.items() if tag != name]:
            notes.append(f"{table.source}: read {_some(renamed)}.")


def _not_found(names: list[str], spare: list[str]) -> str:
    near = get_close_matches(names[0], spare, n=1)
    hint = (
        f" The nearest is {near[0]}." if near else f" Found instead: {_some(sorted(spare))}." if spare else ""
    )
    return f"no column or tag is named {_some(names)}.{hint}"


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(name[:200] for name in names[:_NAMES_SHOWN]) + more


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
    if not blocks:
        raise UserError(f"{files}: no row has a value for the line. Check that these are the right files.")
    if need_quality and all(line.quality.keys().isdisjoint(block.values) for block in blocks):
        raise UserError(f"{files}: no quality index has a reading. Add the gauge's or the lab's results.")
