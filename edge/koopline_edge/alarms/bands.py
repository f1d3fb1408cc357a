"""The values between which each quality index raises no alarm.

Without limits the band is as wide as the history's own excursions. With limits it ends where about one part in
ten would be out, so that the alarm comes before the scrap does, but never so near the centre that the usual
excursions would cross it, and never beyond the limit itself.
"""

import numpy as np

from koopline_edge.alarms.budgets import limits_for
from koopline_edge.arrays import Bools, Floats, Ints, Plain
from koopline_edge.config.line import Line
from koopline_edge.estimation.limits import LimitTable
from koopline_edge.events import label_code, label_text

_NINE_IN_TEN = 1.28
# An excursion towards a limit is worth knowing of even if it is this many times commoner than the budget allows.
_LENIENCE = 10


class Bands:
    """Products by quality indices. The last row serves parts whose product is unknown."""

    def __init__(self, line: Line, fitted: Plain, budget: float, widths: Floats) -> None:
        means = dict(zip(fitted["products"].tolist(), fitted["product_means"], strict=True))
        named = {label_code(label_text(name)) for index in line.quality.values() for name in index.products}
        self._codes = np.array([*sorted({*means, *named}), np.nan])
        target, self.lower, self.upper = LimitTable(line).of(self._codes, slice(None))
        # A product that the history lacks has no usual value from which to shift.
        stranger = np.where(fitted["by_product"], np.nan, fitted["mean"])
        usual = np.array([means.get(code, stranger) for code in self._codes.tolist()])
        goals = np.array([index.goal or "" for index in line.quality.values()], str)
        unlimited = np.isnan(self.lower) & np.isnan(self.upper)

        def edge(limit: Floats, start: Floats, watch_shifts: Bools) -> Floats:
            warning = limit - _NINE_IN_TEN * fitted["spread"]
            with_limit = np.minimum(limit, np.fmax(warning, start + limits_for(_LENIENCE * budget, widths)))
            return _or_infinite(np.where(watch_shifts, start + limits_for(budget, widths), with_limit))

        # A move towards the target, or in the better direction, is no fault.
        top = edge(self.upper, np.fmax(usual, target), unlimited & (goals != "max"))
        bottom = -edge(-self.lower, -np.fmin(usual, target), unlimited & (goals != "min"))
        self.usual = np.where(np.isnan(usual), np.where(np.isnan(target), fitted["mean"], target), usual)
        # The site's limits may leave out what was usual.
        margin = np.minimum(fitted["spread"], (top - bottom) / 2)
        self.centre: Floats = np.clip(self.usual, bottom + margin, top - margin)
        # A value's score is its distance from the centre times `up` or `down`, so the band ends at a score of 1.
        self.up = 1 / np.maximum(top - self.centre, 1e-12)
        self.down = 1 / np.maximum(self.centre - bottom, 1e-12)
        # The scores at which the limits are reached.
        self.limit_up = np.maximum(_or_infinite((self.upper - self.centre) * self.up), 1.0)
        self.limit_down = np.maximum(_or_infinite((self.centre - self.lower) * self.down), 1.0)

    def rows_for(self, codes: Floats) -> Ints:
        places = self._codes[:-1].searchsorted(codes)
        return np.where(self._codes[places] == codes, places, -1)


def _or_infinite(values: Floats) -> Floats:
    return np.where(np.isnan(values), np.inf, values)
