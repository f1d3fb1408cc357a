"""What an operator may do to an alarm."""

from koopline_edge.alarms.register import Register
from koopline_edge.alarms.states import TRANSITIONS, Change, State
from koopline_edge.config.alarms import AlarmSettings
from koopline_edge.errors import UserError
from koopline_edge.events import Command
from koopline_edge.times import micros

_CHANGES = {"acknowledge": Change.ACKNOWLEDGED, "shelve": Change.SHELVED, "unshelve": Change.UNSHELVED}
ACTIONS = frozenset(_CHANGES)


def obey(command: Command, order: int, register: Register, settings: AlarmSettings) -> None:
    """Raises UserError, changing nothing, if it cannot be done."""
    alarm, change = register.find(command.arguments.get("alarm")), _CHANGES[command.action]
    if change is Change.ACKNOWLEDGED and alarm.state is State.ACKNOWLEDGED:
        return
    if change not in TRANSITIONS[alarm.state]:
        standing = "has cleared" if alarm.state is State.RETURNED else f"is {alarm.state.value}"
        raise UserError(f"The alarm {alarm.id} {standing}, so it cannot be {change.value}.")
    if change is Change.UNSHELVED:
        return_from_shelf(register, alarm.shelf, order, command.arrival, command.user)
        return
    if change is Change.SHELVED:
        seconds, longest = command.arguments.get("seconds"), settings.longest_shelve
        if not isinstance(seconds, int | float) or not 0 < seconds <= longest:
            raise UserError(
                f"Shelve an alarm for more than 0 s and at most {longest:g} s (alarms.longest_shelve)."
            )
        alarm.shelf = alarm.cause
        register.shelves[alarm.cause] = command.arrival + micros(seconds)
    register.change(alarm, change, order, command.arrival, command.user)


def return_from_shelf(register: Register, shelf: str, order: int, time: int, by: str | None = None) -> None:
    register.shelves.pop(shelf, None)
    for alarm in list(register.open.values()):
        if alarm.state is State.SHELVED and alarm.shelf not in register.shelves:
            register.change(alarm, Change.UNSHELVED, order, time, by)
