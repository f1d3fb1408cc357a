"""A file as a table: named columns, without the titles, units and totals that stand round them."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import polars as pl

from koopline_edge.config.history import DecimalMark, HistorySettings
from koopline_edge.errors import UserError
from koopline_trainer.history.cells import STATUS, Kind, column_kind, stripped
from koopline_trainer.history.grids import HEAD_ROWS, Grid, open_grids
from koopline_trainer.history.headers import find_header, unit_in_name
from koopline_trainer.history.numbers import AmountReader, decimal_mark
from koopline_trainer.history.stamps import StampReader

# The column of each chunk that holds the row's number in the file. No header can have this name.
ROW = " row"

_SAMPLE_ROWS = 1000
_SUMMARY = (
    r"(?i)^\s*((grand |sub)?totals?|sum|summe|gesamt|average|avg|mean|mittelwert|min(imum)?|max(imum)?|count|"
    r"std\.? ?dev):?\s*$"
)
_SUMMARY_ROWS = 6
# How tables of designed experiments write a factor's levels.
_SIGNS = {"+": 1.0, "0": 0.0, "-": -1.0, "−": -1.0, "–": -1.0}
_DATE_NAME = re.compile(r"(?i)date|datum|fecha|stamp|^day$")


@dataclass(frozen=True)
class Table:
    grid: Grid
    settings: HistorySettings
    names: list[str]
    has_header: bool = True
    first_row: int = 0
    units: dict[str, str] = field(default_factory=dict)
    # Names that the header has more than once. Later ones are numbered, as in `Time (2)`.
    repeated: frozenset[str] = frozenset()
    first_is_text: bool = False

    @property
    def source(self) -> str:
        return self.grid.source

    def chunks(self) -> Iterator[pl.DataFrame]:
        """The data rows, with their cells as the file has them."""
        rows_before = 0
        for cells in self.grid.chunks():
            chunk = cells[:, : len(self.names)]
            chunk.columns = self.names
            chunk = chunk.with_row_index(ROW, rows_before + 1)
            if not self.grid.named:
                wanted = self._are_data(chunk)
                self._refuse_long_rows(cells[:, len(self.names) :], wanted, rows_before)
                chunk = chunk if wanted.all() else chunk.filter(wanted)
            rows_before += len(cells)
            if not chunk.is_empty():
                yield chunk

    def column(self, name: str) -> Iterator[pl.Series]:
        return (chunk[name] for chunk in self.chunks())

    @cached_property
    def sample(self) -> pl.DataFrame:
        """The first data rows as stripped text."""
        first = next(self.chunks(), pl.DataFrame(schema=dict.fromkeys([ROW, *self.names], pl.String)))
        return pl.DataFrame(map(stripped, first.head(_SAMPLE_ROWS).drop(ROW)))

    @cached_property
    def kinds(self) -> dict[str, Kind]:
        return {cells.name: column_kind(cells) for cells in self.sample}

    def amount_reader(self, column: str) -> AmountReader:
        return AmountReader(f"{self.source}, column {column}", self.settings.decimal or self._decimal_mark)

    def stamp_reader(self, column: str, notes: list[str]) -> StampReader:
        settings = self.settings
        if settings.time_unit is None and self.units.get(column) in ("ms", "min", "h"):
            settings = settings.model_copy(update={"time_unit": self.units[column]})
        place, survey = f"{self.source}, column {column}", partial(self.column, column)
        return StampReader(place, settings, survey, notes, named_as_date=bool(_DATE_NAME.search(column)))

    @cached_property
    def _decimal_mark(self) -> DecimalMark | None:
        numbers = [cells.head(HEAD_ROWS) for cells in self.sample if self.kinds[cells.name] == "number"]
        cells = pl.concat(numbers) if numbers else pl.Series(dtype=pl.String)
        # Semicolons are mostly chosen because the comma is taken.
        doubtful = self.grid.separator == ";" or cells.str.contains(",", literal=True).any()
        return decimal_mark(cells) if doubtful else "point"

    def _are_data(self, chunk: pl.DataFrame) -> pl.Series:
        """False for rows above the data, blank rows, comments, totals and the header on a later page."""
        first = chunk.to_series(1)
        skipped = (chunk[ROW] <= self.first_row) | first.str.contains(r"^(# |[-=_]{4,}$)")
        if self.has_header:
            skipped |= (first == self.names[0]) | (first == f"\ufeff{self.names[0]}")
        if self.first_is_text:
            # Total may also be a tag or a category, but then it neither stands last nor once only.
            last = first.tail(_SUMMARY_ROWS)
            for word in last.filter(last.str.contains(_SUMMARY)):
                skipped |= (first == word) & ((first == word).sum() == 1)
        else:
            skipped |= first.str.contains(_SUMMARY)
        alone = chunk.select(
            pl.all_horizontal(pl.nth(range(2, chunk.width)).is_null(), pl.col(ROW) > 0)
        ).to_series()
        if alone.any():
            remark = r"^\s*$|[A-Za-z]{3}.* |^[#`\x1a]" if len(self.names) > 1 else r"^\s*$"
            skipped |= alone & first.str.contains(remark).fill_null(True)
        return ~skipped.fill_null(False)

    def _refuse_long_rows(self, beyond: pl.DataFrame, wanted: pl.Series, rows_before: int) -> None:
        for cells in beyond:
            if cells.null_count() < len(cells) and (long := stripped(cells).is_not_null() & wanted).any():
                raise UserError(
                    f"{self.source}, row {rows_before + long.arg_true()[0] + 1} has more cells than the header's "
                    f"{len(self.names)}. Put quotes round cells that hold `{self.grid.separator}`, such as "
                    "numbers with a decimal comma, or export with another separator."
                )


def open_tables(path: Path, settings: HistorySettings, known: Collection[str] = ()) -> list[Table]:
    """The tables that have rows: one, or one for each sheet. `known` names help to find the header."""
    tables = (_table_in(grid, settings, known) for grid in open_grids(path, settings.encoding))
    filled = [table for table in tables if table and not table.sample.is_empty()]
    if not filled:
        raise UserError(f"{path} has no rows of data. Check that it is the right file, and export it again.")
    return filled


def _table_in(grid: Grid, settings: HistorySettings, known: Collection[str]) -> Table | None:
    first = next(grid.chunks(), None)
    if first is None or first.is_empty():
        return None
    if grid.named:
        return Table(grid, settings, _unique_names([name.strip() for name in first.columns])[0])
    head = pl.DataFrame(map(stripped, first.head(HEAD_ROWS)))
    header = find_header(head, known)
    if header.names is None:
        width = max(grid.widths[header.row :], default=first.width)
        cells: list[str | None] = [None] * width
    else:
        cells = header.names[: grid.widths[header.row] if grid.widths else None]
    if not cells:
        return None
    names, repeated = _unique_names(cells)
    units = {name: unit for name in names if (unit := unit_in_name(name))}
    units |= {name: unit for name, unit in zip(names, header.units, strict=False) if unit and unit != "-"}
    first_is_text = column_kind(head.to_series()[header.first_data_row :]) == "text"
    has_header = header.names is not None
    return Table(grid, settings, names, has_header, header.first_data_row, units, repeated, first_is_text)


def _unique_names(cells: Collection[str | None]) -> tuple[list[str], frozenset[str]]:
    names: dict[str, None] = {}
    counts: Counter[str] = Counter()
    for number, cell in enumerate(cells, 1):
        name = written = cell.replace("\n", " ").removeprefix("# ") if cell else f"column_{number}"
        counts[written] += 1
        if name == "*" or (name.startswith("^") and name.endswith("$")):
            # polars would take the name for a pattern.
            name += " "
        while name in names:
            name = f"{name} ({counts[written]})"
        names[name] = None
    return list(names), frozenset(name for name, count in counts.items() if count > 1)


def read_table(path: Path, settings: HistorySettings | None = None) -> pl.DataFrame:
    """A file, or a workbook's largest sheet, with columns of Float64, Datetime or String.

    Blank cells and those such as `Bad` are null. Dates that could be read in two ways stay text.
    """
    table = max(
        open_tables(path, settings or HistorySettings()),
        key=lambda table: table.sample.count().sum_horizontal().item(),
    )
    cells = pl.concat(table.chunks()).drop(ROW)
    return pl.DataFrame(
        _typed(table, column)
        for column in cells
        if column.null_count() < len(column) or not column.name.startswith("column_")
    )


def _typed(table: Table, cells: pl.Series) -> pl.Series:
    text = stripped(cells)
    if (text == "+").any() and text.is_in([*_SIGNS]).all():
        return text.replace_strict(_SIGNS)
    kind = column_kind(text)
    if kind in ("number", "blank"):
        amounts = table.amount_reader(cells.name).read(cells)
        usable = np.isfinite(amounts)
        # Names such as 1 A and 1 B only begin like numbers.
        if 2 * usable.sum() >= len(text) or 2 * usable.sum() >= (~text.str.contains(STATUS)).sum():
            return pl.Series(cells.name, np.where(usable, amounts, np.nan), nan_to_null=True)
    if kind == "date":
        try:
            return (
                table.stamp_reader(cells.name, [])
                .read(cells)["time"]
                .cast(pl.Datetime("us"))
                .alias(cells.name)
            )
        except UserError:
            return text
    return text.set(text.str.contains(STATUS), None).str.normalize("NFKC")
