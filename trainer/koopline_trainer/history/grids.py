"""Opens a text, Excel or Parquet file as rows of cells, a chunk at a time, without reading meaning into them."""

import csv
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import charset_normalizer
import fastexcel
import polars as pl

from koopline_edge.errors import UserError

MAX_COLUMNS = 20_000
MAX_LINE_LENGTH = 4_000_000
HEAD_ROWS = 200

_FIRST_CHUNK_CHARACTERS = 1 << 17
_CHUNK_CHARACTERS = 1 << 24
_CHUNK_CELLS = 1 << 21
_LINES_IN_ONE_CELL = 1000
_FLAT_KINDS = (pl.String, pl.Categorical, pl.Enum, pl.Boolean, pl.Datetime, pl.Date, pl.Time, pl.Null)
# Single-byte encodings cannot be told apart from a few accents, so only the commonest is on offer.
_ENCODINGS = ["utf_8", "utf_16", "utf_16_le", "utf_16_be", "utf_32", "cp1252"]


@dataclass(frozen=True)
class Grid:
    # The file, and the sheet if it has several, as messages name it.
    source: str
    chunks: Callable[[], Iterator[pl.DataFrame]]
    # Text files only: what parts the cells, and how many cells each of the first rows has.
    separator: str | None = None
    widths: tuple[int, ...] = ()
    # Whether the chunks' own column names are the header, as in Parquet.
    named: bool = False


def open_grids(path: Path, encoding: str | None) -> list[Grid]:
    """One grid for each sheet with anything in it. The content decides the format, not the extension."""
    with _failures_explained(path):
        with path.open("rb") as file:
            start = file.read(_FIRST_CHUNK_CHARACTERS) + file.readline(MAX_LINE_LENGTH)
        if start.startswith(b"PAR1"):
            return [Grid(str(path), partial(_parquet_chunks, path), named=True)]
        if start.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
            return _sheets(path)
        return [_text_grid(path, encoding or _encoding_of(path, start))]


