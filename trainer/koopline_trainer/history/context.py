"""The running, enable and setpoint tags of a line without `track`, which say how things stood for each part."""

import numpy as np
import polars as pl

from koopline_edge.arrays import Floats
from koopline_edge.errors import UserError
from koopline_trainer.history.blocks import Block
from koopline_trainer.history.joining import standing_at
from koopline_trainer.parts import Parts

# For each tag, its value as each part entered the line, or NaN before its first.
Context = dict[str, Floats]


def while_running(parts: Parts, blocks: list[Block], notes: list[str]) -> tuple[Parts, Context]:
    """The parts with their context. As on a live line, a row that names no part is none during a stop."""
    line = parts.line
    setpoints = {signal.setpoint for signal in line.signals.values()}
    advising = {line.enable, *setpoints} - {*line.signals, *line.quality}
    context = {
        name: _standing(parts, block, name)
        for block in blocks
        for name in sorted(block.values.keys() & {line.running, *advising})
    }
    stopped = context.get(line.running or "", np.ones(len(parts))) == 0
    if stopped.any() and not line.part:
        if stopped.all():
            raise UserError(
                f"{line.running} says that the line never ran. Check `running:` in the line file."
            )
        notes.append(f"Left out {stopped.sum():,} rows while the line was stopped.")
        kept = np.flatnonzero(~stopped)
        parts, context = parts.take(kept), {name: values[kept] for name, values in context.items()}
    return parts, {name: values for name, values in context.items() if name in advising}


def _standing(parts: Parts, block: Block, name: str) -> Floats:
    held = pl.Series(block.values[name], nan_to_null=True).forward_fill().to_numpy()
    if block.time is None and len(block) == len(parts):
        return held
    values = np.full(len(parts), np.nan)
    if block.time is not None:
        places, rows = standing_at(parts.time[:, 0], block.time, own_pace=True)
        values[places] = held[rows]
    return values
