"""HTTP/1.1 on asyncio. h11 does the parsing: it costs 0.2 MB of memory, where a framework costs ten or more."""

import asyncio
import logging
import socket
import ssl
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from http import HTTPStatus
from urllib.parse import parse_qs

import h11
import msgspec
from msgspec import Struct

from koopline_edge.errors import UserError

MAX_HEAD_BYTES = 32_768
MAX_BODY_BYTES = 4096
MAX_CONNECTIONS = 128
# Further requests wait their turn, so that no client can take the engine's time.
MAX_REQUESTS_PER_SECOND = 300
_BURST_SECONDS = 0.5
# Only clients that hang up without their answers can make a line this long.
_LONGEST_WAIT_SECONDS = 1
_PATIENCE_SECONDS = 30
_HANDSHAKE_SECONDS = 5
_RETRY_SECONDS = 0.1
_ALWAYS_SENT = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
    ),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
]

logger = logging.getLogger(__name__)


class Request(Struct, frozen=True):
    method: str
    path: str
    query: dict[str, list[str]]
    headers: dict[str, str]
    body: bytes
    peer: str

    def parameter(self, name: str) -> str:
        if name not in self.query:
            raise UserError(f"Add ?{name}=… to the address.")
        return self.query[name][-1]


class Response(Struct, frozen=True):
    body: bytes
    status: int = HTTPStatus.OK
    content_type: str = "application/json"


class Refusal(UserError):
    """A refusal with a status of its own. Any other UserError is a bad request."""

    def __init__(self, status: HTTPStatus, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def json_response(content: object, status: int = HTTPStatus.OK) -> Response:
    return Response(msgspec.json.encode(content), status)


class Connections:
    """Converses with each client. When there are too many, the one that has been silent longest makes room."""

    def __init__(self, respond: Callable[[Request], Awaitable[Response]]) -> None:
        self.requests = 0
        self._respond = respond
        self._open: dict[asyncio.StreamWriter, None] = {}
        self._turn = 0.0

    def __len__(self) -> int:
        return len(self._open)

    async def accept(self, listener: socket.socket, tls: ssl.SSLContext | None) -> None:
        """A server of asyncio's own would hold any number of connections that never finish their TLS handshake."""
        listener.setblocking(False)
        greetings: list[asyncio.Task[None]] = []
        while True:
            try:
                client, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError:
                # The client has left already, or there is no descriptor to spare just now.
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            greetings = [greeting for greeting in greetings if not greeting.done()]
            if len(greetings) >= MAX_CONNECTIONS:
                greetings.pop(0).cancel()
            greetings.append(asyncio.create_task(self._greet(client, tls)))
            await asyncio.sleep(0)

    async def _greet(self, client: socket.socket, tls: ssl.SSLContext | None) -> None:
        protocol = asyncio.StreamReaderProtocol(asyncio.StreamReader(), self._converse)
        with suppress(OSError):
            await asyncio.get_running_loop().connect_accepted_socket(
                lambda: protocol, client, ssl=tls, ssl_handshake_timeout=_HANDSHAKE_SECONDS if tls else None
            )

    async def _converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(self._open) >= MAX_CONNECTIONS:
            self._drop(next(iter(self._open)))
        self._open[writer] = None
        protocol = h11.Connection(h11.SERVER, max_incomplete_event_size=MAX_HEAD_BYTES)
        # uvloop raises RuntimeError for a write to a connection that is gone.
        with suppress(OSError, RuntimeError, asyncio.TimeoutError, asyncio.CancelledError):
            writer.transport.set_write_buffer_limits(0)
            while await self._exchange(protocol, reader, writer) and writer in self._open:
                self._open[writer] = self._open.pop(writer)
                protocol.start_next_cycle()
            self._open.pop(writer, None)
            writer.close()
            return
        self._drop(writer)

    def close(self) -> None:
        for writer in list(self._open):
            self._drop(writer)

    def _drop(self, writer: asyncio.StreamWriter) -> None:
        self._open.pop(writer, None)
        writer.transport.abort()

    async def _exchange(
        self, protocol: h11.Connection, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> bool:
        """Answers one request, and says whether another may follow."""
        peer = (writer.get_extra_info("peername") or [""])[0]
        try:
            request = await asyncio.wait_for(_read(protocol, reader, peer), _PATIENCE_SECONDS)
        except h11.RemoteProtocolError as fault:
            # Its own text is not passed on: it may quote a header, and so a password.
            request, response = None, Response(b"", fault.error_status_hint)
        else:
            if request is None:
                return False
            response = await self._answer(request)
        writer.write(_encode(protocol, response, with_body=request is None or request.method != "HEAD"))
        await asyncio.wait_for(writer.drain(), _PATIENCE_SECONDS)
        return protocol.our_state is h11.DONE and protocol.their_state is h11.DONE

    async def _answer(self, request: Request) -> Response:
        self.requests += 1
        moment = time.monotonic()
        if self._turn - moment > _LONGEST_WAIT_SECONDS:
            return json_response({"error": "Too many requests are waiting."}, HTTPStatus.TOO_MANY_REQUESTS)
        self._turn = max(self._turn, moment - _BURST_SECONDS) + 1 / MAX_REQUESTS_PER_SECOND
        if self._turn > moment:
            await asyncio.sleep(self._turn - moment)
        try:
            return await self._respond(request)
        except UserError as refusal:
            status = refusal.status if isinstance(refusal, Refusal) else HTTPStatus.BAD_REQUEST
            return json_response({"error": str(refusal)}, status)
        except Exception:
            # A fault in a view must not stop the line's estimates.
            logger.exception("The page failed at %s. Please report this fault.", request.path[:200])
            failure = {"error": "The daemon failed to answer. See its log."}
            return json_response(failure, HTTPStatus.INTERNAL_SERVER_ERROR)


async def _read(protocol: h11.Connection, reader: asyncio.StreamReader, peer: str) -> Request | None:
    """None if the client has gone."""
    head, body = None, b""
    while not isinstance(event := protocol.next_event(), h11.EndOfMessage):
        if isinstance(event, h11.Request):
            head = event
        elif isinstance(event, h11.Data):
            body += event.data
            if len(body) > MAX_BODY_BYTES:
                raise h11.RemoteProtocolError("too large", HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        elif event is h11.NEED_DATA:
            protocol.receive_data(await reader.read(MAX_BODY_BYTES))
        else:
            return None
    assert head is not None
    path, _, query = head.target.decode("latin-1").partition("?")
    headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
    return Request(head.method.decode(), path, parse_qs(query), headers, body, peer)


def _encode(protocol: h11.Connection, response: Response, *, with_body: bool) -> bytes:
    length = str(len(response.body))
    headers = [*_ALWAYS_SENT, ("content-type", response.content_type), ("content-length", length)]
    if response.status == HTTPStatus.UNAUTHORIZED:
        # Never Basic: a browser would remember that password, and send it on another site's behalf.
        headers.append(("www-authenticate", "Bearer"))
    events: list[h11.Event] = [h11.Response(status_code=response.status, headers=headers)]
    if with_body and response.body:
        events.append(h11.Data(response.body))
    return b"".join(protocol.send(event) or b"" for event in (*events, h11.EndOfMessage()))
