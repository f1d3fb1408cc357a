"""Reads the daemon's own export, in which every row is a part that has been tracked already."""

from dataclasses import replace

import numpy as np
import polars as pl

from koopline_edge.arrays import Bools
from koopline_edge.config.line import Line
from koopline_trainer.history.blocks import Block, Export, block_from
from koopline_trainer.history.layouts import Group, Layout
from koopline_trainer.history.tables import Table
from koopline_trainer.history.timelines import PART, TIME
from koopline_trainer.parts import Parts

KEY_COLUMNS = ["koopline_part", "koopline_time"]


def records_in(table: Table) -> Export | None:
    """The table without the apostrophes that keep its text from being formulas, if it is such an export."""
    if table.names[:2] != KEY_COLUMNS:
        return None
    unmarked = pl.col(pl.String).str.strip_prefix("'")
    grid = replace(table.grid, chunks=lambda: (chunk.with_columns(unmarked) for chunk in table.grid.chunks()))
    names = [name.removeprefix("'") for name in table.names]
    return Export(replace(table, grid=grid, names=names), Layout([Group((names[1],), names[2:])], names[0]))


def merge_records(blocks: list[Block]) -> Block:
    """Each part once. The export that ends last has the last word, as readings may have come since the others."""
    frames = [block.frame() for block in blocks]
    frames.sort(key=lambda frame: frame[TIME][-1])
    rows = pl.concat(frames, how="diagonal").group_by(TIME, PART, maintain_order=True).last(ignore_nulls=True)
    return block_from(blocks[0].source, rows, own_pace=False).in_time_order()


def concerns_records(lab: Block, records: Block) -> Bools:
    """Which rows of a lab's file are about the recorded parts."""
    if lab.part is not None and records.part is not None:
        return lab.part.is_in(records.part.implode()).fill_null(False).to_numpy()
    if lab.time is not None and records.time is not None:
        within: Bools = (lab.time >= records.time[0]) & (lab.time <= records.time[-1])
        return within
    return np.zeros(len(lab), bool)


def with_records(line: Line, parts: Parts, recorded: Parts, notes: list[str]) -> Parts:
    """Both in time order. For a period that the plant's own files cover too, they stand."""
    entered = recorded.time[:, 0]
    covered = np.zeros(len(recorded), bool)
    if len(parts):
        covered = (entered >= parts.time[:, 0].min()) & (entered <= parts.time[:, 0].max())
    if covered.any():
        notes.append(
            f"Left out {covered.sum():,} of the daemon's records, as the other files cover their time."
        )
    recorded = recorded.take(np.flatnonzero(~covered))
    both = Parts(
        line,
        parts.ids + recorded.ids,
        np.vstack([parts.left, recorded.left]),
        np.vstack([parts.time, recorded.time]),
        np.vstack([parts.signals, recorded.signals]),
        np.vstack([parts.readings, recorded.readings]),
        parts.labels | recorded.labels,
    )
    return both.take(np.argsort(both.time[:, 0], kind="stable"))
