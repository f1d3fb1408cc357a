"""The range of values that a history vouches for."""

import numpy as np

from koopline_edge.arrays import Floats

_TAIL = 0.002
_MOST_DEVIATIONS = 6


def trusted_range(values: Floats, margin: float = 0.0) -> tuple[Floats, Floats]:
    """Each column's range without its few wild values, widened at both ends by `margin` of the bulk's width.

    A column with no finite value gets the range 0 to 0.
    """
    low, high = np.zeros((2, values.shape[1]))
    for column, series in enumerate(values.T):
        known = series[np.isfinite(series)].astype(float)
        if not len(known):
            continue
        # At least one value at each end is left out of the bulk, however short the history.
        tail = min(int(_TAIL * len(known)) + 1, (len(known) - 1) // 2)
        bottom, top = np.partition(known, [tail, -tail - 1])[[tail, -tail - 1]]
        spread = np.clip(known, bottom, top).std()
        reach = min(top - bottom, _MOST_DEVIATIONS * spread)
        low[column] = max(known.min(), bottom - reach) - margin * (top - bottom)
        high[column] = min(known.max(), top + reach) + margin * (top - bottom)
    return low, high
