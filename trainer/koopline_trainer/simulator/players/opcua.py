"""Plays moments as the variables of a read-only OPC UA server on loopback."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import datetime, timedelta, timezone
from urllib.parse import quote

from asyncua import Node, Server, ua
from asyncua.common.callback import CallbackType, ServerItemCallback

from koopline_edge.arrays import Plain
from koopline_edge.config.line import Line
from koopline_edge.errors import UserError
from koopline_trainer.simulator.players.moments import Moment, Value

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_MORE_ITEMS_SECONDS = 0.5


class OpcUaPlayer:
    """Each stage is a folder, each tag a variable whose id is its name."""

    def __init__(self, server: Server, line: Line) -> None:
        self._server, self._line = server, line
        self._nodes: dict[str, ua.NodeId] = {}
        self._monitored = 0
        # The part and the time of the latest row that named its part.
        self._row = "", -1

    @property
    def url(self) -> str:
        return f"opc.tcp://127.0.0.1:{self._server.bserver.port}"

    async def build(self, start: int) -> None:
        line, objects = self._line, self._server.nodes.objects
        namespace = await self._server.register_namespace(_namespace(line))
        folders: dict[str, Node] = {}
        for stage in line.stages:
            folder = await objects.add_folder(
                ua.NodeId(0, namespace), ua.QualifiedName(stage.name, namespace)
            )
            folders |= dict.fromkeys([*stage.signals, *stage.quality], folder)
        for name in line.tags:
            self._nodes[name] = ua.NodeId(name, namespace)
            await folders.get(name, objects).add_variable(
                self._nodes[name], ua.QualifiedName(name, namespace), "" if name in line.text_tags else 0.0
            )
        await self._write(dict.fromkeys(line.tags), start - 1, ua.StatusCodes.BadWaitingForInitialData)
        self._server.subscribe_server_callback(CallbackType.ItemSubscriptionCreated, self._count_items)

    async def wait_for_subscriber(self) -> None:
        """Returns once a client monitors every tag, or some tags and has stopped asking for more."""
        while self._monitored < len(self._nodes):
            before = self._monitored
            await asyncio.sleep(_MORE_ITEMS_SECONDS)
            if 0 < before == self._monitored:
                return

    async def send(self, moment: Moment) -> None:
        values, line = moment.values, self._line
        if moment.part and not values.keys().isdisjoint(line.stages[0].signals):
            # Tags are told apart only by their times, and a history may have two rows under one stamp.
            self._row = moment.part, max(moment.time, self._row[1] + 1)
            values = {line.part: moment.part, **values} if line.part else values
        time = max(moment.time, self._row[1]) if moment.part == self._row[0] else moment.time
        await self._write(values, time, ua.StatusCodes.BadSensorFailure)

    async def _write(self, values: dict[str, Value], time: int, if_bad: int) -> None:
        stamp = _EPOCH + timedelta(microseconds=time)
        for name, value in values.items():
            status = ua.StatusCode(if_bad if value is None else ua.StatusCodes.Good)
            data = ua.DataValue(ua.Variant(value), status, SourceTimestamp=stamp, ServerTimestamp=stamp)
            await self._server.write_attribute_value(self._nodes[name], data)

    def _count_items(self, event: ServerItemCallback, _dispatcher: object) -> None:
        self._monitored += len(event.request_params.ItemsToCreate)


@asynccontextmanager
async def serve(line: Line, port: int, start: int) -> AsyncIterator[OpcUaPlayer]:
    """Port 0 takes a free one. Until their first values, tags are of bad quality as of the time `start`."""
    # It warns that it has no security, which is by design on loopback.
    logging.getLogger("asyncua").setLevel(logging.CRITICAL)
    server = Server()
    await server.init()
    # By default it listens on every interface, takes any password and lets the user admin write.
    server.set_endpoint(f"opc.tcp://127.0.0.1:{port}")
    server.set_security_policy([ua.SecurityPolicyType.NoSecurity])
    server.set_identity_tokens([ua.AnonymousIdentityToken])
    server.allow_remote_admin(False)
    server.set_server_name(f"Koopline simulator: {line.name}")
    player = OpcUaPlayer(server, line)
    await player.build(start)
    try:
        await server.start()
    except OSError as error:
        raise UserError(
            f"Cannot serve OPC UA on port {port}: {os.strerror(error.errno or 0)}. Choose another port."
        ) from None
    try:
        yield player
    finally:
        await server.stop()


def site_source(line: Line, url: str) -> Plain:
    """The entry of a site file's `sources:` that reads this server. It stamps a reading only when there is one."""
    tags = {name: f"nsu={_namespace(line)};s={name}" for name in line.tags}
    return {"opcua": url, "repeats": True, "tags": tags}


def _namespace(line: Line) -> str:
    return f"urn:koopline:{quote(line.name)}"
