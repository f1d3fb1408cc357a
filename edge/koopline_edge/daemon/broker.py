"""Keeps the daemon connected to its broker, and speaks for it on the `status` topic."""

import asyncio
import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress

import msgspec

from koopline_edge.arrays import Plain
from koopline_edge.config.mqtt import Mqtt
from koopline_edge.connectors.mqtt import BrokerError, Connection, Will, tls_context
from koopline_edge.daemon.intake import Intake
from koopline_edge.daemon.publisher import Publisher
from koopline_edge.errors import UserError
from koopline_edge.store.store import Store

_FIRST_RETRY_SECONDS = 0.1
_LAST_RETRY_SECONDS = 2.0
_STALL_SECONDS = 1.0
_STEADY_SECONDS = 60

logger = logging.getLogger(__name__)


class BrokerLink:
    def __init__(
        self, settings: Mqtt, line: str, intake: Intake, store: Store, wake: Callable[[], None]
    ) -> None:
        # A wrong file or a missing secret is found now, and not at the first connection.
        if settings.tls:
            tls_context(settings.tls)
        if settings.password:
            settings.password.reveal()
        self.problem: str | None = "not yet connected"
        # Each is called before a clean goodbye, while live messages can still be sent.
        self.farewells: list[Callable[[], None]] = []
        self._counts: Counter[str] = Counter(sent=0, expired=0, refused=0, connections=0)
        self._settings = settings
        self._client_id = settings.client_id or f"koopline-{line}"
        self._root = settings.topic_root(line)
        self._intake = intake
        self._store = store
        self._wake = wake
        self._connection: Connection | None = None
        self._publisher: Publisher | None = None
        self._status: Plain | None = None
        self._listening = True
        self._is_flapping = False
        # How many messages the broker had been sent at some moment, and that moment.
        self._awaited = 0, 0.0

    async def run(self, on_online: Callable[[], None]) -> None:
        pause = _FIRST_RETRY_SECONDS
        will = Will(self._root + "status", b'{"state":"offline"}', retain=True)
        while True:
            connection = self._connection = Connection(
                self._settings, self._client_id, self._receive, self._wake
            )
            try:
                await connection.open(persistent=True, will=will)
                await connection.subscribe(self._intake.topics)
                self._publisher = Publisher(self._store, connection, self._root, self._counts)
                self._awaited = 0, 0.0
                self.problem = None
                self._counts["connections"] += 1
                logger.info("Connected to the broker at %s:%d.", *self._settings.address)
                on_online()
                connected_at = time.monotonic()
                await connection.keep_alive()
                lasted = time.monotonic() - connected_at
                self._is_flapping = self._counts["connections"] > 1 and lasted < _STEADY_SECONDS
                if lasted > _LAST_RETRY_SECONDS:
                    pause = _FIRST_RETRY_SECONDS
                self.problem = (
                    "the connection was lost. If this repeats, see that no other client has the same id"
                )
            except (BrokerError, UserError) as error:
                self.problem = str(error).rstrip(".")
            finally:
                self._connection = self._publisher = None
                connection.abort()
            if self._listening:
                logger.warning(
                    "The broker at %s:%d: %s. Results are queued.", *self._settings.address, self.problem
                )
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LAST_RETRY_SECONDS)

    @property
    def is_out(self) -> bool:
        """Whether this is an outage to wait out. Waiting for a link that keeps dropping would stop the line."""
        return self.problem is not None and not self._is_flapping

    @property
    def has_unsent(self) -> bool:
        return self._publisher is not None and self._store.outbox.waiting_bytes > 0

    def announce(self, status: Plain) -> None:
        """Status is about the present, so it goes ahead of the outbox and is never queued."""
        self._status = status

    def acknowledge(self) -> None:
        """Call only when all that has been received is stored."""
        if self._connection and self._listening:
            self._connection.acknowledge()

    def send(self) -> None:
        connection = self._connection
        if connection is None or not connection.is_open:
            return
        if self._publisher:
            if self._status and connection.room > 0:
                connection.publish(self._root + "status", msgspec.json.encode(self._status), retain=True)
                self._status = None
            self._publisher.send(self._intake.clock.read())
        connection.flush()

    def send_live(self, messages: Iterable[tuple[str, bytes]]) -> bool:
        """Sends at once or not at all, and says which.

        At QoS 0 and not retained, so that the broker keeps nothing for a client that is away. A broker that has
        stopped answering gets none, since they would wait in the socket and arrive looking new.
        """
        connection = self._connection
        if connection is None or self._publisher is None or not connection.is_open:
            return False
        count, since = self._awaited
        if connection.confirmed >= count:
            self._awaited = connection.sent, time.monotonic()
        elif time.monotonic() - since > _STALL_SECONDS:
            return False
        for topic, payload in messages:
            connection.publish(self._root + topic, payload, qos=0)
        connection.flush()
        return True

    def stop_listening(self) -> None:
        """Later messages are neither taken nor acknowledged, so the broker keeps them for the next start."""
        self._listening = False

    async def say_goodbye(self, status: Plain) -> None:
        connection = self._connection
        if connection and self._publisher:
            for farewell in self.farewells:
                farewell()
            connection.publish(self._root + "status", msgspec.json.encode(status), retain=True)
            connection.flush()
            # Closing with answers unread would reset the connection, and the broker might then drop the goodbye.
            while connection.confirmed < connection.sent and not connection.closed.is_set():
                await asyncio.sleep(0.005)
            with suppress(OSError):
                connection.close()
            await connection.closed.wait()

    def status(self) -> Plain:
        return {"connected": self.problem is None, "problem": self.problem, **self._counts}

    def _receive(self, topic: str, payload: bytes, retained: bool) -> None:
        if self._listening:
            self._intake.message(topic, payload, retained)
