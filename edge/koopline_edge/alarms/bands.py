"""The values between which each quality index raises no alarm.

Each index has a band about its centre. Without limits the band is as wide as the history's own excursions.
With limits it ends where about one part in ten would be out, so that the alarm comes before the scrap does, but
never so near the centre that the usual excursions would cross it, and never beyond the limit itself.
"""

import numpy as np

from koopline_edge.alarms.budgets import limits_for
from koopline_edge.arrays import Bools, Floats, Ints, Plain
from koopline_edge.config.line import Line
from koopline_edge.estimation.limits import LimitTable
from koopline_edge.events import label_code, label_text

_NINE_IN_TEN = 1.28


class Bands:
    """Products by quality indices. The last row serves parts whose product is unknown."""

    def __init__(self, line: Line, fitted: Plain, budget: float, source: str) -> None:
        usual = dict(zip(fitted["products"].tolist(), fitted["product_means"], strict=True))
        named = {label_code(label_text(name)) for index in line.quality.values() for name in index.products}
        codes = sorted({*usual, *named})
        self.codes = np.array(codes)
        # A product that the history lacks has no usual value from which to shift.
        stranger = np.full(len(line.quality), np.nan) if line.product else fitted["mean"]
        self.usual: Floats = np.array([*(usual.get(code, stranger) for code in codes), stranger])
        target, self.lower, self.upper = LimitTable(line).of(np.append(self.codes, np.nan), slice(None))
        self.usual = np.where(np.isnan(self.usual) & ~np.isnan(target), target, self.usual)
        width = limits_for(budget, fitted[source])
        warning = _NINE_IN_TEN * fitted["error"]
        goals = np.array([index.goal or "" for index in line.quality.values()], str)
        no_limits = np.isnan(self.lower) & np.isnan(self.upper)
        # A move towards the target, or in the better direction, is no fault.
        top = _edge(self.upper, np.fmax(self.usual, target) + width, warning, no_limits & (goals != "max"))
        bottom = -_edge(
            -self.lower, width - np.fmin(self.usual, target), warning, no_limits & (goals != "min")
        )
        margin = np.minimum(width, (top - bottom) / 2)
        self.centre: Floats = np.clip(
            np.where(np.isnan(self.usual), fitted["mean"], self.usual), bottom + margin, top - margin
        )
        self.usual = np.where(np.isnan(self.usual), self.centre, self.usual)
        self.up, self.down = (
            1 / np.maximum(top - self.centre, 1e-12),
            1 / np.maximum(self.centre - bottom, 1e-12),
        )
        # The score at which each side's limit is reached.
        self.limit_up = np.nan_to_num((self.upper - self.centre) * self.up, nan=np.inf, posinf=np.inf).clip(
            1.0
        )
        self.limit_down = np.nan_to_num(
            (self.centre - self.lower) * self.down, nan=np.inf, posinf=np.inf
        ).clip(1.0)

    def rows_for(self, codes: Floats) -> Ints:
        places = self.codes.searchsorted(codes)
        return np.where(np.append(self.codes, np.nan)[places] == codes, places, -1)


def _edge(limit: Floats, shifted: Floats, warning: Floats, watch_shifts: Bools) -> Floats:
    """The upper end of a band."""
    with_limit = np.minimum(limit, np.fmax(limit - warning, shifted))
    return np.nan_to_num(np.where(watch_shifts, shifted, with_limit), nan=np.inf, posinf=np.inf)
