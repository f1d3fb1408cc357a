"""Stands in for the line's controller: it applies the daemon's suggestions to a simulation, and replies."""

from datetime import datetime, timezone

import msgspec

from koopline_edge.connectors.mqtt_visit import Visit
from koopline_trainer.simulator.simulation import Simulation


class Move(msgspec.Struct):
    to: float
    present: float | None = msgspec.field(default=None, name="from")


class Suggestion(msgspec.Struct):
    id: str
    expires: datetime
    setpoints: dict[str, Move]
    part: str | None = None


def read_suggestion(payload: bytes) -> Suggestion | None:
    try:
        return msgspec.json.decode(payload, type=Suggestion)
    except msgspec.DecodeError:
        return None


def apply(simulation: Simulation, suggestion: Suggestion) -> bool:
    """False for one that has expired, that names an unknown control or part, or whose part has gone by."""
    is_for_this_line = suggestion.setpoints.keys() <= simulation.setpoints.keys() and (
        suggestion.part is None or suggestion.part.removeprefix("P").isdecimal()
    )
    if not is_for_this_line or suggestion.expires.astimezone() < datetime.now(timezone.utc):
        return False
    return simulation.set({name: move.to for name, move in suggestion.setpoints.items()}, suggestion.part)


async def reply(broker: Visit, root: str, suggestion: Suggestion, applied: bool) -> None:
    await broker.publish(f"{root}reply", msgspec.json.encode({"id": suggestion.id, "applied": applied}))
