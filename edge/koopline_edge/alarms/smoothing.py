"""Recurrences down the rows of a batch, without a loop over the rows. Each takes what the batch before left."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from koopline_edge.arrays import Bools, Floats, Ints

# The decay over a block must not underflow, and 0.01 ** 128 does not.
MAX_WEIGHT = 0.99
_BLOCK = 128


def smooth(values: Floats, last: Floats, weight: Floats) -> Floats:
    """Exponentially weighted averages. `weight` may differ by cell, and 0 leaves an average as it was."""
    if len(values) == 1:
        return last + weight * (values - last)
    smoothed = np.empty(values.shape)
    for start in range(0, len(values), _BLOCK):
        block, rows = smoothed[start : start + _BLOCK], slice(start, start + _BLOCK)
        if start == 0 or weight.ndim > 1:
            weights = np.broadcast_to(weight, values.shape)[rows]
            decay = np.cumprod(1 - weights, axis=0)
            gain = weights / decay
        np.cumsum(gain[: len(block)] * values[rows], axis=0, out=block)
        block += last
        block *= decay[: len(block)]
        last = block[-1]
    return smoothed


def counts(counted: Bools, restarts: Bools, last: Ints) -> Ints:
    """How many rows each column has counted since its latest restart."""
    if len(counted) == 1:
        return (last + counted) * ~restarts
    total = last + np.cumsum(counted, axis=0)
    since: Ints = total - np.maximum.accumulate(total * restarts, axis=0)
    return since


def previous(rows: NDArray[Any], last: NDArray[Any]) -> NDArray[Any]:
    """The row before each row."""
    return last[None] if len(rows) == 1 else np.concatenate((last[None], rows[:-1]))
