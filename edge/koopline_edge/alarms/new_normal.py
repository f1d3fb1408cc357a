"""Works out the normal that follows a planned change, and knows the change's tail while the line settles."""

from math import copysign

import numpy as np
from msgspec import Struct

from koopline_edge.alarms.monitor import Monitor
from koopline_edge.alarms.plans import Plan
from koopline_edge.alarms.trail import Passage
from koopline_edge.arrays import Bools, Floats
from koopline_edge.backtrace.origins import Cause
from koopline_edge.backtrace.pattern import complete

# A residual this far towards its limit has moved.
_MOVED = 0.5
# A state that is settling may go this many times as far again as it had when the change was accepted.
_FURTHER = 3.0
# A course is sudden if a step fits it better than a slope does, by this many times the variance that is left.
_SUDDEN = 9.0
_FEWEST_PARTS = 10


class Normal(Struct, frozen=True):
    # The residuals to accept, the signals to start afresh, and how far those have come from the normal before.
    residuals: Floats
    afresh: Bools
    moves: Floats


def next_normal(
    plan: Plan, monitor: Monitor, rows: Passage, parts: int, held: list[int], kept: list[int]
) -> Normal | None:
    """From the latest `parts` of the last stage's `rows`.

    The `held` signals keep the plan's alarm open. The `kept` ones stay with the normal that they have.
    """
    pattern = monitor.pattern
    residuals = _residuals(monitor, rows, parts)
    news = _scores(monitor, residuals - monitor.accepted, as_now=True)
    signals = np.arange(len(residuals))
    is_control, is_state = pattern.roles == "control", pattern.roles == "state"
    changed = np.isin(signals, list(plan.changes))
    has_effects = True
    creeps_on = plan.tail and plan.signals == [plan.crept] and not pattern.habits.stepwise[changed].any()
    if plan.changes and not creeps_on:
        # A line may start on a material that is new in several ways, and the trace names only one.
        changed |= (news > 1) & pattern.habits.stepwise & ~is_control
    else:
        changed = signals == plan.crept
        others = (news > 1) & ~changed
        # If the history never showed what follows the control, the states that move next may be doing so.
        has_effects = np.count_nonzero(pattern.structure[:, changed]) == 1 and not (others & is_control).any()
        if not has_effects and (others & ~is_control).any():
            return None
    follows = is_state | ((pattern.roles == "noise") & pattern.categorical[changed].any())
    follows &= has_effects & (pattern.stage_of >= pattern.stage_of[changed].min())
    afresh = (changed | follows) & ~np.isin(signals, kept)
    if not (afresh & changed).any():
        return None
    # A shift can be well inside a wide limit on its level, and still trip the other channels. The way back is none.
    tripped = np.isin(signals, held) & (np.abs(residuals) > np.abs(monitor.accepted) / 2)
    moved = afresh & (tripped | (_scores(monitor, residuals) > _MOVED))
    for own in pattern.line.signal_columns:
        # A stage's states are related, so they move to a new normal together or not at all.
        states = afresh[own] & is_state[own]
        moved[own] |= states & (moved[own] & states).any()
    return Normal(
        np.where(afresh, residuals * moved, monitor.accepted), afresh, (residuals - monitor.accepted) * afresh
    )


def under_way(normal: Normal, monitor: Monitor) -> Bools:
    return np.abs(normal.moves) > _MOVED * monitor.level_limits


def next_headings(
    headings: dict[int, float], plan: Plan, normal: Normal, monitor: Monitor
) -> dict[int, float]:
    """How much further each signal may go, with its sign, as the change's tail. A setpoint has 0, for either way."""
    pattern, moves, headings = monitor.pattern, normal.moves, dict(headings)
    if plan.is_of_states(pattern):
        # Settling dies down, so the states use up what they were allowed. A drift goes on, and is a fault.
        left = {signal: way - moves[signal] for signal, way in headings.items() if way}
        return {
            signal: left.get(signal, 0.0)
            for signal, way in headings.items()
            if not way or way * left[signal] > 0
        }
    is_under_way = under_way(normal, monitor)
    for signal in np.flatnonzero(normal.afresh).tolist():
        role = pattern.roles[signal]
        if role == "control" and pattern.habits.stepwise[signal]:
            headings[signal] = 0.0
        elif role != "noise" and is_under_way[signal]:
            headings[signal] = float(moves[signal]) * (_FURTHER if role == "state" else np.inf)
    return headings


def is_tail(lead: Cause, monitor: Monitor, rows: Passage, headings: dict[int, float]) -> bool:
    """Whether a signal is only going on as the latest change set it going, or back to the history's normal."""
    pattern, signal = monitor.pattern, lead.signal
    if lead.sensor or lead.shape not in ("step", "ramp"):
        return False
    weights = pattern.structure[signal, : rows.signals.shape[1]]
    course = monitor.standard(rows)[:, weights != 0] @ weights[weights != 0]
    if pattern.roles[signal] != "control" and _is_sudden(course[~np.isnan(course)]):
        return False
    if headings.get(signal, 0.0) * copysign(1, lead.residual) > abs(lead.residual):
        return True
    whole = np.zeros(len(pattern.names))
    whole[signal] = monitor.accepted[signal] + lead.residual
    return bool(abs(whole[signal]) < abs(monitor.accepted[signal]) and _scores(monitor, whole)[signal] < 1)


def _is_sudden(course: Floats) -> bool:
    count = len(course)
    if count < _FEWEST_PARTS:
        return True
    away, before, age = course - course.mean(), np.arange(1, count), np.arange(count) - (count - 1) / 2
    by_step = (np.cumsum(away)[:-1] ** 2 * count / (before * (count - before))).max()
    by_slope = (away @ age) ** 2 / (age @ age)
    return bool(by_step - by_slope > _SUDDEN * (away @ away - by_step) / count)


def _residuals(monitor: Monitor, rows: Passage, parts: int) -> Floats:
    pattern = monitor.pattern
    standard = pattern.standard(rows.signals[-parts:])
    if np.isnan(standard).any():
        standard = complete(standard - monitor.shift, pattern.precision(rows.stage)) + monitor.shift
    residuals = standard @ pattern.structure.T
    # A setpoint may still be on its way, and it is where it is now.
    settled: Floats = np.where(pattern.habits.stepwise, residuals[-1], residuals.mean(axis=0))
    return settled


def _scores(monitor: Monitor, residuals: Floats, *, as_now: bool = False) -> Floats:
    """How far towards a limit each of these residuals would take its signal, if it lasted."""
    stages = zip(monitor.watches, monitor.pattern.line.signal_columns, strict=True)
    return np.concatenate([watch.lasting_scores(residuals[own], as_now=as_now) for watch, own in stages])
