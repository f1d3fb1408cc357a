"""Checks on the running line that controls act as the history said, and bars one that does the opposite.

A history can mislead, as when operators reacted to something that nobody recorded. So while advice is followed,
the change from one reading to the next is set against the change that the moves in between should have made.
Differences are used because drift drops out of them.
"""

import numpy as np

from koopline_edge.advice.context import Context
from koopline_edge.arrays import Bools, Floats, Plain

# A control is barred when its effect is clearly below this share of the expected one. A drift that outruns the
# advice, or a lag, looks like no effect, so the bar is for one that works the wrong way.
_WRONG_WAY = -0.2
_CLEARLY = 2.5
# The prior doubt about each share, and how much evidence survives a review, so that a bar lapses in the end.
_PRIOR_SD = 1.0
_KEPT = 0.998
_WILD = 8


class Scrutiny:
    def __init__(self, context: Context) -> None:
        self._context = context
        count = len(context.controls.names)
        # The normal equations for how far each control's share is from one.
        self._information, self._surprise = np.zeros((count, count)), np.zeros(count)
        self._seen = -1
        self.share: Floats = np.ones(count)
        self.barred: Bools = np.zeros(count, bool)

    def examine(self, order: int) -> None:
        self._information *= _KEPT
        self._surprise *= _KEPT
        for stage, columns in enumerate(self._context.line.quality_columns):
            if columns.stop > columns.start:
                self._compare(stage, columns, order)
        self._seen = order
        self._judge()

    def snapshot(self) -> Plain:
        return {"information": self._information, "surprise": self._surprise, "seen": self._seen}

    def restore(self, state: Plain) -> None:
        self._information, self._surprise, self._seen = state["information"], state["surprise"], state["seen"]
        self._judge()

    def _compare(self, stage: int, columns: slice, order: int) -> None:
        context, evidence = self._context, self._context.evidence
        read, exits = (
            context.journal.readings[stage].recent(order),
            context.journal.exits[stage].recent(order),
        )
        _, reading_rows, exit_rows = np.intersect1d(read.serial, exits.serial, return_indices=True)
        fresh = read.order[reading_rows] > self._seen
        if not fresh[1:].any():
            return
        residuals = read.values[reading_rows] - (exits.value - exits.correction)[exit_rows]
        settings = (
            context.features(read.serial[reading_rows], stage)[:, 0, evidence.controls] / evidence.scale
        )
        for index, residual in enumerate(residuals.T, columns.start):
            rows = np.flatnonzero(~np.isnan(residual + settings.sum(axis=1)))
            moves, noise = np.diff(settings[rows], axis=0)[fresh[rows[1:]]], 2**0.5 * evidence.scatter[index]
            surprises = np.diff(residual[rows])[fresh[rows[1:]]] - moves @ evidence.slope_unseen[:, index]
            expected = moves * evidence.slope[:, index] / noise
            # One false reading must not outweigh the rest.
            most = _WILD + 3 * np.abs(expected).sum(axis=1)
            self._information += expected.T @ expected
            self._surprise += expected.T @ np.clip(surprises / noise, -most, most)

    def _judge(self) -> None:
        covariance = np.linalg.inv(self._information + np.eye(len(self.share)) / _PRIOR_SD**2)
        self.share = 1 + covariance @ self._surprise
        self.barred = self.share + _CLEARLY * np.sqrt(np.diag(covariance)) < _WRONG_WAY
