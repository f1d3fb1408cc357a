"""Trains the default model and plays parts through the daemon's engine, reading only what it publishes."""

from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

from koopline_edge.arrays import Bools, Plain
from koopline_edge.engine import Engine
from koopline_edge.estimation.bundle import read_bundle, write_bundle
from koopline_edge.estimation.model import Model
from koopline_trainer.history.rows import part_events
from koopline_trainer.parts import Parts
from koopline_trainer.training import train


@dataclass(frozen=True)
class Played:
    # The payloads of the `alarm` topic, each with the `row` of the latest part to be estimated when it went out.
    messages: list[Plain]
    # By part: whether any of its estimates listed an alarm.
    in_alarm: Bools

    @property
    def raised(self) -> list[Plain]:
        return [message for message in self.messages if message["change"] == "raised"]


def trained(parts: Parts, name: str, models: Path | None) -> Model:
    """`models` is a folder that keeps models from one run to the next."""
    if models is None:
        return Model(train(parts))
    path = models / f"{name}.koop"
    if not path.exists():
        models.mkdir(parents=True, exist_ok=True)
        write_bundle(train(parts), path)
    return Model(read_bundle(path))


def play(engine: Engine, parts: Parts, gauge_delay: float = 0.0) -> Played:
    rows = {part: row for row, part in enumerate(parts.ids)}
    messages, in_alarm, latest = [], np.zeros(len(parts), bool), 0
    for event in part_events(parts, parts.readings, gauge_delay):
        for message in engine.process([event]).messages:
            payload = msgspec.json.decode(message.payload)
            if message.topic == "alarm":
                messages.append({**payload, "row": max(latest, rows.get(payload["part"], 0))})
            elif message.topic.startswith("estimate/") and payload["part"] in rows:
                latest = max(latest, rows[payload["part"]])
                in_alarm[rows[payload["part"]]] |= bool(payload["alarms"])
    return Played(messages, in_alarm)
