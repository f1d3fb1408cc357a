"""Finds a lasting step in a signal that wanders, whose level therefore has wide limits.

A step's *gap* is the clear space between the parts after it and the parts before. Noise, drift, swings and short
bursts leave none, however far they reach, so the limit on a gap can be far tighter than the one on a level.
"""

import numpy as np

from koopline_edge.alarms.latches import Latches
from koopline_edge.arrays import Bools, Floats, Plain
from koopline_edge.config.alarms import AlarmSettings

# A window has this many parts on each side of the step, and these in between for a sensor to get there.
SIDE, _TRANSIT = 12, 3
WINDOW = 2 * SIDE + _TRANSIT
# Places on either side of the step, for a quick look at a window.
_PROBES = ((SIDE - 1, SIDE + _TRANSIT), (SIDE // 2, WINDOW - SIDE // 2))
# The way back to the normal is no fault, so a gap is measured from no further out than this.
_NEAR_NORMAL = 0.5
# This share of the values on each side may be missing.
_MISSING = 0.25


def gaps(windows: Floats) -> Floats:
    """The last axis holds residuals in order. A step down has a negative gap."""
    before, after = windows[..., :SIDE], windows[..., SIDE + _TRANSIT :]
    up = np.fmin.reduce(after, axis=-1) - np.maximum(np.fmax.reduce(before, axis=-1), -_NEAR_NORMAL)
    down = np.minimum(np.fmin.reduce(before, axis=-1), _NEAR_NORMAL) - np.fmax.reduce(after, axis=-1)
    is_full = (np.isnan(before).mean(axis=-1) <= _MISSING) & (np.isnan(after).mean(axis=-1) <= _MISSING)
    return np.where(is_full, np.maximum(up, 0.0) - np.maximum(down, 0.0), 0.0)


class StepWatch:
    """Arrays are replaced and never changed in place, so a snapshot stays as it was taken."""

    def __init__(self, signals: int, settings: AlarmSettings) -> None:
        self._limits: Floats = np.full(signals, np.inf)
        self._watched, self._watching = np.zeros(signals, bool), False
        # The parts after the step are its on delay.
        self._window = WINDOW + max(settings.on_delay - SIDE, 0)
        self.latches = Latches(signals, 1, settings.off_delay, settings.deadband)
        self._latest: Floats
        self.forget_parts()

    def use_normal(self, limits: Floats, moved: Floats) -> None:
        """`limits` are infinite for signals that need no watch. That the normal has `moved` is no step."""
        self._limits, self._watched = limits, np.isfinite(limits)
        self._watching = bool(self._watched.any())
        self._latest = self._latest - moved
        if not self._watching:
            self.forget_parts()

    def scan(self, residuals: Floats, after_break: Bools | None) -> list[tuple[int, int, bool, float]]:
        """The row, signal, new state and size of each change."""
        if not self._watching and not self.latches.busy:
            return []
        if after_break is None:
            return self._scan_run(residuals, 0)
        changes, starts = [], np.flatnonzero(after_break).tolist()
        for start, run in zip([0, *starts], np.split(residuals, starts), strict=True):
            if len(run):
                if after_break[start]:
                    self.forget_parts()
                changes += self._scan_run(run, start)
        return changes

    def _scan_run(self, residuals: Floats, first_row: int) -> list[tuple[int, int, bool, float]]:
        count, rows = len(residuals), np.concatenate((self._latest, residuals))
        self._latest = rows[count:]
        # A gap is never wider than the space between any two of its parts, which rules out nearly every window.
        is_close = np.abs(residuals - rows[:count]) <= self._limits
        for before, after in _PROBES:
            if not self.latches.busy and not np.count_nonzero(self._watched & ~is_close):
                return []
            is_close |= np.abs(rows[after : after + count] - rows[before : before + count]) <= self._limits
        firsts, signals = np.nonzero(self._watched & ~is_close)
        scores = np.zeros(residuals.shape)
        if len(firsts):
            windows = rows[firsts[:, None] + np.arange(self._window), signals[:, None]]
            scores[firsts, signals] = np.abs(gaps(windows)) / self._limits[signals]
        if not self.latches.busy and not np.count_nonzero(scores > 1):
            return []
        return [
            (first_row + row, signal, on, _size(rows[row : row + self._window, signal]) if on else 0.0)
            for row, signal, on in self.latches.update(scores)
        ]

    def forget_parts(self) -> None:
        self._latest = np.full((self._window - 1, len(self._limits)), np.nan)

    def snapshot(self) -> Plain:
        return {"latest": self._latest, "latches": self.latches.snapshot()}

    def restore(self, state: Plain) -> None:
        # The site may have changed its on delay, and with it the window.
        self.forget_parts()
        self._latest = np.concatenate((self._latest, state["latest"]))[1 - self._window :]
        self.latches.restore(state["latches"])


def _size(window: Floats) -> float:
    return float(np.nanmean(window[SIDE + _TRANSIT :]) - np.nanmean(window[:SIDE]))
