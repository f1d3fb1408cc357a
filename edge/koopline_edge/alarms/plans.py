"""Tells a planned change from a fault.

A change is planned if it is of a kind that people make: a setpoint, a product, a material's label or one of its
properties. It is not planned if a control has left its own setpoint, or has moved while the states that usually
follow it have not, as when a control loop hides a disturbance.
"""

import numpy as np
from msgspec import Struct

from koopline_edge.alarms.monitor import Monitor
from koopline_edge.alarms.trail import Passage
from koopline_edge.arrays import Bools, Floats
from koopline_edge.backtrace.origins import Cause
from koopline_edge.backtrace.pattern import Pattern

# A change brought an alarm if it came at most this many parts before it.
_LOOKBACK = 20
# A signal that is often changed must move by this many standard deviations to account for an alarm in another.
_TELLING = 1.0
# A material's property does not change by this share of its value.
_GROSS = 1 / 3


class Plan(Struct):
    """What may be planned about one process alarm."""

    # The part since which quality has been good, and the one at which the alarm's cause was last checked.
    good_since: int
    checked_at: int
    # The signals that were changed, each with its value then in standard units.
    changes: dict[int, float] = {}
    # Whether the change was announced, by a setpoint tag, as the tail of one just accepted, or as its undoing.
    expected: bool = False
    tail: bool = False
    # Whether it is a new material, which is no news for as long as it upsets no other signal.
    material: bool = False
    looked_again: bool = False
    # A control that has crept away by itself, which is not accepted while it may be answering a fault.
    crept: int | None = None
    # The signal that was found to be at fault. No change that comes later excuses it.
    fault: int | None = None
    # While a slow gauge is awaited: the states that the change has left alone, so that their faults are their own.
    calm: list[int] | None = None
    # The part at which a new normal settled some of the alarm, and left the rest.
    remnant_since: int | None = None

    @property
    def signals(self) -> list[int]:
        return list(self.changes) or ([] if self.crept is None else [self.crept])

    def is_of_states(self, pattern: Pattern) -> bool:
        """Whether it is only the settling of states, with no cause changed."""
        return bool((pattern.roles[self.signals] == "state").all())


def note_changes(plan: Plan, monitor: Monitor, rows: Passage, lead: Cause | None) -> None:
    """Adds the changes that came just before the latest of `rows`."""
    pattern, habits, end = monitor.pattern, monitor.pattern.habits, rows.signals.shape[1]
    recent, now = rows.signals[-_LOOKBACK:], monitor.standard(rows)[-1]
    is_control = pattern.roles[:end] == "control"
    can_be_set = habits.stepwise[:end] | is_control | pattern.categorical[:end]
    least = np.where(habits.held, 0.0, habits.jump * habits.scale)[:end]
    net_move = np.abs(recent[-1] - recent[0])
    moved = (net_move > least) & (np.abs(np.diff(recent, axis=0)) > least).any(axis=0)
    # A control that is always on the move may be in a loop, and jumping in answer to a fault that came first.
    moved &= habits.stepwise[:end] | pattern.categorical[:end] | (lead is not None)
    leads = np.zeros(end, bool)
    if lead and not lead.sensor and lead.shape in ("step", "ramp"):
        leads[lead.signal] = True
    # The trace may blame a setpoint or a property that is where it always was. Nobody has changed that.
    is_out = np.abs(now) > monitor.level_limits[:end] / 2
    leads &= ~habits.stepwise[:end] | is_out | (np.abs(rows.signals[-1] - rows.signals[0]) > least)
    commanded, strayed = np.zeros(end, bool), np.zeros(end, bool)
    if rows.setpoints is not None:
        commanded = np.abs(rows.setpoints[-1] - rows.setpoints[-_LOOKBACK:][0]) > 0
        strayed = ~commanded & (
            np.abs(recent[-1] - rows.setpoints[-1]) > np.abs(now) * habits.scale[:end] / 2
        )
    # Where changes are routine the model knows what follows them, and an alarm just after one is a coincidence.
    is_far = net_move > _TELLING * habits.scale[:end]
    matters = (
        leads
        | ~habits.routine[:end]
        | (_unfamiliar(monitor, rows, now) & (is_far | pattern.categorical[:end]))
    )
    changed = can_be_set & ~strayed & (((moved | commanded) & matters) | (leads & habits.stepwise[:end]))
    changed &= np.arange(end) != plan.fault
    if set(np.flatnonzero(changed).tolist()) - plan.changes.keys():
        plan.good_since = max(plan.good_since, int(rows.serial[-1]))
    plan.changes = {
        **{signal: float(now[signal]) for signal in np.flatnonzero(changed).tolist()},
        **plan.changes,
    }
    plan.expected |= bool((changed & commanded).any())
    plan.material |= bool((_new_material(monitor, recent) & leads).any())
    # Going back from a new normal to what the history knew is no news.
    familiar = np.abs(now + monitor.shift[:end]) <= habits.reach[:end]
    plan.expected |= bool((changed & leads & familiar & (monitor.accepted[:end] != 0)).any())
    if lead:
        plan.crept = lead.signal if (leads & is_control & ~strayed).any() else None


def drop_disguised(plan: Plan, monitor: Monitor, rows: Passage, causes: list[Cause]) -> None:
    """With more parts to go on, drops the changes that were a wrong sensor, a swing or a control loop at work."""
    habits = monitor.pattern.habits
    now = monitor.standard(rows)[-_LOOKBACK // 2 :].mean(axis=0)
    faulty = {cause.signal for cause in causes if cause.sensor or cause.shape in ("swinging", "stuck")}
    plan.changes = {
        signal: then
        for signal, then in plan.changes.items()
        if habits.held[signal]
        or (
            signal not in faulty
            and (habits.stepwise[signal] or plan.expected or abs(now[signal] - then) < abs(then) / 4)
        )
    }


def _new_material(monitor: Monitor, recent: Floats) -> Bools:
    """Properties change together on one part, and by little. Sensors that fail together go to zero or off the scale."""
    pattern, end = monitor.pattern, recent.shape[1]
    properties = pattern.habits.held[:end] & (pattern.roles[:end] == "noise") & ~pattern.categorical[:end]
    moves = np.abs(np.diff(recent, axis=0)) * properties
    stepped, is_gross = moves > 0, moves > _GROSS * np.abs(recent[:-1])
    together: Bools = stepped[(stepped.sum(axis=1) > 1) & ~is_gross.any(axis=1)].any(axis=0)
    return together


def _unfamiliar(monitor: Monitor, rows: Passage, now: Floats) -> Bools:
    pattern, end = monitor.pattern, len(now)
    unfamiliar: Bools = (
        (np.abs(now) > pattern.habits.reach[:end]) | (monitor.accepted[:end] != 0) | pattern.categorical[:end]
    )
    for effects in pattern.effects:
        if effects.column < end:
            unfamiliar[effects.column] = rows.signals[-1, effects.column] not in effects.codes
    return unfamiliar
