"""Joins blocks into one row for each part, for a line that has no `track`."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from koopline_edge.arrays import Floats, Ints, Times
from koopline_edge.config.line import Line
from koopline_edge.errors import UserError
from koopline_edge.times import SECOND
from koopline_trainer.history.blocks import Block, Reading
from koopline_trainer.parts import Parts

MAX_CELLS = 1_000_000_000

# For each of some parts, the row of a block that holds its values.
Match = tuple[Ints, Ints]


@dataclass(frozen=True)
class _Roster:
    """The parts in order, with their ids and times where the history has them."""

    size: int
    part: pl.Series | None
    time: Times | None


def join_blocks(line: Line, blocks: list[Block], reading: Reading) -> Parts:
    lead = [block for block in blocks if not line.signals.keys().isdisjoint(block.values)] or blocks
    named = [block for block in lead if block.part is not None]
    roster = _roster_by_part(line, named) if named else _roster_by_time(lead)
    columns = {name: column for column, name in enumerate([*line.signals, *line.quality])}
    if roster.size * len(columns) > MAX_CELLS:
        raise UserError(
            f"The history has over {MAX_CELLS:,} values in {roster.size:,} parts. Use a shorter one."
        )
    values = np.full((len(columns), roster.size), np.nan)
    left_at = np.full((len(line.stages), roster.size), np.iinfo(np.int64).min)
    for block in blocks:
        for piece, (parts, rows) in _matches(line, roster, block, reading.notes):
            for name, found in piece.values.items():
                _fill(values[columns[name]], parts, found[rows])
            if piece.part is not None and piece.time is not None:
                for number, stage in enumerate(line.stages):
                    for name in stage.signals.keys() & piece.values.keys() - {line.product}:
                        given = ~np.isnan(piece.values[name][rows])
                        np.maximum.at(left_at[number], parts[given], piece.time[rows[given]])
    entry = np.arange(roster.size) * SECOND if roster.time is None else roster.time
    time = np.maximum.accumulate(np.maximum(left_at, entry), axis=0).T
    ids = pl.int_range(1, roster.size + 1, eager=True).cast(pl.String) if roster.part is None else roster.part
    signals, readings = np.vsplit(values, [len(line.signals)])
    joined = Parts(
        line, ids.to_list(), np.ones(time.shape, bool), time, signals.T, readings.T, reading.labels
    )
    return joined if (np.diff(time[:, 0]) >= 0).all() else joined.take(np.argsort(time[:, 0], kind="stable"))


def _fill(column: Floats, parts: Ints, found: Floats) -> None:
    """A later value replaces an earlier one, as a corrected reading does."""
    usable = np.isfinite(found)
    column[parts[usable]] = found[usable]


def _roster_by_time(lead: list[Block]) -> _Roster:
    longest = max(lead, key=lambda block: (len(block), not block.own_pace))
    if not longest.own_pace:
        return _Roster(len(longest), None, longest.time)
    time = shared_times([block.time for block in lead if block.own_pace and block.time is not None])
    if time is None:
        raise UserError(
            f"{longest.source}: each tag has its own times, so no row is a part. Say how parts are told apart "
            "with `track:` on each stage of the line file, such as `track: {every: 10s}` on the first."
        )
    return _Roster(len(time), None, time)


def shared_times(logs: list[Times]) -> Times | None:
    """All the times of some tags, if they were logged together often enough for each time to be a row."""
    stamps = pl.DataFrame(schema={"time": pl.Int64, "use": pl.Int64})
    longest, total = max(map(len, logs)), sum(map(len, logs))
    for time in logs:
        if not np.array_equal(time, stamps["time"].to_numpy()):
            stamps = (
                pl.concat([stamps, pl.DataFrame({"time": time, "use": _uses(time)})]).unique().sort("time")
            )
        if len(stamps) > 1.5 * longest and 2 * len(stamps) > total:
            return None
    return stamps["time"].to_numpy()


def _uses(time: Times) -> Ints:
    """How many rows before each have the same time."""
    places = np.arange(len(time))
    return places - np.maximum.accumulate(np.where(np.diff(time, prepend=time[:1] - 1) != 0, places, 0))


def _roster_by_part(line: Line, named: list[Block]) -> _Roster:
    """A part for each time that an id enters the line, and for each id that shows up only further on."""
    keyed = [_keyed(line, block) for block in named]
    entering = [rows.filter("enters") for rows in keyed]
    parts = pl.concat(entering).group_by("part", "use", maintain_order=True).agg(pl.col("time").min())
    others = pl.concat(keyed).join(parts, on="part", how="anti", maintain_order="left").drop_nulls("part")
    others = others.group_by("part", maintain_order=True).agg(pl.col("use").min(), pl.col("time").min())
    parts = pl.concat([parts, others])
    if parts.is_empty():
        raise UserError(
            f"{named[0].source}: the column {line.part} is empty. Name another with `part:`, or none."
        )
    if parts["time"].null_count() == len(parts):
        return _Roster(len(parts), parts["part"], None)
    # A part that only an untimed file has cannot be placed among the others.
    parts = parts.drop_nulls("time").sort("time", maintain_order=True)
    return _Roster(len(parts), parts["part"], parts["time"].to_numpy())


def _keyed(line: Line, block: Block) -> pl.DataFrame:
    """Each row's part and time, whether a part `enters` with it, and which `use` of the id that is."""
    first_signals = next(
        (stage.signals for stage in line.stages if stage.signals.keys() - {line.product}), {}
    )
    enters = np.zeros(len(block), bool)
    for name in first_signals.keys() & block.values.keys() - {line.product}:
        enters |= ~np.isnan(block.values[name])
    rows = pl.DataFrame(
        {"part": block.part, "time": block.time, "enters": enters}, schema_overrides={"time": pl.Int64}
    )
    rows = rows.with_columns(pl.col("enters") & pl.col("part").is_not_null(), row=pl.int_range(pl.len()))
    if rows["part"].n_unique() == len(rows):
        return rows.with_columns(
            pl.col("part").is_not_null().alias("enters") & bool(enters.any()), use=pl.lit(0, pl.Int64)
        )
    # The same row twice is one part.
    is_new = block.frame().select(pl.struct(pl.all()).is_first_distinct()).to_series()
    rows = rows.filter(is_new)
    return rows.with_columns(use=(pl.col("enters").cum_sum().over("part").cast(pl.Int64) - 1).clip(0))


