"""A site chooses its false-alarm budget without retraining, so the bundle holds limits for a range of budgets."""

import numpy as np

from koopline_edge.arrays import Floats

BUDGETS = np.array([1e-6, 1e-4, 1e-3, 0.01, 0.05, 0.2])


def limits_for(budget: float, table: Floats) -> Floats:
    """`table` has a row for each of `BUDGETS`."""
    place = float(np.interp(np.log(budget), np.log(BUDGETS), np.arange(len(BUDGETS))))
    row = min(int(place), len(BUDGETS) - 2)
    limits: Floats = table[row] + (place - row) * (table[row + 1] - table[row])
    return limits
