"""One connection to an MQTT broker.

paho connects, logs in, subscribes and pings. It never holds a message, since it would send all that it held again
after a reconnection, stale setpoints included. Each attempt is a new connection, and the store decides what is resent.
"""

import asyncio
import logging
import ssl
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, cast

from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from koopline_edge.config.mqtt import Mqtt, Tls
from koopline_edge.connectors import mqtt_packets as packets
from koopline_edge.connectors.paho_stream import BufferedClient
from koopline_edge.errors import UserError

CONNECT_SECONDS = 10
_KEEPALIVE_SECONDS = 15
# Acknowledgements wait for the disk, so a narrow window would cap the rate at its width for each sync.
_RECEIVE_WINDOW = 65_535
_SEND_WINDOW = 500
# paho numbers its subscriptions from 1.
_PACKET_IDS = range(1000, 65_536)
_NOT_AUTHORIZED = 0x87

logger = logging.getLogger(__name__)


class BrokerError(Exception):
    """The broker cannot be reached, or refuses. The text says how to mend it."""


@dataclass(frozen=True)
class Will:
    topic: str
    payload: bytes
    retain: bool


class Connection(asyncio.Protocol):
    """Messages are acknowledged only by `acknowledge`, and nothing is written before `flush`."""

    def __init__(
        self,
        settings: Mqtt,
        client_id: str,
        on_message: Callable[[str, bytes, bool], None],
        on_activity: Callable[[], None],
    ) -> None:
        # Messages published at QoS 1, and how many of them the broker has answered. It answers in order.
        self.sent = 0
        self.confirmed = 0
        self.refusals: list[str] = []
        self.closed = asyncio.Event()
        self._settings = settings
        self._on_message = on_message
        self._on_activity = on_activity
        self._window = _SEND_WINDOW
        self._unacknowledged: list[int] = []
        self._outgoing: list[bytes] = []
        # The start of a packet, and how many bytes it has in all.
        self._unfinished = bytearray()
        self._awaited = 0
        # How much is still to come of a packet that was cut.
        self._surplus = 0
        self._transport: asyncio.Transport | None = None
        self._answer: asyncio.Future[list[ReasonCode]] | None = None
        self._version_5 = settings.version == "5"
        self._client_id = client_id

    async def open(self, *, persistent: bool, will: Will | None = None) -> None:
        """A persistent session has the broker keep the subscriptions, and their messages, between connections."""
        self._client = self._new_client(persistent, will)
        host, port = self._settings.address
        context = tls_context(self._settings.tls) if self._settings.tls else None
        connecting = asyncio.get_running_loop().create_connection(lambda: self, host, port, ssl=context)
        try:
            await asyncio.wait_for(connecting, CONNECT_SECONDS)
        except ssl.SSLCertVerificationError as error:
            raise BrokerError(
                f"its certificate is not trusted ({error.verify_message}). Check tls.ca"
            ) from None
        except (OSError, asyncio.TimeoutError) as error:
            raise BrokerError(f"{str(error) or 'no answer'}. Check its host, port and TLS settings") from None
        (reason,) = await self._ask(
            "Check the TLS settings, and for a broker without MQTT 5 set `version: 3.1.1`"
        )
        if reason.is_failure:
            self.abort()
            remedy = (
                "Set `version: 3.1.1`" if "protocol" in str(reason) else "Check the user and the password"
            )
            raise BrokerError(f"it refused the connection ({reason}). {remedy}")

    async def subscribe(self, topics: Sequence[str]) -> None:
        self._client.subscribe([(topic, 1) for topic in topics])
        reasons = await self._ask("Check the user's rights")
        for topic, reason in zip(topics, reasons, strict=False):
            if reason.is_failure:
                raise BrokerError(
                    f"it refused the subscription to {topic} ({reason}). Check the user's rights"
                )

    @property
    def room(self) -> int:
        """How many more messages the broker will take before it has answered."""
        return self._window - (self.sent - self.confirmed)

    @property
    def is_half_free(self) -> bool:
        return 2 * self.room >= self._window

    @property
    def broker_certificate(self) -> bytes | None:
        """In DER form, on a TLS connection."""
        secured = self._transport and self._transport.get_extra_info("ssl_object")
        return secured.getpeercert(binary_form=True) if secured else None

    @property
    def is_open(self) -> bool:
        return self._transport is not None and not self._transport.is_closing()

    def publish(
        self,
        topic: str,
        payload: bytes,
        *,
        retain: bool = False,
        seconds_left: int | None = None,
        qos: int = 1,
    ) -> None:
        packet_id = _PACKET_IDS[self.sent % len(_PACKET_IDS)] if qos else 0
        self._outgoing.append(
            packets.publish(
                topic, payload, packet_id, retain=retain, version_5=self._version_5, seconds_left=seconds_left
            )
        )
        self.sent += qos

    def acknowledge(self) -> None:
        """Tells the broker that it may forget every message received so far."""
        self._outgoing += map(packets.puback, self._unacknowledged)
        self._unacknowledged.clear()

    def flush(self) -> None:
        if self._transport and self.is_open:
            # paho's come last, so that a goodbye follows the messages before it.
            if data := b"".join(self._outgoing) + self._client.drain():
                self._transport.write(data)
            if self._client.buffers.closed:
                self._transport.close()
        self._outgoing.clear()

    async def keep_alive(self) -> None:
        """Returns when the connection has ended."""
        while not self.closed.is_set():
            self._client.loop_misc()
            if self._client.buffers.closed:
                # A broker that no longer answers will not take what is still buffered either.
                self.abort()
            self.flush()
            try:
                await asyncio.wait_for(self.closed.wait(), 1)
            except asyncio.TimeoutError:
                continue

    def close(self) -> None:
        """Says goodbye, so that the broker does not publish the will."""
        self._client.disconnect()
        self.flush()

    def abort(self) -> None:
        if self._transport:
            self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self._surplus:
            self._surplus, data = max(0, self._surplus - len(data)), data[self._surplus :]
            if not data:
                return
        if self._unfinished:
            self._unfinished += data
            if len(self._unfinished) < self._awaited:
                return
            data = bytes(self._unfinished)
        try:
            whole, self._awaited = packets.split(data)
            taken = whole[-1][2] if whole else 0
            self._unfinished, self._surplus = bytearray(data[taken:]), max(0, taken - len(data))
            for start, body, end in whole:
                self._handle(data, start, body, end)
        except packets.BadPacket as error:
            logger.error("The connection to the broker is dropped, because %s.", error)
            self.abort()
        self._on_activity()

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed.set()
        self._give_answer([])

    def _new_client(self, persistent: bool, will: Will | None) -> BufferedClient:
        settings = self._settings
        client = BufferedClient(
            CallbackAPIVersion.VERSION2,
            self._client_id,
            protocol=MQTTProtocolVersion.MQTTv5 if self._version_5 else MQTTProtocolVersion.MQTTv311,
            clean_session=None if self._version_5 else not persistent,
            reconnect_on_failure=False,
        )
        client.on_connect = self._connected
        client.on_subscribe = lambda client, data, packet_id, reasons, properties: self._give_answer(reasons)
        if settings.username:
            client.username_pw_set(
                settings.username, settings.password.reveal() if settings.password else None
            )
        if will:
            client.will_set(will.topic, will.payload, 1, will.retain)
        options: dict[str, Any] = {}
        if self._version_5:
            options["clean_start"] = not persistent
            options["properties"] = _properties(
                PacketTypes.CONNECT,
                SessionExpiryInterval=int(settings.session_expiry) if persistent else 0,
                ReceiveMaximum=_RECEIVE_WINDOW,
            )
        client.connect(*settings.address, _KEEPALIVE_SECONDS, **options)
        return client

    async def _ask(self, remedy: str) -> list[ReasonCode]:
        """Sends the request that paho holds, and waits for the broker's answer."""
        self._answer = asyncio.get_running_loop().create_future()
        self.flush()
        try:
            reasons = [] if self.closed.is_set() else await asyncio.wait_for(self._answer, CONNECT_SECONDS)
        except asyncio.TimeoutError:
            reasons = []
        if not reasons:
            self.abort()
            raise BrokerError(f"it hung up or did not answer. {remedy}")
        return reasons

    def _give_answer(self, reasons: list[ReasonCode]) -> None:
        if self._answer and not self._answer.done():
            self._answer.set_result(reasons)

    def _connected(self, client: Any, data: Any, flags: Any, reason: ReasonCode, properties: Any) -> None:
        self._window = min(_SEND_WINDOW, getattr(properties, "ReceiveMaximum", _SEND_WINDOW))
        self._give_answer([reason])

    def _handle(self, data: bytes, start: int, body: int, end: int) -> None:
        kind = data[start] >> 4
        if kind == packets.PUBLISH:
            topic, payload, retained, packet_id = packets.read_publish(
                data, start, body, end, self._version_5
            )
            if packet_id:
                self._unacknowledged.append(packet_id)
            self._on_message(topic, payload, retained)
        elif kind == packets.PUBACK:
            self.confirmed += 1
            if end > body + 2 and (code := data[body + 2]) >= packets.FIRST_FAILURE:
                self.refusals.append("Not authorized" if code == _NOT_AUTHORIZED else f"reason {code:#x}")
        else:
            self._client.feed(data[start:end])
            if self._client.buffers.closed:
                self.abort()


def tls_context(tls: Tls) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=tls.ca)
    except OSError as error:
        raise UserError(f"{tls.ca}: {error.strerror}. `tls.ca` must be a certificate in PEM form.") from None
    if tls.certificate:
        try:
            # Without a password OpenSSL would ask for one on the terminal.
            password = tls.key_password.reveal() if tls.key_password else ""
            context.load_cert_chain(tls.certificate, tls.key, password)
        except OSError as error:
            raise UserError(
                f"{tls.certificate}: {error.strerror}. Check `tls.certificate`, `tls.key` and `tls.key_password`."
            ) from None
    return context


def _properties(packet: int, **values: int) -> Properties:
    properties = Properties(packet)  # type: ignore[no-untyped-call]
    for name, value in values.items():
        setattr(properties, name, value)
    return properties