def _matches(line: Line, roster: _Roster, block: Block, notes: list[str]) -> Iterator[tuple[Block, Match]]:
    if block.part is not None and roster.part is not None:
        yield block, _by_part(line, roster, block, notes)
    elif block.time is not None and roster.time is not None:
        if (signals := block.only(line.signals)).values:
            yield signals, standing_at(roster.time, block.time, block.own_pace)
        if (readings := block.only(line.quality)).values:
            parts, rows = sampled_at(roster.time, block.time)
            _note_unmatched(block, len(rows), "are at a time without a part", notes)
            yield readings, (parts, rows)
    elif block.time is None and block.part is None and len(block) == roster.size and roster.time is None:
        yield block, (np.arange(roster.size), np.arange(roster.size))
    else:
        raise UserError(
            f"{block.source} cannot be joined to the other files. Give them a part id or a time in common, and "
            "name that column with `part:` or `time:` in the line file."
        )


def _by_part(line: Line, roster: _Roster, block: Block, notes: list[str]) -> Match:
    parts = pl.DataFrame({"part": roster.part, "entry": roster.time}, schema_overrides={"entry": pl.Int64})
    parts = parts.with_row_index("place")
    rows = _keyed(line, block)
    ids_repeat = parts["part"].n_unique() < len(parts)
    if not ids_repeat:
        pairs = rows.join(parts, on="part", maintain_order="left")
    elif block.time is not None and roster.time is not None and not rows["enters"].any():
        pairs = rows.join_asof(parts, left_on="time", right_on="entry", by="part", check_sortedness=False)
        pairs = pairs.drop_nulls("place")
    else:
        number = pl.int_range(pl.len()).over("part")
        parts = parts.with_columns(use=number, uses=pl.len().over("part"))
        if not rows["enters"].any():
            # Without times, rows of an id that was used again can be told apart only if each use has one.
            rows = rows.join(parts.unique("part").select("part", "uses"), on="part", maintain_order="left")
            single = pl.col("uses") == 1
            rows = rows.with_columns(use=pl.when(single).then(0).otherwise(number))
            rows = rows.filter(single | (pl.len().over("part") == pl.col("uses")))
        pairs = rows.join(parts, on=["part", "use"], maintain_order="left")
    _note_unmatched(block, len(pairs), "are repeats, or name no one part that has signals", notes)
    return pairs["place"].to_numpy(), pairs["row"].to_numpy()


def standing_at(part_time: Times, time: Times, own_pace: bool) -> Match:
    """For each part, the row at its time, or else the latest before it."""
    if np.array_equal(part_time, time):
        return np.arange(len(time)), np.arange(len(time))
    rows = np.minimum(
        np.searchsorted(time, part_time) + _uses(part_time), np.searchsorted(time, part_time, "right") - 1
    )
    known = rows >= 0
    if not own_pace and len(time) > 1:
        # A file that ends says nothing of what came long after.
        known &= part_time < time[-1] + max(np.diff(time).max(), 1)
    return np.flatnonzero(known), rows[known]


def sampled_at(part_time: Times, time: Times) -> Match:
    """For each row, the part at its time, or else the one just before."""
    rows, parts = standing_at(time, part_time, own_pace=True)
    pace = np.median(np.diff(np.unique(part_time))) if part_time[-1] > part_time[0] else 0
    near = time[rows] - part_time[parts] <= 1.5 * pace
    return parts[near], rows[near]


def _note_unmatched(block: Block, matched: int, reason: str, notes: list[str]) -> None:
    if not matched:
        raise UserError(
            f"{block.source}: all rows {reason}. Check that the files cover the same period, and that they "
            "write ids and times in the same way."
        )
    if matched < len(block):
        notes.append(f"{block.source}: left out {len(block) - matched:,} rows that {reason}.")
