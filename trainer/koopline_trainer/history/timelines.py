"""Gives a table's rows their time in UTC."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
import polars as pl

from koopline_edge.arrays import Times
from koopline_edge.errors import UserError
from koopline_edge.times import SECOND
from koopline_trainer.history.stamps import DAY
from koopline_trainer.history.tables import ROW, Table

# Columns added to a chunk. Like ROW, no header can have these names.
TIME, PART, TAG = " time", " part", " tag"
_LATER = " later"
_HOUR = 3600 * SECOND
_QUARTER = _HOUR // 4


class Timeline:
    """Times the chunks of one time column. Rows in the hour that a clock repeats are kept until the end."""

    def __init__(self, table: Table, columns: tuple[str, ...], zone: str, notes: list[str]) -> None:
        self._place = f"{table.source}, column {columns[0]}"
        self._readers = {column: table.stamp_reader(column, notes) for column in columns}
        self._zone = zone
        self._notes = notes
        self._clock_only = len(columns) == 1 and table.kinds[columns[0]] == "clock"
        self._in_repeated_hour: list[pl.DataFrame] = []
        self._counts: Counter[str] = Counter()
        self._last = np.empty(0, np.int64)

    @property
    def forward(self) -> bool:
        """Whether the file mostly runs from old to new."""
        return self._counts["forward"] >= self._counts["back"]

    def timed(self, chunk: pl.DataFrame, values: pl.DataFrame) -> pl.DataFrame:
        """The rows of `values`, which was read from `chunk`, with their TIME."""
        stamps = [reader.read(chunk[column]) for column, reader in self._readers.items()]
        clock = stamps[0] if len(stamps) == 1 else stamps[0].with_columns(pl.col("time") + stamps[1]["time"])
        if clock["time"].has_nulls():
            readable = clock["time"].is_not_null()
            self._leave_out(chunk.filter(~readable), values.filter(~readable))
            chunk, values, clock = chunk.filter(readable), values.filter(readable), clock.filter(readable)
        self._watch_order(chunk, clock)
        times = _in_utc(clock, "UTC" if self._clock_only else self._zone)
        if times[TIME].has_nulls():
            raise UserError(
                f"{self._where(chunk.filter(times[TIME].is_null()), 0)} never showed on a clock in {self._zone}, "
                "which skipped that hour. Set `timezone` in the line file to the zone that the export uses, "
                "such as UTC, or Etc/GMT-1 for one hour ahead of it all year."
            )
        rows = values.hstack(times)
        if times[_LATER].max():
            self._in_repeated_hour.append(rows.filter(pl.col(_LATER) > 0))
            rows = rows.filter(pl.col(_LATER) == 0)
        return rows.drop(_LATER)

    def finish(self) -> Iterator[pl.DataFrame]:
        """The rows that were kept back."""
        if self._counts["timeless"]:
            if not self._counts["timed"]:
                raise UserError(
                    f"{self._place} holds no times. Name the right column with `time:` in the line file."
                )
            self._notes.append(f"{self._place}: left out {self._counts['timeless']:,} rows without a time.")
        if not self._in_repeated_hour:
            return
        rows = pl.concat(self._in_repeated_hour)
        for _, night in rows.group_by((pl.col(TIME) // (30 * DAY)).alias("month"), maintain_order=True):
            by_tag = TAG in night.columns and self._settled(night) is None
            for piece in night.partition_by(TAG) if by_tag else [night]:
                times = self._settled(piece)
                if times is not None:
                    yield piece.with_columns(pl.Series(TIME, times)).drop(_LATER)
                elif PART in piece.columns:
                    yield piece.drop(_LATER)
                else:
                    self._counts["unsettled"] += len(piece)
        if self._counts["unsettled"]:
            self._notes.append(
                f"{self._place}: left out {self._counts['unsettled']:,} rows in the hour that clocks repeat, "
                "since their order does not tell which pass they are from. An export in UTC keeps them."
            )

    def _settled(self, rows: pl.DataFrame) -> Times | None:
        """The times of one repeated hour's rows, if the clock steps against the file's direction just once."""
        earliest = rows[TIME].to_numpy()
        steps = np.diff(earliest) * (1 if self.forward else -1)
        turns = np.flatnonzero(steps < 0)
        if not len(turns):
            if (steps > 0).all():
                return earliest
            # Hourly rows show the change only as the same stamp twice.
            turns = (
                np.flatnonzero(steps == 0)
                if len(rows) == 2 and rows.get_column(TAG, default=pl.Series([0])).n_unique() == 1
                else turns
            )
        if len(turns) != 1:
            return None
        after_turn = np.arange(len(rows)) > turns[0]
        return np.where(after_turn == self.forward, earliest + rows[_LATER].to_numpy(), earliest)

    def _where(self, chunk: pl.DataFrame, row: int) -> str:
        stamp = " ".join(str(chunk[column][row]) for column in self._readers)
        return f"{self._place}, row {chunk[ROW][row]}: {stamp[:60]!r}"

    def _leave_out(self, chunk: pl.DataFrame, values: pl.DataFrame) -> None:
        """Rows with a blank or a word for their time are skipped. Values beside a misspelt time are refused."""
        has_values = values.select(pl.any_horizontal(pl.col(pl.Float64).is_finite())).to_series()
        has_digits = pl.all_horizontal(pl.col(*self._readers).cast(pl.String).str.contains(r"\d"))
        misspelt = chunk.filter(has_values).filter(has_digits)
        if not misspelt.is_empty():
            raise UserError(
                f"{self._where(misspelt, 0)} is not a time, or is not spelt like the others. "
                "Write it as 2024-02-01 13:45:00, or remove the row."
            )
        self._counts["timeless"] += int(has_values.sum())

    def _watch_order(self, chunk: pl.DataFrame, clock: pl.DataFrame) -> None:
        times = clock["time"].to_numpy()
        steps = np.diff(times, prepend=self._last if len(self._last) else times[:1])
        self._last = times[-1:] if len(times) else self._last
        back = np.flatnonzero(steps < 0)
        self._counts.update(timed=len(times), forward=int((steps > 0).sum()), back=len(back))
        if self._clock_only and (jumps := np.flatnonzero(np.abs(steps) > DAY // 2)).size:
            raise UserError(
                f"{self._where(chunk, int(jumps[0]))} has no date, and the file seems to pass midnight. "
                "Export it with dates."
            )
        if self._zone == "UTC" and len(back) == 1:
            row = int(back[0])
            if clock["local"][row] and _is_clock_change(int(times[row]), int(steps[row])):
                raise UserError(
                    f"{self._where(chunk, row)} is an hour before the row above, as when summer time ends. "
                    "Name the plant's zone in the line file, as in `timezone: Europe/Berlin` (for init, --timezone)."
                )


def _in_utc(clock: pl.DataFrame, zone: str) -> pl.DataFrame:
    """The earliest time that each stamp can mean, null if none, and how much later it may be instead."""
    if zone == "UTC":
        return clock.select(pl.col("time").alias(TIME), pl.repeat(0, pl.len(), dtype=pl.Int64).alias(_LATER))
    # Clocks change on a quarter of an hour, so the slow look-up is needed only once for each.
    stamps = clock.with_columns(quarter=pl.col("time") // _QUARTER * _QUARTER)
    quarter = pl.col("quarter")
    earliest, latest = (
        quarter.cast(pl.Datetime("us"))
        .dt.replace_time_zone(zone, ambiguous=which, non_existent="null")
        .dt.epoch("us")
        for which in ("earliest", "latest")
    )
    offsets = stamps.select(quarter.unique()).with_columns(offset=earliest - quarter, later=latest - earliest)
    return stamps.join(offsets, on="quarter", maintain_order="left").select(
        (pl.col("time") + pl.when("local").then("offset").otherwise(0)).alias(TIME),
        pl.when("local").then("later").otherwise(0).alias(_LATER),
    )


def _is_clock_change(time: int, step: int) -> bool:
    """Whether a step back to `time` is of about an hour, early on a Sunday in spring or autumn."""
    day, time_of_day = divmod(time, DAY)
    month = np.datetime64(day, "D").item().month
    is_sunday = day % 7 == 3
    return (
        is_sunday
        and month in (4, 10, 11)
        and _HOUR <= time_of_day < 3.5 * _HOUR
        and -_HOUR <= step <= -_HOUR / 2
    )
