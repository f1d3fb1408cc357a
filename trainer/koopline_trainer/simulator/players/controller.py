"""Stands in for the line's controller: it applies the daemon's suggestions to a simulation, and replies."""

import msgspec

from koopline_edge.advice.messages import Suggestion
from koopline_edge.connectors.mqtt_visit import Visit
from koopline_edge.times import format_time, now
from koopline_trainer.simulator.simulation import Simulation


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
    # Times in this form sort as text.
    if not is_for_this_line or suggestion.expires < format_time(now()):
        return False
    return simulation.set({name: move.to for name, move in suggestion.setpoints.items()}, suggestion.part)


async def reply(broker: Visit, root: str, suggestion: Suggestion, applied: bool) -> None:
    await broker.publish(f"{root}reply", msgspec.json.encode({"id": suggestion.id, "applied": applied}))
