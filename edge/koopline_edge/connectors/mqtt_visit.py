"""A short connection to a broker, for commands. It leaves no session behind and never disturbs the daemon's."""

import secrets
import socket
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from queue import Empty, Full, Queue

from paho.mqtt.client import Client, MQTTMessage
from paho.mqtt.reasoncodes import ReasonCode

from koopline_edge.config.mqtt import Mqtt
from koopline_edge.config.sources import is_topic_filter
from koopline_edge.errors import UserError

ANSWER_SECONDS = 10.0
_MAX_WAITING = 50_000


def new_client(settings: Mqtt, client_id: str) -> Client:
    from paho.mqtt.enums import CallbackAPIVersion

    return Client(CallbackAPIVersion.VERSION2, client_id)


@contextmanager
def visit(settings: Mqtt, topics: Sequence[str] = ()) -> Iterator[tuple[Client, "Queue[MQTTMessage]"]]:
    """A client that runs in its own thread and reconnects itself, and the messages on `topics` as they come."""
    if wrong := [topic for topic in topics if not is_topic_filter(topic)]:
        raise UserError(f"{wrong[0]} is not a topic filter. Write one like plant/oven/# or plant/+/speed.")
    host, port = settings.address
    place = f"The broker at {host}:{port}"
    inbox: Queue[MQTTMessage] = Queue(_MAX_WAITING)
    answers: Queue[Sequence[ReasonCode]] = Queue(1)

    def answered(reasons: Sequence[ReasonCode]) -> None:
        # Only the first answer is waited for. Later ones follow reconnections.
        with suppress(Full):
            answers.put_nowait(reasons)

    def connected(client: Client, _data: object, _flags: object, reason: ReasonCode, _more: object) -> None:
        if reason.is_failure or not topics:
            answered([reason])
        else:
            client.subscribe([(topic, 1) for topic in topics])

    def received(_client: Client, _data: object, message: MQTTMessage) -> None:
        with suppress(Full):
            inbox.put_nowait(message)

    client = new_client(settings, f"koopline-{secrets.token_hex(6)}")
    client.on_connect, client.on_message = connected, received
    client.on_subscribe = lambda _client, _data, _number, reasons, _more: answered(reasons)
    client.on_socket_open = lambda _client, _data, link: link.setsockopt(
        socket.IPPROTO_TCP, socket.TCP_NODELAY, 1
    )  # type: ignore[union-attr]
    try:
        client.connect(host, port)
    except (OSError, UnicodeError) as error:
        raise UserError(
            f"{place} cannot be reached ({error}). Check the address, and that it runs."
        ) from None
    client.loop_start()
    try:
        try:
            refusals = [reason for reason in answers.get(timeout=ANSWER_SECONDS) if reason.is_failure]
        except Empty:
            raise UserError(f"{place} does not answer. Check the port, and whether it takes TLS.") from None
        if refusals:
            raise UserError(f"{place} refuses: {refusals[0]}. Check the login and its rights.")
        yield client, inbox
    finally:
        client.disconnect()
        client.loop_stop()


def listen(settings: Mqtt, topics: Sequence[str], seconds: float) -> Iterator[MQTTMessage]:
    with visit(settings, topics) as (_, inbox), suppress(Empty):
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            yield inbox.get(timeout=left)
