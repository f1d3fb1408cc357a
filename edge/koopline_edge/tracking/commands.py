"""What a person can tell tracking: that a part is scrap, or how a first-in, first-out queue really stands."""

from collections.abc import Callable
from typing import Annotated, TypeVar

import msgspec
from msgspec import Meta, Struct

from koopline_edge.batches import RESYNCED, SCRAPPED
from koopline_edge.config.line import Line
from koopline_edge.errors import UserError
from koopline_edge.events import Command
from koopline_edge.tracking.ledger import Ledger
from koopline_edge.tracking.tags import TagTracking

_Arguments = TypeVar("_Arguments")


class _Scrap(Struct, forbid_unknown_fields=True):
    part: str


class _Resync(Struct, forbid_unknown_fields=True):
    stage: str
    next: str | None = None
    waiting: Annotated[int, Meta(ge=0, le=1_000_000)] | None = None


def plan_scrap(command: Command, ledger: Ledger) -> Callable[[], None]:
    """Checks the command, and returns what carries it out."""
    serial = _in_flight(_arguments(command, _Scrap).part, ledger)
    return lambda: ledger.close(serial, command.arrival, SCRAPPED)


def plan_resync(command: Command, line: Line, ledger: Ledger, tags: TagTracking | None) -> Callable[[], None]:
    """Checks the command, and returns what carries it out."""
    wanted = _arguments(command, _Resync)
    names = [stage.name for stage in line.stages]
    if wanted.stage not in names:
        raise UserError(f"The line has no stage {wanted.stage!r}. Its stages are {', '.join(names)}.")
    stage = names.index(wanted.stage)
    if tags is None or not tags.takes_from_queue(stage):
        raise UserError(
            f"{wanted.stage} is not taking parts from a first-in, first-out queue, so none is out of step."
        )
    if (wanted.next is None) == (wanted.waiting is None):
        raise UserError("Give either the part that will leave next, or the number of parts that are waiting.")
    queue = tags.queues[stage]
    leader = None if wanted.next is None else _in_flight(wanted.next, ledger)
    if leader is not None and ledger.next_stage(leader) != stage:
        raise UserError(f"Part {wanted.next!r} is not waiting to leave {wanted.stage}.")

    def resync() -> None:
        serials = queue.serials()
        if wanted.waiting is None:
            surplus = serials.index(leader) if leader in serials else 0
        else:
            surplus = len(serials) - wanted.waiting
        queue.unseen = max(0, -surplus)
        for serial in serials[: max(0, surplus)]:
            ledger.close(serial, command.arrival, RESYNCED)

    return resync


def _arguments(command: Command, kind: type[_Arguments]) -> _Arguments:
    try:
        return msgspec.convert(command.arguments, kind)
    except msgspec.ValidationError as error:
        raise UserError(f"The {command.action} command has wrong arguments: {error}.") from None


def _in_flight(part: str, ledger: Ledger) -> int:
    serial = ledger.register.find(part)
    if serial is None or ledger.next_stage(serial) == ledger.stages:
        raise UserError(f"Part {part!r} is not on the line. It has left the last stage, or was never seen.")
    return serial
