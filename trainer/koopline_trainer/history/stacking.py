"""Puts exports of the same tags end to end, such as one for each month."""

from collections.abc import Collection

import numpy as np
import polars as pl

from koopline_trainer.history.blocks import Block, block_from

_REPEAT = " repeat"


def stack(blocks: list[Block], quality: Collection[str]) -> list[Block]:
    """One block for each set of blocks that have mostly the same tags. A row that several have counts once."""
    families: list[list[Block]] = []
    by_tag: dict[str, list[list[Block]]] = {}
    for block in blocks:
        related = (family for name in block.values for family in by_tag.get(name, []))
        family = next((family for family in related if _alike(family[0], block, quality)), None)
        if family is None:
            families.append(family := [])
            for name in block.values:
                by_tag.setdefault(name, []).append(family)
        family.append(block)
    return [family[0] if len(family) == 1 else _end_to_end(family) for family in families]


def _alike(one: Block, other: Block, quality: Collection[str]) -> bool:
    if (one.time is None, one.part is None, one.own_pace) != (
        other.time is None,
        other.part is None,
        other.own_pace,
    ):
        return False
    ones, others = ({*block.values}.difference(quality) or {*block.values} for block in (one, other))
    return 2 * len(ones & others) > len(ones | others)


def _end_to_end(family: list[Block]) -> Block:
    frames = [block.frame() for block in family]
    if _may_overlap(family):
        keys = [name for name in frames[0].columns if all(name in frame.columns for frame in frames)]
        # A row that one file has twice is two rows, as it would be in that file alone.
        numbered = [frame.with_columns(pl.int_range(pl.len()).over(keys).alias(_REPEAT)) for frame in frames]
        rows = (
            pl.concat(numbered, how="diagonal")
            .group_by(*keys, _REPEAT, maintain_order=True)
            .max()
            .drop(_REPEAT)
        )
    else:
        rows = pl.concat(frames, how="diagonal")
    source = f"{family[0].source} and {len(family) - 1} more"
    return block_from(source, rows, family[0].own_pace).in_time_order()


def _may_overlap(family: list[Block]) -> bool:
    spans = np.array(sorted((block.time[0], block.time[-1]) for block in family if block.time is not None))
    return bool((spans[1:, 0] <= spans[:-1, 1]).any()) if len(spans) else family[0].part is not None
