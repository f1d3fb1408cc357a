"""A file as one clean table."""

from pathlib import Path

import polars as pl


def read_table(path: Path) -> pl.DataFrame:
    with path.open() as file:
        separator = max(",;\t", key=file.readline().count)
    return pl.read_csv(path, separator=separator, infer_schema_length=None, try_parse_dates=True)
