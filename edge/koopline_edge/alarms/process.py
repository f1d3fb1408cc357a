"""Watches one stage's signals for a broken pattern, a step, a stuck sensor and a missing one."""

from math import isnan

import numpy as np

from koopline_edge.alarms.budgets import limits_for
from koopline_edge.alarms.channels import Channels, first_of_jumps
from koopline_edge.alarms.conditions import Condition, Crossing
from koopline_edge.alarms.latches import Latches
from koopline_edge.alarms.smoothing import counts, previous, smooth
from koopline_edge.alarms.steps import StepWatch
from koopline_edge.alarms.trail import Passage
from koopline_edge.arrays import Bools, Floats, Ints, Plain
from koopline_edge.backtrace.pattern import Pattern
from koopline_edge.config.alarms import AlarmSettings

# No part counts for more than this many times a limit, so an alarm clears soon after even a gross fault ends.
_MAX_SCORE = 12.0
_MIN_DRIFT_CAP = 1.6
# A new normal is known from a few dozen parts, which may have been at one end of a signal's usual swing.
_REBASED_WIDENING = 2.0
# The history says little of how steady a cause is far from where it was, so this share of the way is allowed too.
_REBASED_LEEWAY = 0.25
# A run must be this many times the history's longest, and this long, to mean a stuck or a missing sensor.
_RUN_MARGIN = 4
_MIN_REPEATS = 3
_MIN_GAP = 20


