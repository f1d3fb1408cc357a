"""Tells how a table is laid out: a column for each tag, a row for each value, or a time column for each tag."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import polars as pl

from koopline_edge.errors import UserError
from koopline_trainer.history.headers import match_names
from koopline_trainer.history.tables import Table

_TIME = re.compile(r"(?i)_?(date.?time|time.?stamp|time|ts|t|epoch|unix.?time|zeit(stempel)?)( ?[(\[_].*)?")
_TIME_OF_DAY = re.compile(r"(?i)time|zeit|heure|hora|ora|tijd|column_")
_TAG = re.compile(
    r"(?i)_?(tag|var(iable)?|signal|point|sensor|parameter|item|channel|metric|node|field|key|measurement|"
    r"characteristic|attribute|name)[ _.]?(name|id|path|index)?"
)
_VALUE = re.compile(
    r"(?i)_?(tag|var|real|float|num(eric)?)?[ _.]?(value|val|wert|valeur|valor|reading|result)"
)
_STATUS = re.compile(
    r"(?i)(.*[ _.])?(quality|status|validity|qualität|good|questionable)(.?code)?( \(\d+\))?"
)
_MAX_LONG_COLUMNS = 12


@dataclass(frozen=True)
class Group:
    """Columns that share their times. `time` is one column, a date and a time of day, or none."""

    time: tuple[str, ...]
    columns: list[str]


@dataclass(frozen=True)
class Layout:
    groups: list[Group]
    part: str | None = None
    # In a long table, the column that names the tag. The one group's one column holds the values.
    tag: str | None = None
    # For a column of values, the column that says whether each is good.
    statuses: dict[str, str] = field(default_factory=dict)


def find_layout(table: Table, time: str | None, part: str | None, tags: Collection[str]) -> Layout:
    """`time`, `part` and `tags` are the names that a line gives, of which the table may have any or none."""
    found = match_names([name for name in (time, part, *tags) if name], table.names)
    part_column = found.get(part) if part else None
    named_time = found.get(time) if time else None
    tag_columns = {found[tag] for tag in tags if tag in found} - {part_column}
    free = [name for name in table.names if name not in tag_columns and name != part_column]
    dated = [name for name in free if table.kinds[name] == "date"]
    counted = [name for name in free if _TIME.fullmatch(name) and _counts_time(table, name)]
    if not part_column and (groups := _side_by_side(table, dated or counted, named_time)):
        return Layout(groups, statuses=_statuses_beside(table, free, in_groups=True))
    first = named_time or next(
        iter(sorted(dated, key=lambda name: not _TIME.fullmatch(name)) + counted), None
    )
    times = _with_partner(table, first, free) if first else ()
    others = [name for name in table.names if name not in times and name != part_column]
    if not tag_columns and (long := _long(table, times, part_column, others, tags)):
        return long
    return Layout(
        [Group(times, others)], part_column, statuses=_statuses_beside(table, free, in_groups=False)
    )


def _counts_time(table: Table, column: str) -> bool:
    """A column called `Time` or `T` may as well be a duration or a temperature, which neither rise nor are vast."""
    if table.kinds[column] != "number":
        return table.kinds[column] == "clock"
    amounts = (
        table.sample[column].str.replace(",", ".").cast(pl.Float64, strict=False).drop_nulls().to_numpy()
    )
    steps = np.sign(np.diff(amounts[np.isfinite(amounts)]))
    return bool((amounts > 1e8).all() or abs(steps.sum()) > 0.8 * np.abs(steps).sum() > 4)


def _side_by_side(table: Table, times: list[str], named_time: str | None) -> list[Group]:
    """Groups that each have their own time column, or none if the table is not laid out so."""
    names = [name for name in table.names if table.kinds[name] != "blank" or not name.startswith("column_")]
    if len(times) < 2:
        return []
    if names[0] != times[0] and names[-1] == times[-1] and len(names) == 2 * len(times):
        names, times = names[::-1], times[::-1]
    starts = [names.index(name) for name in times]
    if starts[0] != 0:
        return []
    ends = [*starts[1:], len(names)]
    groups = [Group((names[start],), names[start + 1 : end]) for start, end in zip(starts, ends, strict=True)]
    widths = [sum(not _STATUS.fullmatch(name) for name in group.columns) for group in groups]
    # A wide table may also have several times, such as a part's start and end, and the line then names its own.
    one_is_named = named_time is not None and named_time not in table.repeated
    return groups if min(widths) > 0 and (max(widths) == 1 or not one_is_named) else []


def _with_partner(table: Table, time: str, free: list[str]) -> tuple[str, ...]:
    """The column, or it and its neighbour where one has the date and the other the time of day."""
    place = table.names.index(time)
    for other in table.names[place + 1 : place + 2] + table.names[max(place - 1, 0) : place]:
        date, clock = (other, time) if table.kinds[time] == "clock" else (time, other)
        paired = other in free and (table.kinds[date], table.kinds[clock]) == ("date", "clock")
        if (
            paired
            and _TIME_OF_DAY.search(clock)
            and not table.sample[date].str.contains("[1-9]0?:|:0?[1-9]").any()
        ):
            return date, clock
    return (time,)


def _long(
    table: Table, times: tuple[str, ...], part: str | None, others: list[str], tags: Collection[str]
) -> Layout | None:
    if not (times or part) or not 2 <= len(others) <= _MAX_LONG_COLUMNS:
        return None
    given = match_names([name for name in (table.settings.tag, table.settings.value) if name], others)
    by_content = (name for name in others if match_names(tags, table.sample[name].drop_nulls().unique()))
    tag = given.get(table.settings.tag or "") or next(
        (name for name in by_content if _is_tag_like(table, name)), None
    )
    value = given.get(table.settings.value or "") or next(filter(_VALUE.fullmatch, others), None)
    if tag is None and value:
        tag = next(filter(_TAG.fullmatch, others), None)
    if tag is None and not table.has_header and _is_tag_like(table, others[0]):
        tag = others[0]
    if tag is None:
        return None
    rest = [name for name in others if name != tag]
    status = next(filter(_STATUS.fullmatch, rest), None)
    numbers = [name for name in rest if name != status and table.kinds[name] == "number"]
    if not table.has_header:
        value, status = rest[0], next(iter(rest[1:]), None)
    elif value is None and len(numbers) != 1 and len(rest) != 1:
        raise UserError(
            f"{table.source} names tags in its column {tag}, but which of {', '.join(rest)} holds their values "
            "is unclear. Say so in the line file, as in `history: {value: " + rest[0] + "}`."
        )
    value = value or (numbers or rest)[0]
    return Layout([Group(times, [value])], part, tag, {value: status} if status and status != value else {})


def _is_tag_like(table: Table, column: str) -> bool:
    """Tags have names, or numbers that stand in a column called so or before the time."""
    return table.kinds[column] == "text" or bool(_TAG.fullmatch(column)) or column == table.names[0]


def _statuses_beside(table: Table, free: list[str], in_groups: bool) -> dict[str, str]:
    """Columns such as `Force.Quality` after `Force`, or just `Status` in a tag's own group."""
    return {
        column: after
        for column, after in pairwise(table.names)
        if after in free
        and _STATUS.fullmatch(after)
        and (in_groups or after.lower().removeprefix(column.lower())[1:] == "quality")
    }
