"""Finds the header among a file's first rows, and matches its names to a line's."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import pairwise

import polars as pl

from koopline_trainer.history.cells import Kind, cell_kind, column_kind

MAX_TITLE_ROWS = 100

Row = tuple[str | None, ...]

_UNIT_IN_NAME = re.compile(r"\s*[(\[]([^()\[\]]*)[)\]]$")
_VALUE_SUFFIX = re.compile(r"(?i)[ ._-]value ?y?$")


@dataclass(frozen=True)
class Header:
    # A name for each cell of the header row, or None for a file without one.
    names: list[str | None] | None
    units: list[str | None]
    row: int
    first_data_row: int


def tidy_name(name: str) -> str:
    """A name without what never tells two tags apart: a trailing period, and the width or form of its letters."""
    return unicodedata.normalize("NFKC", name).rstrip(". ")


def plain_name(name: str) -> str:
    """A tidy name without what else differs when it is typed again: case, spacing and underscores."""
    return re.sub(r"[\s_]", "", tidy_name(name).casefold())


def tag_name(column: str) -> str:
    """A column's name without the `Value` that trend exports put after each tag."""
    return _VALUE_SUFFIX.sub("", column) or column


def unit_in_name(column: str) -> str | None:
    match = _UNIT_IN_NAME.search(column)
    return match[1] if match else None


def match_names(wanted: Collection[str], found: Iterable[str]) -> dict[str, str]:
    """For each wanted name, the one found that is the same, or else the only one that is nearly so."""
    present = dict.fromkeys(found)
    matches = {name: name for name in wanted if name in present}
    for simplify in (plain_name, lambda name: plain_name(tag_name(_UNIT_IN_NAME.sub("", name)))):
        taken = set(matches.values())
        free = [(simplify(name), name) for name in present if name not in taken]
        counts = Counter(simple for simple, _ in free)
        unique = {simple: name for simple, name in free if counts[simple] == 1}
        for name in wanted:
            if name not in matches and plain_name(name) in unique:
                matches[name] = unique.pop(plain_name(name))
    return matches


def find_header(head: pl.DataFrame, known: Collection[str]) -> Header:
    """`head` is a file's first rows as stripped text, and `known` the names that a line expects."""
    rows: list[Row] = head.head(MAX_TITLE_ROWS).rows()
    kinds = [column_kind(cells[len(cells) // 2 :]) for cells in head]
    used = sum(kind != "blank" for kind in kinds)
    heading = []
    for number, row in enumerate(rows):
        if _is_heading(row, kinds) and 2 * sum(map(bool, row)) >= used:
            heading.append(number)
        elif heading and all(_is_data(later, kinds) for later in rows[number : number + 3]):
            break
    if "number" not in kinds and "date" not in kinds:
        heading = [max(range(len(rows)), key=lambda number: sum(map(bool, rows[number])))]
    if not heading or _follows_data(rows, heading[0], kinds):
        start = next((number for number, row in enumerate(rows) if _is_data(row, kinds)), 0)
        return Header(None, [], start, start)
    chosen = max(heading, key=lambda number: _merit(rows, number, known))
    start = chosen + 1
    while start < len(rows) and _is_under_heading(rows[start], kinds):
        start += 1
    below = rows[chosen + 1 : start]
    units = next((row for row in below if any(row) and max(len(cell or "") for cell in row) <= 20), ())
    names = _tags_over_pairs(rows[max(chosen - 3, 0) : start]) or list(rows[chosen])
    return Header(names, [cell.strip("[]()") if cell else None for cell in units], chosen, start)


def _is_heading(row: Row, kinds: list[Kind]) -> bool:
    """Whether a row has words where the data has times, or else where it mostly has numbers."""
    pairs = [(kind, cell_kind(cell)) for kind, cell in zip(kinds, row, strict=True) if cell]
    if over_times := [found for kind, found in pairs if kind in ("date", "clock")]:
        return "text" in over_times and "date" not in over_times
    over_numbers = [found for kind, found in pairs if kind == "number"]
    words = over_numbers.count("text")
    return words > 0 and (words >= over_numbers.count("number") or over_numbers[0] == "text")


def _is_under_heading(row: Row, kinds: list[Kind]) -> bool:
    """Whether a row is blank, or has units or descriptions."""
    pairs = [(kind, cell) for kind, cell in zip(kinds, row, strict=True) if cell]
    if "date" in kinds or "clock" in kinds:
        return not any(kind == cell_kind(cell) != "text" for kind, cell in pairs)
    over_numbers = ["text" if cell == "-" else cell_kind(cell) for kind, cell in pairs if kind == "number"]
    return not pairs or over_numbers.count("text") > 3 * over_numbers.count("number")


def _is_data(row: Row, kinds: list[Kind]) -> bool:
    pairs = [(kind, cell_kind(cell)) for kind, cell in zip(kinds, row, strict=True) if kind != "blank"]
    agreeing = [kind for kind, found in pairs if found in (kind, "status")]
    if "date" in kinds:
        return "date" in agreeing
    return "number" in agreeing and 2 * len(agreeing) >= len(pairs) and not _is_heading(row, kinds)


def _follows_data(rows: list[Row], number: int, kinds: list[Kind]) -> bool:
    return number >= 3 and all(_is_data(row, kinds) for row in rows[number - 3 : number])


def _merit(rows: list[Row], number: int, known: Collection[str]) -> tuple[int, int, int, int]:
    """Titles have fewer cells than the header or stand apart from it. Units repeat, and come after it."""
    cells = {cell for cell in rows[number] if cell and not cell.endswith(":")}
    blank_rows_above = sum(not any(row) for row in rows[:number])
    return len(match_names(known, cells)), len(cells), blank_rows_above, -number


def _tags_over_pairs(rows: list[Row]) -> list[str | None] | None:
    """The names where one row has a tag over each `Time, Value` pair of the next."""
    for above, row in pairwise(rows):
        values = [place for place, cell in enumerate(row) if place and cell and cell.lower() == "value"]
        tags = {place: above[place] or above[place - 1] for place in values}
        if len(values) > 1 and all(tags.values()):
            return [tags.get(place, cell) for place, cell in enumerate(row)]
    return None