class SignalWatch:
    """Arrays are replaced and never changed in place, so a snapshot stays as it was taken."""

    def __init__(
        self, pattern: Pattern, stage: int, fitted: Plain, pause: int | None, settings: AlarmSettings
    ) -> None:
        """After a `pause` in time, a part is not expected to resemble the one before."""
        self._pattern, self._pause = pattern, pause
        self._own = own = pattern.line.signal_columns[stage]
        self.channels = channels = Channels(pattern, stage)
        self._centre: Floats = fitted["centre"]
        self.limits = limits_for(settings.false_alarms, fitted["limits"])
        self._cap = np.full(channels.count, _MAX_SCORE)
        self._cap[channels.drift] = np.maximum(
            fitted["drift_cap"] / self.limits[channels.drift], _MIN_DRIFT_CAP
        )
        self._floor = -self._cap
        habits = pattern.habits
        # Not every bundle has limits on steps.
        self._step_limits: Floats = np.full(channels.signals, np.inf)
        if "step_limits" in fitted:
            self._step_limits = limits_for(settings.false_alarms, fitted["step_limits"])
        self._steps = StepWatch(channels.signals, settings)
        self._jump = (habits.jump * habits.scale)[: own.stop]
        # A setpoint or a material may rest for as long as it likes.
        may_rest = (habits.held & (pattern.roles != "state") | pattern.categorical)[own]
        self._may_stick = ~may_rest
        self._most_repeats = np.maximum(_RUN_MARGIN * habits.longest_repeat[own], _MIN_REPEATS)
        self._longest_gap = np.maximum(_RUN_MARGIN * habits.longest_gap[own], _MIN_GAP)
        columns = range(own.start, own.stop)
        self._conditions = [
            *(Condition("pattern", stage, column) for column in (*columns, -1)),
            *(Condition(what, stage, column) for what in ("stuck", "missing") for column in columns),
        ]
        self._latches = Latches(
            len(self._conditions), settings.on_delay, settings.off_delay, settings.deadband
        )
        self._signals: Floats = np.full(own.stop, np.nan)
        self._residuals: Floats = np.full(channels.signals, np.nan)
        self._time, self._jumped = 0, False
        self._repeats: Ints = np.zeros(channels.signals, int)
        self._gaps: Ints = np.zeros(channels.signals, int)
        self._no_gaps = self._gaps
        self.smoothed: Floats = np.zeros(channels.count)
        self._accepted: Floats = np.zeros(channels.signals)
        self.use_normal(np.zeros(own.stop), np.zeros(own.stop))

    def use_normal(self, shift: Floats, accepted: Floats) -> None:
        """The present normal in standard units, as signals and as residuals."""
        channels, before = self.channels, self._accepted
        self._shift, self._accepted = shift[: self._own.stop], accepted[self._own]
        rebased = self._accepted != 0
        widened = self.limits * np.where(
            np.append(np.tile(rebased, 4), rebased.any()), _REBASED_WIDENING, 1.0
        )
        is_state = self._pattern.roles[self._own] == "state"
        # A state is judged given its causes, by slopes that were fitted where they used to be.
        way = np.where(is_state, (shift[self._own] - self._accepted) / 2, self._accepted)
        signed = slice(channels.unrest.start)
        widened[signed] += _REBASED_LEEWAY * np.tile(np.abs(way), 3) * channels.gains[signed]
        self._gain = 1 / widened
        self._gain[channels.drift] *= ~rebased
        # Steps need no watch of their own where the level or the fit would show them as soon.
        per_unit = (
            (self._gain * channels.gains)[: channels.drift.start].reshape(2, channels.signals).max(axis=0)
        )
        limits = np.where(self._step_limits < 1 / per_unit, self._step_limits, np.inf)
        self._steps.use_normal(limits, self._accepted - before)

    def scan(self, passage: Passage) -> list[Crossing]:
        signals = passage.signals
        moves = np.abs(signals - previous(signals, self._signals))
        self._signals = signals[-1]
        runs = self._runs(signals[:, self._own], moves[:, self._own])
        kept = self._without_glitches(moves)
        smoothed, crossings = self._follow(passage, kept)
        if runs is None and not self._latches.busy and not np.count_nonzero(np.abs(smoothed) > 1):
            return crossings
        width = self.channels.signals + 1
        scores = np.zeros((len(signals), len(self._conditions)))
        scores[:, :width] = np.nan
        scores[kept, :width] = self._scores(smoothed)
        if runs is not None:
            scores[:, width:] = runs
        changes = self._latches.update(scores)
        return crossings + [
            _crossing(passage, row, self._conditions[column], on) for row, column, on in changes
        ]

    def lasting_scores(self, residuals: Floats, *, as_now: bool) -> Floats:
        """For each signal, the score that these residuals would reach if they lasted.

        The limits are the history's, or `as_now` widened for a new normal.
        """
        channels = self.channels
        gain = self._gain if as_now else 1 / self.limits
        scores = np.abs(residuals @ channels.from_residuals * gain[: channels.unrest.start])
        highest: Floats = scores.reshape(3, channels.signals).max(axis=0)
        return highest

    def forget(self, signals: Bools, *, sensors_too: bool) -> list[Condition]:
        """Starts afresh with some of the line's signals. Returns the conditions that this ends."""
        own = signals[self._own]
        self.smoothed = self.smoothed * np.append(np.tile(~own, 4), False)
        self._residuals = np.full(self.channels.signals, np.nan)
        if sensors_too:
            self._steps.forget_parts()
            self._repeats, self._gaps = self._repeats * ~own, self._no_gaps
        ended = self._latches.release(np.concatenate([own, [True], own & sensors_too, own & sensors_too]))
        return [self._conditions[column] for column in ended] + [
            self._conditions[signal]._replace(what="step") for signal in self._steps.latches.release(own)
        ]

    def forget_earlier_parts(self) -> None:
        self._residuals = np.full(self.channels.signals, np.nan)
        self._steps.forget_parts()

    def snapshot(self) -> Plain:
        return {
            "signals": self._signals,
            "residuals": self._residuals,
            "time": self._time,
            "jumped": self._jumped,
            "repeats": self._repeats,
            "gaps": self._gaps,
            "smoothed": self.smoothed,
            "latches": self._latches.snapshot(),
            "steps": self._steps.snapshot(),
        }

    def restore(self, state: Plain) -> None:
        self._signals, self._residuals, self.smoothed = (
            state["signals"],
            state["residuals"],
            state["smoothed"],
        )
        self._time, self._jumped = state["time"], state["jumped"]
        self._repeats, self._gaps = state["repeats"], state["gaps"]
        self._latches.restore(state["latches"])
        if "steps" in state:
            self._steps.restore(state["steps"])

    def _runs(self, signals: Floats, moves: Floats) -> Floats | None:
        """The scores for stuck and for missing sensors, or None while nothing is near a limit."""
        repeats = counts((moves == 0) & self._may_stick, moves > 0, self._repeats)
        self._repeats = repeats[-1]
        if isnan(signals.sum()):
            missing = np.isnan(signals)
            gaps = counts(missing, ~missing, self._gaps)
            self._gaps = gaps[-1]
            return np.hstack([repeats / self._most_repeats, gaps / self._longest_gap])
        self._gaps = self._no_gaps
        if self._latches.busy or np.count_nonzero(repeats > self._most_repeats):
            return np.concatenate((repeats / self._most_repeats, np.zeros(signals.shape)), axis=1)
        return None

    def _without_glitches(self, moves: Floats) -> Bools | slice:
        jumps = moves > self._jump
        if not np.count_nonzero(jumps):
            self._jumped = False
            return slice(None)
        jumped = np.count_nonzero(jumps, axis=1) > 0
        kept = ~first_of_jumps(jumped, self._jumped)
        self._jumped = bool(jumped[-1])
        return kept

    def _follow(self, passage: Passage, kept: Bools | slice) -> tuple[Floats, list[Crossing]]:
        """The kept rows' smoothed channels, and the crossings of their steps."""
        signals, time = passage.signals[kept], passage.time[kept]
        if not len(time):
            return np.empty((0, self.channels.count)), []
        after_break = None
        if self._pause is not None and time[-1] - self._time > self._pause:
            after_break = np.diff(time, prepend=self._time) > self._pause
        self._time = int(time[-1])
        standard = self._pattern.standard(signals) - self._shift
        raw, residuals = self.channels.compute(standard, self._residuals, after_break)
        self._residuals = residuals[-1]
        scores = np.maximum(np.minimum((raw - self._centre) * self._gain, self._cap), self._floor)
        smoothed = smooth(scores, self.smoothed, self.channels.weights)
        self.smoothed = smoothed[-1]
        steps = []
        for place, signal, on, size in self._steps.scan(residuals, after_break):
            row, column = np.arange(len(passage.part))[kept][place], self._own.start + signal
            condition = Condition("step", passage.stage, column)
            steps.append(_crossing(passage, row, condition, on, size * self._pattern.habits.scale[column]))
        return smoothed, steps

    def _scores(self, smoothed: Floats) -> Floats:
        """One for each signal, then the stage's own."""
        channels, size = self.channels, np.abs(smoothed)
        # A drift has ended when the latest parts no longer show it, though its long average still does.
        still = size[:, channels.fit] * (self.limits[channels.fit] / self.limits[channels.drift])
        shifted = np.maximum(size[:, channels.level], size[:, channels.fit])
        signal = np.maximum(shifted, np.minimum(size[:, channels.drift], still))
        return np.concatenate((np.maximum(signal, smoothed[:, channels.unrest]), smoothed[:, -1:]), axis=1)


def _crossing(passage: Passage, row: int, condition: Condition, on: bool, value: float = 0.0) -> Crossing:
    order, time, serial = (int(column[row]) for column in (passage.order, passage.time, passage.serial))
    return Crossing(order, condition, on, time, serial, passage.part[row], float(value))
