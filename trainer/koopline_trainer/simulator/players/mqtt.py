"""Plays moments on the daemon's `in/<stage>` topics."""

import asyncio
from collections import deque

import msgspec
import numpy as np
from paho.mqtt.client import Client, MQTTMessageInfo

from koopline_edge.config.line import Line
from koopline_edge.connectors.mqtt_visit import ANSWER_SECONDS
from koopline_edge.errors import UserError
from koopline_trainer.simulator.players.moments import Moment

# paho would queue without limit for a broker that is slow or gone.
_MAX_UNCONFIRMED = 200
_LOOK_SECONDS = 0.002


class MqttPlayer:
    def __init__(self, client: Client, line: Line, root: str) -> None:
        self._client = client
        self._topics = [f"{root}in/{stage.name}" for stage in line.stages]
        self._unconfirmed: deque[MQTTMessageInfo] = deque()

    async def send(self, moment: Moment) -> None:
        """Tags that name no part go out on the first stage's topic, which takes any of the line's."""
        time = f"{np.datetime64(moment.time, 'us')}Z"
        part = {} if moment.part is None else {"part": moment.part}
        payload = msgspec.json.encode({**part, "time": time, "values": moment.values})
        self._unconfirmed.append(self._client.publish(self._topics[moment.stage], payload, qos=1))
        await self._wait_until_at_most(_MAX_UNCONFIRMED)

    async def finish(self) -> None:
        await self._wait_until_at_most(0)

    async def _wait_until_at_most(self, count: int) -> None:
        waited = 0.0
        while len(self._unconfirmed) > count:
            oldest = self._unconfirmed[0]
            if oldest.rc or waited > ANSWER_SECONDS:
                raise UserError("The broker has stopped taking messages. Check that it is running.")
            if oldest.is_published():
                self._unconfirmed.popleft()
                waited = 0.0
            else:
                await asyncio.sleep(_LOOK_SECONDS)
                waited += _LOOK_SECONDS
