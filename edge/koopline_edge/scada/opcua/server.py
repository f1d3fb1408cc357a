"""Serves the points and the alarms over OPC UA."""

import asyncio
import logging
import socket
from datetime import datetime, timezone
from typing import TYPE_CHECKING
from urllib.parse import quote

from asyncua import Server, ua

from koopline_edge.arrays import Plain
from koopline_edge.config.opcua_server import OpcUaServerSettings
from koopline_edge.connectors.opcua.certificates import application_uri, read_identity
from koopline_edge.engine import Output
from koopline_edge.errors import UserError
from koopline_edge.scada.feed import PointFeed
from koopline_edge.scada.opcua.conditions import Conditions
from koopline_edge.scada.opcua.sessions import GuardedServer
from koopline_edge.scada.opcua.variables import Variables
from koopline_edge.scada.pacer import Pacer

if TYPE_CHECKING:
    from koopline_edge.daemon.service import Daemon

LARGEST_REQUEST = 1_000_000
MOST_UNREAD = 10_000_000
_PATROL_SECONDS = 0.1
# After the standard's own namespace and the server's.
_NAMESPACE = 2
_ENCRYPTED = [
    ua.SecurityPolicyType.Basic256Sha256_SignAndEncrypt,
    ua.SecurityPolicyType.Aes128Sha256RsaOaep_SignAndEncrypt,
    ua.SecurityPolicyType.Aes256Sha256RsaPss_SignAndEncrypt,
]

logger = logging.getLogger(__name__)


class OpcUaServer:
    def __init__(self, settings: OpcUaServerSettings, daemon: "Daemon") -> None:
        self._settings, self._line = settings, daemon.line.name
        self._guard = GuardedServer(settings, self._acknowledge)
        self._server = Server(self._guard)
        self._uri = self._secure()
        self._url: str | None = None
        self._variables = Variables(self._server, _NAMESPACE, self._line)
        self._conditions = Conditions(daemon, self._guard.subscription_service, self._variables.root)
        self._pacer = Pacer()
        self._feed = PointFeed(daemon, self._pacer.add, self._note_new_points)
        self._has_new_points = False
        self._alarms_changed = asyncio.Event()
        daemon.observers.append(self._observe)

    async def run(self) -> None:
        await asyncio.gather(self._feed.run(), self._serve())

    def status(self) -> Plain:
        return {
            "url": self._url,
            "sessions": self._guard.sessions,
            "refused": self._guard.refused,
            "skipped": self._pacer.skipped,
        }

    def _secure(self) -> str:
        """Returns the server's URI, which clients compare with its certificate's."""
        settings = self._settings
        if not (settings.certificate and settings.key and settings.trust):
            self._server.set_security_policy([ua.SecurityPolicyType.NoSecurity])
            return f"urn:{socket.gethostname()}:koopline"
        if not settings.trust.is_dir():
            raise UserError(
                f"{settings.trust} is not a folder. Make it, for the trusted clients' certificates."
            )
        self._guard.certificate, self._guard.private_key = read_identity(settings.certificate, settings.key)
        self._server.set_security_policy(_ENCRYPTED)
        uri = application_uri(self._guard.certificate)
        if uri is None:
            raise UserError(
                f"{settings.certificate} names no URI. Make one with `koopline-edge certificate`."
            )
        return uri

    async def _serve(self) -> None:
        await self._describe()
        await self._declare()
        await self._conditions.announce()
        await self._listen()
        try:
            await asyncio.gather(self._show_points(), self._show_alarms(), self._patrol())
        finally:
            await self._server.bserver.stop()

    async def _describe(self) -> None:
        server = self._server
        server.name, server.product_uri = f"Koopline {self._line}", "urn:koopline"
        server.application_type = ua.ApplicationType.Server
        server.limits.max_message_size = LARGEST_REQUEST
        server.limits.max_chunk_count = LARGEST_REQUEST // 8192
        await server.init()
        await server.set_application_uri(self._uri)
        await server.register_namespace(f"urn:koopline:line:{quote(self._line, safe='')}")
        await server.set_build_info(
            server.product_uri, "Koopline", "Koopline", "", "", datetime.now(timezone.utc)
        )

    async def _listen(self) -> None:
        host, port = self._settings.host, self._settings.port
        address = f"opc.tcp://[{host}]" if ":" in host else f"opc.tcp://{host}"
        self._server.set_endpoint(f"{address}:{port}")
        try:
            await self._server.start()
        except OSError as error:
            raise UserError(
                f"The OPC UA server cannot listen on {host}:{port}: {error.strerror}. "
                "Change `opcua_server.host` or `port` in the site file."
            ) from None
        self._url = f"{address}:{self._server.bserver.port}"
        logger.info("The OPC UA server is at %s.", self._url)

    async def _declare(self) -> None:
        """Whatever waited meanwhile is older than the table."""
        table = None
        while table is not self._feed.table:
            table = self._feed.table
            await self._variables.declare(table.points)
        self._has_new_points = False
        self._pacer.take()
        await self._variables.write(self._feed.table.current())

    def _note_new_points(self) -> None:
        self._has_new_points = True
        self._pacer.add(self._feed.table.current())

    async def _show_points(self) -> None:
        async for updates in self._pacer.batches():
            await (self._declare() if self._has_new_points else self._variables.write(updates))

    def _observe(self, output: Output) -> None:
        if self._conditions.note(output.messages):
            self._alarms_changed.set()

    async def _show_alarms(self) -> None:
        while True:
            await self._alarms_changed.wait()
            self._alarms_changed.clear()
            await self._conditions.announce()

    async def _acknowledge(self, request: ua.CallMethodRequest, user: str) -> int:
        return await self._conditions.acknowledge(request, user)

    async def _patrol(self) -> None:
        """asyncua buffers an unfinished packet, and unread answers, without a bound."""
        while True:
            await asyncio.sleep(_PATROL_SECONDS)
            for client in list(self._server.bserver.clients):
                transport = client.transport
                if len(client._buffer) > LARGEST_REQUEST or transport.get_write_buffer_size() > MOST_UNREAD:
                    logger.warning(
                        "An OPC UA client at %s is over a limit, and is cut off.", client.peer_name[0]
                    )
                    transport.abort()
