"""Opens the files given for a line, and finds each of its tags in them or says which is missing."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from pathlib import Path

from koopline_edge.config.line import Line
from koopline_edge.errors import UserError
from koopline_trainer.history.blocks import Export
from koopline_trainer.history.headers import match_names, plain_name, tidy_name
from koopline_trainer.history.layouts import Layout, find_layout
from koopline_trainer.history.records import KEY_COLUMNS, records_in
from koopline_trainer.history.tables import Table, open_tables

_NAMES_SHOWN = 5


def is_tracked(line: Line) -> bool:
    return any(stage.track for stage in line.stages)


@dataclass(frozen=True)
class Opened:
    export: Export
    # The line's name for each of the table's tags that it uses.
    names: dict[str, str]
    # Whether the daemon wrote it.
    is_records: bool


def open_exports(line: Line, paths: Sequence[Path], need_quality: bool, notes: list[str]) -> list[Opened]:
    """Each table that has any of the line's tags."""
    known = [*line.tags, *filter(None, [line.time]), *KEY_COLUMNS]
    measures = [*line.signals, *line.quality]
    tags = [tag for tag in line.tags if tag != line.part or tag in _track_tags(line)]
    opened, spare = [], []
    tables = [table for path in dict.fromkeys(paths) for table in open_tables(path, line.history, known)]
    logged: set[str] = set()
    for table in sorted(tables, key=lambda table: _lone_id(line, table) is not None):
        # An id tag that another file logs is here a lab's name for its samples.
        lone_id = _lone_id(line, table)
        part = lone_id if lone_id in logged else _part_column(line, table)
        records = records_in(table)
        export = records or Export(table, _layout(line, table, part, tags))
        names = _names_in(export, measures if records else tags, notes)
        logged.update(() if lone_id else names.values())
        spare += [tag for tag in export.tags if tag not in names]
        if not names:
            notes.append(f"{table.source} has none of the line's tags and was passed over.")
            continue
        if not records:
            _check_table(line, export, names, notes)
        opened.append(Opened(export, names, records is not None))
    for missing, remedy in _missing(line, opened, need_quality):
        if missing:
            raise UserError(f"{', '.join(map(str, paths))}: {_not_found(missing, spare)} {remedy}")
    return opened


def _missing(line: Line, opened: list[Opened], need_quality: bool) -> Iterator[tuple[list[str], str]]:
    """The names of each kind that the line needs and the files lack, with the remedy."""
    found = {name for each in opened for name in each.names.values()}
    own = [each for each in opened if not each.is_records]
    found_in_own = {name for each in own for name in each.names.values()}
    mend = "Add what is missing to the export, or mend the line file."
    if len(own) < len(opened) and found_in_own <= line.quality.keys():
        yield [name for name in line.signals if name not in found], mend
    else:
        yield [name for name in (*_signal_tags(line), *_track_tags(line)) if name not in found_in_own], mend
        if line.time and not any(group.time for each in own for group in each.export.layout.groups):
            yield [line.time], "Name the time column with `time:` in the line file."
        if line.part and not is_tracked(line) and not any(each.export.layout.part for each in own):
            yield [line.part], "Name the part id's column with `part:` in the line file."
    if need_quality:
        yield (
            [name for name in line.quality if name not in found],
            "Add the file with the readings, or mend the line file.",
        )


def _signal_tags(line: Line) -> list[str]:
    """The signals that have a tag of their name, which is all but those for which each machine has its own."""
    return [
        name
        for stage in line.stages
        for name in stage.signals
        if not (stage.track and 0 < len(stage.track.machines) == len(stage.track.own_tags(name)))
    ]


def _track_tags(line: Line) -> list[str]:
    tracks = [stage.track for stage in line.stages if stage.track]
    return [tag for track in tracks for tag in (*track.number_tags, *track.text_tags)]


def _names_in(export: Export, wanted: list[str], notes: list[str]) -> dict[str, str]:
    names = {tag: name for name, tag in match_names(wanted, export.tags).items()}
    if not export.layout.tag:
        return names
    # Where a tag's name is typed again on every row, its spelling may vary.
    meanings = defaultdict(set)
    for spelling, name in [*names.items(), *zip(wanted, wanted, strict=True)]:
        meanings[tidy_name(spelling).casefold()].add(name)
    alike = {plain_name(name): name for name in wanted}
    doubtful = []
    for tag in [tag for tag in export.tags if tag not in names]:
        if len(meant := meanings[tidy_name(tag).casefold()]) == 1:
            (names[tag],) = meant
        elif plain_name(tag) in alike:
            # `Zone1_2` and `Zone12` may well be two tags.
            doubtful.append(f"{tag} (much like {alike[plain_name(tag)]})")
    if doubtful:
        notes.append(
            f"{export.table.source}: passed over {_some(doubtful)}. To read a tag, spell it as the line file does."
        )
    return names


def _lone_id(line: Line, table: Table) -> str | None:
    """The id tag of a table that has no other tag of the line than that and quality indices."""
    found = match_names(line.tags, table.names).keys()
    others = [*found - line.quality.keys()]
    is_id = len(others) == 1 and others[0] in line.text_tags and others[0] in _track_tags(line)
    return others[0] if is_id and len(found) > 1 else None


def _part_column(line: Line, table: Table) -> str | None:
    """Beside the tags that tracking follows, the part id is one of them. In a lab's file it names the sample."""
    followed = match_names(_track_tags(line), table.names).keys()
    is_log = followed - {line.part} or (followed and match_names(line.signals, table.names))
    return None if is_log else line.part


def _layout(line: Line, table: Table, part: str | None, tags: list[str]) -> Layout:
    layout = find_layout(table, line.time, part, tags)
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
