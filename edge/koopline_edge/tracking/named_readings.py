"""Readings that name their part, on a line that follows its parts by tags.

Tags take effect a wait after they arrive. A reading must not overtake them, or on a reused id it would go to the
part that had the id before.
"""

import numpy as np

from koopline_edge.arrays import Floats, Plain
from koopline_edge.tracking.floor import Cue, Floor, Follower
from koopline_edge.tracking.latches import Latches
from koopline_edge.tracking.triggered import Triggered

# A stage, a part's id, the source's time and the values.
NamedReading = tuple[int, str, int, Floats]


class NamedReadings(Follower):
    """Each reading stays here while a sample of `tag`, whose value is its ticket, goes through the sequencer."""

    def __init__(self, floor: Floor, tag: int, first_machines: list[Triggered]) -> None:
        super().__init__(floor)
        self.tag = tag
        self._first_machines = first_machines
        self._readings: dict[int, NamedReading] = {}
        self._next_ticket = 0

    def hold(self, readings: list[NamedReading]) -> Floats:
        tickets = range(self._next_ticket, self._next_ticket + len(readings))
        self._readings.update(zip(tickets, readings, strict=True))
        self._next_ticket = tickets.stop
        return np.array(tickets, float)

    def cues(self, latches: Latches) -> list[Cue]:
        return latches.changed_values(self.tag)

    def hear(self, time: int, news: float) -> None:
        floor = self.floor
        stage, part, stamp, values = self._readings.pop(int(news))
        if any(machine.has_held(part, stamp + floor.clocks.shift) for machine in self._first_machines):
            floor.ledger.gauges.keep_for_next_pass(stage, part, stamp, values)
        else:
            floor.ledger.gauges.read_by_id(stage, part, stamp, floor.arrival, values)

    def snapshot(self) -> Plain:
        return super().snapshot() | {
            "readings": list(self._readings.items()),
            "next_ticket": self._next_ticket,
        }

    def restore(self, state: Plain) -> None:
        super().restore(state)
        self._readings = {ticket: tuple(reading) for ticket, reading in state["readings"]}
        self._next_ticket = state["next_ticket"]
