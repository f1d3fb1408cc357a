"""Opens the files given for a line, and finds each of its tags in them or says which is missing."""

from collections.abc import Sequence
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

from koopline_edge.config.line import Line
from koopline_edge.errors import UserError
from koopline_trainer.history.blocks import Export
from koopline_trainer.history.headers import match_names
from koopline_trainer.history.layouts import Layout, find_layout
from koopline_trainer.history.tables import Table, open_tables

_NAMES_SHOWN = 5


def is_tracked(line: Line) -> bool:
    return any(stage.track for stage in line.stages)


def open_exports(
    line: Line, paths: Sequence[Path], need_quality: bool, notes: list[str]
) -> list[tuple[Export, dict[str, str]]]:
    """Each table that has any of the line's tags, with the line's name for each of them."""
    known = [*line.tags, *filter(None, [line.time])]
    wanted = [tag for tag in line.tags if tag != line.part or tag in _track_tags(line)]
    if not is_tracked(line):
        wanted = [*line.signals, *line.quality]
    used, spare = [], []
    for table in (table for path in dict.fromkeys(paths) for table in open_tables(path, line.history, known)):
        export = Export(table, _layout(line, table, wanted))
        names = {tag: name for name, tag in match_names(wanted, export.tags).items()}
        spare += [tag for tag in export.tags if tag not in names]
        if names:
            _check_table(line, export, names, notes)
            used.append((export, names))
        else:
            notes.append(f"{table.source} has none of the line's tags and was passed over.")
    found = {name for _, names in used for name in names.values()}
    layouts = [export.layout for export, _ in used]
    has_time = any(group.time for layout in layouts for group in layout.groups)
    has_part = is_tracked(line) or any(layout.part for layout in layouts)
    for needed, remedy in (
        ([*line.signals, *_track_tags(line)], "Add what is missing to the export, or mend the line file."),
        ([*line.quality] if need_quality else [], "Add the file with the readings, or mend the line file."),
        ([] if has_time else [line.time], "Name the time column with `time:` in the line file."),
        ([] if has_part else [line.part], "Name the part id's column with `part:` in the line file."),
    ):
        if missing := [name for name in needed if name and name not in found]:
            raise UserError(f"{', '.join(map(str, paths))}: {_not_found(missing, spare)} {remedy}")
    return used


def _track_tags(line: Line) -> list[str]:
    tracks = [stage.track for stage in line.stages if stage.track]
    return [tag for track in tracks for tag in (*track.number_tags, *track.text_tags)]


def _layout(line: Line, table: Table, tags: list[str]) -> Layout:
    # Beside the tags that tracking follows, the part id is one of them. In a lab's file it names the sample.
    followed = match_names(_track_tags(line), table.names).keys()
    is_log = followed - {line.part} or (followed and match_names(line.signals, table.names))
    layout = find_layout(table, line.time, None if is_log else line.part, tags)
    if line.time or is_tracked(line) or layout.tag or len(layout.groups) > 1:
        return layout
    return replace(layout, groups=[replace(layout.groups[0], time=())])


def _check_table(line: Line, export: Export, names: dict[str, str], notes: list[str]) -> None:
    table, groups = export.table, export.layout.groups
    if not export.layout.tag and (twice := sorted(table.repeated.intersection(names))):
        raise UserError(f"{table.source} has several columns named {twice[0]}. Remove or rename all but one.")
    if renamed := [f"{tag} as {name}" for tag, name in names.items() if tag != name]:
        notes.append(f"{table.source}: read {_some(renamed)}.")
    if len(groups) == 1 and groups[0].time and not match_names([line.time or ""], groups[0].time):
        notes.append(f"{table.source}: times are taken from the column {groups[0].time[0]}.")


def _not_found(names: list[str], spare: list[str]) -> str:
    near = get_close_matches(names[0], spare, n=1)
    hint = f" The nearest is {near[0]}." if near else f" Found instead: {_some(spare)}." if spare else ""
    return f"no column or tag is named {_some(names)}.{hint}"


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(name[:200] for name in names[:_NAMES_SHOWN]) + more
