"""Readies blocks for a line that follows its parts by tags."""

from dataclasses import replace

import numpy as np
import polars as pl

from koopline_edge.config.line import Line
from koopline_edge.errors import UserError
from koopline_edge.events import label_code
from koopline_edge.times import format_time, micros
from koopline_trainer.history.blocks import Block, Reading
from koopline_trainer.history.stamps import DAY

_STRAY_SHARE = 0.001
_STRAY_GAP = 365 * DAY


def for_tracking(line: Line, blocks: list[Block], reading: Reading) -> list[Block]:
    """The same values, every one with a believable time."""
    timed = _without_strays([block for block in blocks if block.time is not None], reading.notes)
    untimed = [block for block in blocks if block.time is None]
    return timed + [piece for block in untimed for piece in _timed_by_id(line, block, timed, reading.notes)]


def _without_strays(blocks: list[Block], notes: list[str]) -> list[Block]:
    """Leaves out the odd row dated years from all others, as by a clock that was not yet set."""
    times = [block.time for block in blocks if block.time is not None]
    if not times:
        return blocks
    few = max(int(_STRAY_SHARE * max(map(len, times))), 1)
    ends = np.sort(
        np.concatenate(
            [
                time if len(time) <= 2 * few + 2 else np.append(time[: few + 1], time[-few - 1 :])
                for time in times
            ]
        )
    )
    gaps = np.flatnonzero(np.diff(ends) > _STRAY_GAP)
    counts = np.array([sum(np.searchsorted(time, ends[gap], "right") for time in times) for gap in gaps], int)
    total = sum(map(len, times))
    most = max(_STRAY_SHARE * total, min(len(times), total // 10))
    first = ends[gaps[counts <= most] + 1].max(initial=ends[0])
    last = ends[gaps[total - counts <= most]].min(initial=ends[-1])
    kept = [
        block.take(slice(*np.searchsorted(time, [first, last + 1])))
        for block, time in zip(blocks, times, strict=True)
    ]
    if strays := total - sum(map(len, kept)):
        notes.append(
            f"Left out {strays:,} rows dated over a year before {format_time(first)} or after {format_time(last)}."
        )
    return kept


def _timed_by_id(line: Line, block: Block, timed: list[Block], notes: list[str]) -> list[Block]:
    """Dates each row of a file without times, such as a lab's, by when its id was last seen on the line."""
    pieces, delay = [], 0.0
    id_tags: list[str] = []
    for stage in line.stages:
        if stage.track and stage.track.text_tags:
            id_tags, delay = id_tags + stage.track.text_tags, 0.0
        elif stage.track:
            delay += stage.track.after or 0.0
        piece = block.only([*stage.signals, *stage.quality])
        if not piece.values:
            continue
        if block.part is None or not id_tags:
            raise UserError(
                f"{block.source} has no time column, and no part ids that the line follows. Name its time column "
                "with `time:` in the line file, or its id column with `part:` and the id's tag with `track: {id: …}`."
            )
        codes = pl.DataFrame(
            {"code": [None if part is None else label_code(part) for part in block.part]},
            {"code": pl.Float64},
        )
        rows = codes.with_row_index("row").join(_last_seen(id_tags, timed), on="code", maintain_order="left")
        if len(rows) < len(block):
            notes.append(
                f"{block.source}: left out {len(block) - len(rows):,} rows whose id no tag shows just once."
            )
        piece = piece.take(rows["row"].to_numpy())
        pieces.append(replace(piece, time=rows["time"].to_numpy() + micros(delay)).in_time_order())
    return pieces


def _last_seen(id_tags: list[str], blocks: list[Block]) -> pl.DataFrame:
    """For each id that passed once, when it gave way to the next in the last tag to show it."""
    visits = [pl.DataFrame(schema={"code": pl.Float64, "time": pl.Int64, "visits": pl.UInt32})]
    for block in blocks:
        for tag in block.values.keys() & id_tags:
            rows = pl.DataFrame({"code": block.values[tag], "time": block.time}).filter(
                pl.col("code").is_finite()
            )
            starts = rows.filter(pl.col("code").ne_missing(pl.col("code").shift()))
            ends = starts.with_columns(pl.col("time").shift(-1).fill_null(rows["time"].max() or 0))
            visits.append(ends.with_columns(visits=pl.len().over("code")))
    seen = pl.concat(visits).group_by("code").max()
    return seen.filter(pl.col("visits") == 1).select("code", "time")
