"""Decides whether a new crossing has the same cause as a process alarm that is already open."""

from koopline_edge.alarms.conditions import Crossing
from koopline_edge.alarms.register import Alarm, same_upset
from koopline_edge.alarms.states import State
from koopline_edge.alarms.steps import SIDE
from koopline_edge.backtrace.origins import CLEAR_EVIDENCE, Cause
from koopline_edge.backtrace.pattern import Pattern

# Whatever crosses within this many parts of an alarm's start belongs to it.
_AT_ONCE = 15


def lead_of(pattern: Pattern, alarm: Alarm) -> int | None:
    """The signal that an alarm names first."""
    suspects = alarm.finding.suspects
    return pattern.names.index(suspects[0].signal) if suspects else None


def owns(pattern: Pattern, alarm: Alarm, crossing: Crossing, *, is_tail: bool) -> bool:
    """Whether the crossing is plainly the alarm's, with no need of a trace."""
    began = crossing.serial - SIDE * (crossing.condition.what == "step")
    # While a change settles its alarms come one after another, and must not swallow a fault.
    at_once = began - alarm.crossing.serial <= (1 if is_tail else _AT_ONCE)
    return at_once or crossing.condition.column == lead_of(pattern, alarm)


def explaining(
    pattern: Pattern, alarms: list[Alarm], causes: list[Cause], crossing: Crossing
) -> Alarm | None:
    """The open alarm whose fault accounts for a new crossing. `causes` are those left once theirs are taken off."""
    what, stage, column = crossing.condition
    # An upset spreads smoothly. A signal that jumps by itself, well after the upset began, is something else.
    if causes and (causes[0].jumped or what == "step") and column in (causes[0].signal, *causes[0].alike):
        return None
    if upset := next((alarm for alarm in alarms if same_upset(alarm, crossing)), None):
        return upset
    if what == "stuck":
        return None
    leads = [(alarm, lead) for alarm in alarms if (lead := lead_of(pattern, alarm)) is not None]
    reached = [(alarm, lead) for alarm, lead in leads if pattern.stage_of[lead] <= stage]
    if not reached:
        return None
    if not causes or causes[0].evidence < 2 * CLEAR_EVIDENCE:
        return reached[-1][0]
    for alarm, lead in reached:
        # Signals of one stage swing together, and drag each other along in ways that the pattern cannot know.
        swings = "swinging" in (causes[0].shape, alarm.finding.suspects[0].shape)
        if swings and pattern.stage_of[lead] == stage and alarm.state is not State.SUPPRESSED:
            return alarm
    # Far from the usual, a state follows its cause by more or by less than the linear pattern says.
    return next((alarm for alarm, lead in reached if _follows(pattern, causes[0], alarm, lead)), None)


def _follows(pattern: Pattern, cause: Cause, alarm: Alarm, lead: int) -> bool:
    suspect = alarm.finding.suspects[0]
    if not isinstance(suspect.value, float) or not isinstance(suspect.usual, float):
        return False
    size = (suspect.value - suspect.usual) / pattern.habits.scale[lead]
    return bool(abs(pattern.response[cause.signal, lead] * size) > abs(cause.residual) / 2)
