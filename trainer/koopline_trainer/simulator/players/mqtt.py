"""Plays moments on the daemon's `in/<stage>` topics."""

import msgspec
import numpy as np

from koopline_edge.config.line import Line
from koopline_edge.connectors.mqtt_visit import Visit
from koopline_trainer.simulator.players.moments import Moment


class MqttPlayer:
    def __init__(self, broker: Visit, line: Line, root: str) -> None:
        self._broker = broker
        self._topics = [f"{root}in/{stage.name}" for stage in line.stages]

    async def send(self, moment: Moment) -> None:
        """Tags that name no part go out on the first stage's topic, which takes any of the line's."""
        part = {} if moment.part is None else {"part": moment.part}
        fields = {**part, "time": f"{np.datetime64(moment.time, 'us')}Z", "values": moment.values}
        await self._broker.publish(self._topics[moment.stage], msgspec.json.encode(fields))