@contextmanager
def _failures_explained(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UserError(f"{path}: {error.strerror or error}. Check the path and its permissions.") from None
    except UnicodeError:
        raise UserError(
            f"{path} has text in an unexpected encoding. Save it as UTF-8, or name its encoding in the line "
            "file, as in `history: {encoding: cp1252}` (for init and design, --encoding)."
        ) from None
    except (pl.exceptions.PolarsError, fastexcel.FastExcelError, csv.Error) as error:
        raise UserError(
            f"{path} cannot be read as CSV, xlsx or Parquet ({str(error).splitlines()[0][:120]}). "
            "Look for a quote that is never closed, or export it again."
        ) from None


def _parquet_chunks(path: Path) -> Iterator[pl.DataFrame]:
    with _failures_explained(path):
        frame = pl.scan_parquet(path.resolve(), glob=False, hive_partitioning=False)
        flat = [
            name for name, kind in frame.collect_schema().items() if kind.is_numeric() or kind in _FLAT_KINDS
        ]
        frame = frame.with_columns(pl.selectors.by_dtype(pl.Categorical, pl.Enum, pl.Null).cast(pl.String))
        yield from frame.select(flat).collect_batches(chunk_size=_CHUNK_CELLS // max(len(flat), 1))


def _sheets(path: Path) -> list[Grid]:
    book = fastexcel.read_excel(path.read_bytes())
    grids = []
    for name in book.sheet_names:
        load = partial(book.load_sheet, name, header_row=None, skip_rows=0)
        texts = load(dtypes="string").to_polars()
        if not texts.is_empty():
            amounts = load(dtypes="float").to_polars()
            cells = pl.DataFrame(map(_exact_cells, texts, amounts))
            if any(column.str.contains(r"\d,\d").any() for column in texts):
                # Only true numbers, and no texts that look like them, can be read as switches.
                cells = pl.DataFrame(map(_with_plain_point, cells, load(dtypes="boolean").to_polars()))
            source = f"{path}, sheet {name}" if len(book.sheet_names) > 1 else str(path)
            grids.append(Grid(source, partial(iter, [cells])))
    return grids


def _exact_cells(texts: pl.Series, amounts: pl.Series) -> pl.Series:
    """fastexcel rounds a number to nine decimals when it gives it as text."""
    rounded = texts.cast(pl.Float64, strict=False) != amounts
    exact = amounts.cast(pl.String).zip_with(rounded.fill_null(False), texts).alias(texts.name)
    # A time of day comes with the day before the spreadsheet's first.
    return exact.str.strip_prefix("1899-12-31 ")


def _with_plain_point(cells: pl.Series, as_switches: pl.Series) -> pl.Series:
    """Beside text cells such as 1,5 the number 1.234 would be taken for 1234, as the text 1.234 should be."""
    return cells.str.replace(r"^(-?\d+\.\d{3})$", "${1}0").zip_with(as_switches.is_not_null(), cells)


def _encoding_of(path: Path, start: bytes) -> str:
    # A UTF-16 line ends one byte after the byte that ended the sample.
    sample = start[: len(start) // 4 * 4] if b"\0" in start else start
    matches = charset_normalizer.from_bytes(sample, cp_isolation=_ENCODINGS, threshold=1.0)
    # The library ranks by how much a text is like prose, but bytes that are valid UTF-8 are hardly ever anything else.
    match = min(matches, key=lambda match: match.encoding != "utf_8" or b"\0" in sample, default=None)
    if match is None or "\0" in str(match):
        raise UserError(
            f"{path} is not CSV, xlsx or Parquet, or has an unusual encoding. Unpack it if it is compressed, "
            "or name the encoding in the line file, as in `history: {encoding: shift_jis}` (for init and design, "
            "--encoding)."
        )
    return match.encoding


def _text_grid(path: Path, encoding: str) -> Grid:
    lines = next(_text_blocks(path, encoding), "").split("\n")[:HEAD_ROWS]
    separator = _separator([line for line in lines if line.strip()])
    rows = csv.reader((line + "\n" for line in lines), delimiter=separator, skipinitialspace=True)
    widths = tuple(len(row) for row in rows)
    if max(widths) > MAX_COLUMNS:
        raise UserError(f"{path} has over {MAX_COLUMNS:,} columns. Export only the line's own tags.")
    return Grid(str(path), partial(_text_chunks, path, encoding, separator, max(widths)), separator, widths)


def _separator(lines: list[str]) -> str:
    unquoted = [re.sub(r'"[^"]*"', "", line) for line in lines]
    commas = {line.count(",") for line in unquoted}
    commas_agree = len(commas) == 1 and commas != {0}
    # Commas also stand in numbers and titles, so any other separator that most lines have comes first.
    for separator in "\t;|":
        lines_split = sum(separator in line for line in unquoted)
        if lines_split and lines_split >= len(lines) * (1 if commas_agree else 0.4):
            return separator
    aligned = bool(lines) and re.fullmatch(r"(\s+[-+]?[\d.]+(e[-+]?\d+)?){2,}\s*", f" {lines[-1]}", re.I)
    return " " if aligned else ","


def _text_blocks(path: Path, encoding: str) -> Iterator[str]:
    """Whole rows of text. The first block is small, since it is read several times over."""
    with path.open(encoding=encoding) as file:
        next_line = partial(file.readline, MAX_LINE_LENGTH)
        text = file.read(_FIRST_CHUNK_CHARACTERS).removeprefix("\ufeff")
        if text.count("\n") < HEAD_ROWS:
            text += file.read(_CHUNK_CHARACTERS // 8)
        while text:
            rest = [next_line()]
            if len(rest[0]) == MAX_LINE_LENGTH:
                raise UserError(f"{path} has a line of over {MAX_LINE_LENGTH:,} characters. Check the file.")
            quotes = (text.count('"') if '"' in text else 0) + rest[0].count('"')
            while quotes % 2 and len(rest) < _LINES_IN_ONE_CELL:
                rest.append(next_line())
                quotes += rest[-1].count('"')
            yield text + "".join(rest)
            text = file.read(_CHUNK_CHARACTERS)


def _text_chunks(path: Path, encoding: str, separator: str, width: int) -> Iterator[pl.DataFrame]:
    # One column more than the first rows have shows up any later row that is too long.
    schema = dict.fromkeys(map(str, range(width + 1)), pl.String)
    with _failures_explained(path):
        for text in _text_blocks(path, encoding):
            if separator == " ":
                text = "\n".join(" ".join(line.split()) for line in text.split("\n"))
            # Where no cell opens with a quote, one inside a cell is an inch sign.
            quoted = '"' in text and (text[0] == '"' or '\n"' in text or f'{separator}"' in text)
            yield pl.read_csv(
                text.encode(),
                has_header=False,
                separator=separator,
                quote_char='"' if quoted else None,
                schema=schema,
                truncate_ragged_lines=True,
                missing_columns="insert",
                extra_columns="ignore",
            )
