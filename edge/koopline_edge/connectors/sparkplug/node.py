"""The daemon as an edge node: its sessions with the broker, the primary host's state, and rebirth requests."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from math import inf
from typing import TYPE_CHECKING

import msgspec
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.reasoncodes import ReasonCode

from koopline_edge.arrays import Plain
from koopline_edge.config.sparkplug import SparkplugNode
from koopline_edge.connectors.collector import Malformed
from koopline_edge.connectors.mqtt import BrokerError, Connection, Will
from koopline_edge.connectors.sparkplug import payloads
from koopline_edge.connectors.sparkplug.backlog import Backlog
from koopline_edge.connectors.sparkplug.reconnecting import keep_running, subscribed
from koopline_edge.connectors.sparkplug.reporter import Reporter, death
from koopline_edge.errors import UserError
from koopline_edge.files import write_atomically
from koopline_edge.scada.feed import PointFeed
from koopline_edge.scada.points import Update

if TYPE_CHECKING:
    from koopline_edge.daemon.service import Daemon

_ROUND_SECONDS = 1.0
_LEAST_BETWEEN_BIRTHS = 0.5
_GOODBYE_SECONDS = 0.3

logger = logging.getLogger(__name__)


class _HostState(msgspec.Struct):
    online: bool
    timestamp: float


class _NodeConnection(Connection):
    # Called just before CONNECT goes out. An attempt that never reaches the broker uses up no bdSeq.
    on_reached: Callable[[], None]

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self.on_reached()

    def close(self) -> None:
        """Sparkplug asks for this reason under MQTT 5. paho leaves it out under 3.1.1."""
        self._client.disconnect(ReasonCode(PacketTypes.DISCONNECT, "Disconnect with will message"))
        self.flush()


class EdgeNode:
    def __init__(self, settings: SparkplugNode, daemon: "Daemon") -> None:
        site, line = daemon.site, daemon.line.name
        self._broker, self._host, self._clock = site.mqtt, settings.primary_host, daemon.intake.clock
        self._client_id = f"{site.mqtt.client_id or f'koopline-{line}'}-sparkplug"
        self._name = f"{settings.group}/{settings.node or line}"
        self._topics = {
            kind: payloads.topic_of(self._name, kind) for kind in ("NBIRTH", "NDATA", "NDEATH", "NCMD")
        }
        self._session_file, self._backlog_file = (
            site.state / "sparkplug-bdseq",
            site.state / "sparkplug-backlog",
        )
        self._session = -1
        with suppress(OSError, ValueError):
            self._session = int(self._session_file.read_bytes())
        self._backlog = Backlog(settings.backlog)
        self._feed = PointFeed(daemon, self._report, self._use_new_points)
        self._reporter = Reporter(self._feed.table.points, self._backlog, self._send)
        self._counts: Counter[str] = Counter(births=0, sent=0, malformed=0)
        self._problem = "It is not yet connected."
        # The connection, once it has subscribed.
        self._connection: Connection | None = None
        # The timestamp of the host's latest birth, and whether its death has followed.
        self._host_since: float | None = None
        self._host_left = False
        self._born_at = -inf

    async def run(self) -> None:
        self._backlog.load(self._backlog_file)
        feeding = asyncio.create_task(self._feed.run())
        sessions = asyncio.create_task(keep_running(self._run_session, self._broker, self._fail))
        try:
            ended, _ = await asyncio.wait([feeding, sessions], return_when=asyncio.FIRST_COMPLETED)
            ended.pop().result()
        finally:
            feeding.cancel()
            self._feed.withdraw()
            connection = self._connection
            self._say_goodbye()
            self._backlog.save(self._backlog_file)
            if connection:
                await _closing(connection, _GOODBYE_SECONDS)
            sessions.cancel()

    def status(self) -> Plain:
        online = self._reporter.is_born
        return {
            "node": self._name,
            "online": online,
            "problem": None if online else self._problem,
            "bdSeq": self._session if self._session >= 0 else None,
            "backlog": len(self._backlog),
            "backlog_lost": self._backlog.lost,
            **self._counts,
        }

    async def _run_session(self) -> None:
        session = (self._session + 1) % payloads.SEQUENCE_LENGTH
        will = Will(self._topics["NDEATH"], death(session, self._now()), retain=False)
        topics = [self._topics["NCMD"], *([f"{payloads.NAMESPACE}/STATE/{self._host}"] if self._host else [])]

        def attend() -> None:
            connection.acknowledge()
            self._advance()
            connection.flush()

        connection = _NodeConnection(self._broker, self._client_id, self._hear, attend)
        connection.on_reached = lambda: self._use_up(session)
        self._host_since, self._host_left, self._born_at = None, False, -inf
        try:
            async with subscribed(connection, topics, will):
                self._connection = connection
                self._problem = self._wait_for_host() if self._host else "A birth is due."
                with suppress(BrokerError):
                    while connection.is_open:
                        await self._round(connection)
            # After a goodbye there is none.
            if self._connection:
                raise BrokerError(
                    "the connection was lost. If this repeats, see that no other client has its id"
                )
        finally:
            self._go_offline()

    async def _round(self, connection: Connection) -> None:
        self._advance()
        if self._reporter.is_born:
            self._reporter.send_backlog(self._now())
        connection.flush()
        if self._backlog.ask():
            # Nothing acknowledges QoS 0. But a broker reads in order, so its answer vouches for all that went before.
            await connection.subscribe([self._topics["NCMD"]])
            self._backlog.confirm()
        await _closing(connection, _ROUND_SECONDS)

    def _advance(self) -> None:
        """Sends the birth or the death that is due."""
        if self._connection is None:
            return
        if self._host_left:
            self._fail(self._wait_for_host())
            self._say_goodbye()
        elif not self._reporter.is_born and (self._host is None or self._host_since is not None):
            if time.monotonic() - self._born_at < _LEAST_BETWEEN_BIRTHS:
                return
            self._born_at, self._problem = time.monotonic(), "A birth is due."
            self._counts["births"] += 1
            self._reporter.birth(self._session, self._feed.table.current(), self._now())

    def _hear(self, topic: str, data: bytes, retained: bool) -> None:
        try:
            if topic != self._topics["NCMD"]:
                self._hear_host(data)
            # A retained command would come again with every subscription.
            elif not retained and _asks_for_rebirth(data):
                self._reporter.is_born = False
        except Malformed as fault:
            self._counts["malformed"] += 1
            logger.warning("A message on %s is malformed: %s.", topic, fault)

    def _hear_host(self, data: bytes) -> None:
        try:
            state = msgspec.json.decode(data, type=_HostState)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            raise Malformed('it is not like {"online": true, "timestamp": 1798884000250}') from None
        if state.online:
            self._host_since = max(state.timestamp, self._host_since or 0)
        # A broker may publish the will of the host's old session after the new one's birth.
        elif self._host_since is not None and state.timestamp >= self._host_since:
            self._host_left = True

    def _report(self, updates: list[Update]) -> None:
        clock = self._now()
        for update in updates:
            self._reporter.report(update, clock)
        if self._connection:
            self._connection.flush()

    def _use_new_points(self) -> None:
        self._reporter.use(self._feed.table.points)
        self._advance()

    def _send(self, kind: str, payload: bytes) -> None:
        assert self._connection
        self._counts["sent"] += 1
        self._connection.publish(self._topics[kind], payload, qos=0)

    def _say_goodbye(self) -> None:
        if self._connection:
            self._send("NDEATH", death(self._session, self._now()))
            self._connection.close()
        self._go_offline()

    def _go_offline(self) -> None:
        self._connection, self._reporter.is_born = None, False
        self._backlog.take_back()

    def _use_up(self, session: int) -> None:
        self._session = session
        try:
            write_atomically(self._session_file, b"%d" % session)
        except UserError as error:
            logger.error("After a restart, Sparkplug's bdSeq may repeat. %s", error)

    def _fail(self, problem: str) -> None:
        if problem != self._problem:
            logger.warning("The Sparkplug node is offline. %s", problem)
        self._problem = problem

    def _wait_for_host(self) -> str:
        return f"The primary host {self._host} is not online. Check it, and `primary_host:`."

    def _now(self) -> int:
        return self._clock.read() // 1000


def _asks_for_rebirth(command: bytes) -> bool:
    metrics = payloads.decode(command).metrics
    return any(metric.name == payloads.REBIRTH_METRIC and metric.boolean_value for metric in metrics)


async def _closing(connection: Connection, seconds: float) -> None:
    with suppress(asyncio.TimeoutError):
        await asyncio.wait_for(connection.closed.wait(), seconds)
