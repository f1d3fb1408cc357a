"""Reads every tag of some history files, with no line file to say what they are."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import polars as pl

from koopline_edge.config.history import HistorySettings
from koopline_edge.errors import UserError
from koopline_trainer.history.blocks import Block, Export, Reading
from koopline_trainer.history.cells import Kind, cell_kind, column_kind, stripped
from koopline_trainer.history.drafting.names import IDENTIFIER, PART, words
from koopline_trainer.history.headers import match_names, tag_name, tidy_name
from koopline_trainer.history.layouts import find_layout
from koopline_trainer.history.stacking import stack
from koopline_trainer.history.tables import Table, open_tables

MAX_NAME_LENGTH = 200
# Not lot or order numbers, which may overlap by chance.
_STATION_ID = re.compile(r"\w (part|serial|barcode|sn)( (id|no|nr|number))?$")


@dataclass(frozen=True)
class Survey:
    time: str | None
    part: str | None
    blocks: list[Block]
    reading: Reading
    # The file that first has each tag, in the order of files and columns.
    homes: dict[str, Path]
    units: dict[str, str]
    # Columns that cannot be tags, with the reason.
    unusable: dict[str, str]


def survey(
    paths: Sequence[Path], settings: HistorySettings, zone: str, time: str | None, part: str | None
) -> Survey:
    given = [name for name in (time, part) if name]
    tables = [(path, table) for path in dict.fromkeys(paths) for table in open_tables(path, settings, given)]
    for name in given:
        if not any(match_names([name], table.names) for _, table in tables):
            raise UserError(
                f"{paths[0]} has no column {name}. Its first are {', '.join(tables[0][1].names[:5])}."
            )
    part = part or _part_column([table for _, table in tables])
    text_tags: set[str] = set()
    reading = Reading(zone, text_tags)
    blocks, homes, units, unusable = [], dict[str, Path](), {}, {}
    for path, table in tables:
        export = Export(table, find_layout(table, time, part, ()))
        layout, names = export.layout, {}
        time = time or (
            layout.groups[0].time[0] if len(layout.groups) == 1 and layout.groups[0].time else None
        )
        for tag, kind in _kinds(export).items():
            if reason := _why_unusable(export, tag, kind):
                unusable[tag] = reason
                continue
            name = names[tag] = _name_for(export, tag)
            homes.setdefault(name, path)
            units[name] = table.units.get(tag, "")
            if kind == "text":
                text_tags.add(name)
        blocks += export.blocks(names, reading) if names else []
    if not any(name not in text_tags for block in blocks for name in block.values):
        raise UserError(f"{paths[0]} has no columns of numbers. Check that it is the right file.")
    read = {name for block in blocks for name in block.values}
    homes = {name: home for name, home in homes.items() if name in read}
    return Survey(time, part, stack(blocks, ()), reading, homes, units, unusable)


def ids_move_on(columns: Iterable[pl.Series]) -> bool:
    """Whether two id columns show the same ids in different rows, so that a row holds several parts."""
    ids = [cells for cells in columns if _STATION_ID.search(words(cells.name))]
    return any(
        len(set(one).intersection(other)) > max(20, one.n_unique() / 2)
        and (len(one) != len(other) or 2 * (one != other).sum() > len(one))
        for one, other in combinations(ids, 2)
    )


def _part_column(tables: list[Table]) -> str | None:
    """A column that is named like an id and seldom repeats, or whose texts never do."""
    ranked = []
    for table in (table for table in tables if not ids_move_on(table.sample)):
        is_long = find_layout(table, None, None, ()).tag is not None
        for name, kind in table.kinds.items():
            cells = table.sample[name].drop_nulls()
            if kind not in ("text", "number") or (
                kind == "number" and not cells.str.contains(r"^\d+(\.0)?$").all()
            ):
                continue
            unique = cells.n_unique() / len(table.sample)
            named = bool(PART.fullmatch(words(name))) + bool(IDENTIFIER.search(words(name)))
            if (
                (named and unique > 0.9)
                or (named == 2 and is_long)
                or (kind == "text" and unique == 1 < len(cells) / 10)
            ):
                ranked.append((sum(name in other.names for other in tables), named, name))
    return max(ranked, key=lambda rank: rank[:2])[2] if ranked else None


def _kinds(export: Export) -> dict[str, Kind]:
    if export.layout.tag:
        return {tag: cell_kind(example) for tag, example in export.tags.items()}
    kinds = {tag: export.table.kinds[tag] for tag in export.tags}
    # A column may have nothing in the first rows, as a lab's often has.
    if late := [tag for tag, kind in kinds.items() if kind == "blank"]:
        firsts = [[chunk[tag].drop_nulls().head(20) for tag in late] for chunk in export.table.chunks()]
        kinds |= {
            tag: column_kind(stripped(pl.concat(cells))) for tag, *cells in zip(late, *firsts, strict=True)
        }
    return kinds


def _name_for(export: Export, tag: str) -> str:
    if export.layout.tag and tidy_name(tag) in export.tags:
        return tidy_name(tag)
    return tag_name(tag) if len(export.layout.groups) > 1 else tag


def _why_unusable(export: Export, tag: str, kind: Kind) -> str | None:
    if kind in ("date", "clock"):
        return "holds dates or times"
    if kind in ("blank", "status") and not export.layout.tag:
        return "has no values"
    if not export.layout.tag and any(
        tag.startswith(name) and tag.removeprefix(name)[:2] in ("", " (") for name in export.table.repeated
    ):
        return "shares its name with another column: rename one in the file"
    return f"has a name of over {MAX_NAME_LENGTH} characters" if len(tag) > MAX_NAME_LENGTH else None
