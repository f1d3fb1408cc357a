"""A tag's recent changes, for its mean, extremes or deviation over a part's time in a stage.

A value counts for as long as it was held, so a source that sends only changes gives the same result as one that
repeats itself.
"""

import numpy as np

from koopline_edge.arrays import Floats, Ints, Plain, Times
from koopline_edge.tracking.register import NEVER
from koopline_edge.tracking.stream import run_starts

_MOST_CHANGES = 100_000
_MOST_PIECES = 64


class Series:
    def __init__(self) -> None:
        self._times: list[Times] = [np.array([NEVER])]
        self._values: list[Floats] = [np.array([np.nan])]

    def extend(self, times: Times, values: Floats) -> None:
        if len(times):
            self._times.append(times)
            self._values.append(np.where(np.isinf(values), np.nan, values))

    def aggregate(self, how: str, starts: Times, ends: Times) -> Floats:
        """Over each window, ends included. It is NaN if the tag was unknown for over half of the window."""
        times, values = self._joined()
        first, last = (np.searchsorted(times, moments, "right") - 1 for moments in (starts, ends))
        low, high = first.min(), last.max() + 1
        times, values, first, last = times[low:high], values[low:high], first - low, last - low

        def over_windows(operation: np.ufunc, terms: Floats, begin: Ints, end: Ints) -> Floats:
            reduced: Floats = operation.reduceat(np.append(terms, 0), np.column_stack([begin, end]).ravel())[
                ::2
            ]
            return reduced

        def integral(terms: Floats) -> Floats:
            second = np.minimum(first + 1, last)
            inner = over_windows(np.add, terms[:-1] * np.diff(times), second, last) * (second < last)
            opening = terms[first] * (times[second] - starts) * (first < last)
            total: Floats = opening + inner + terms[last] * (ends - np.maximum(times[last], starts))
            return total

        known = ~np.isnan(values)
        span = integral(known.astype(float))
        least, most = (over_windows(operation, values, first, last + 1) for operation in (np.fmin, np.fmax))
        if how in ("min", "max"):
            result = least if how == "min" else most
        else:
            # Sums are taken about a value of the series, so that a small deviation is not lost in rounding.
            centre = values[known.argmax()]
            offsets = np.where(known, values - centre, 0)
            mean, square = (integral(terms) / np.maximum(span, 1) for terms in (offsets, offsets**2))
            if how == "mean":
                result = np.where((least < most) & (span > 0), centre + mean, least)
            else:
                result = np.sqrt(np.maximum(square - mean**2, 0)) * np.sign(most - least)
        return np.where(2 * span >= ends - starts, result, np.nan)

    def forget_before(self, time: int) -> None:
        if len(self._times) > _MOST_PIECES or len(self._times) == 1:
            times, values = self._joined()
            first = max(int(np.searchsorted(times, time, "right")) - 1, len(times) - _MOST_CHANGES)
            if first > 1:
                self._times = [np.append(NEVER, times[first:])]
                self._values = [np.append(np.nan, values[first:])]

    def snapshot(self) -> Plain:
        times, values = self._joined()
        return {"times": times, "values": values}

    def restore(self, state: Plain) -> None:
        self._times, self._values = [state["times"]], [state["values"]]

    def _joined(self) -> tuple[Times, Floats]:
        if len(self._times) > 1:
            times, values = np.concatenate(self._times), np.concatenate(self._values)
            # Of two values with one stamp, the later to arrive counts.
            final = np.append(run_starts(times)[1:], len(times)) - 1
            self._times, self._values = [times[final]], [values[final]]
        return self._times[0], self._values[0]
