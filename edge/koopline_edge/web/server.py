"""The listener: the page's own files and the health checks, with the API behind them."""

import logging
import socket
import ssl
from contextlib import closing
from http import HTTPStatus
from importlib.resources import files
from typing import TYPE_CHECKING

from koopline_edge.arrays import Plain
from koopline_edge.config.web import Web, WebTls
from koopline_edge.errors import UserError
from koopline_edge.web.access import Access, read_token
from koopline_edge.web.api import Api
from koopline_edge.web.http import Connections, Request, Response, json_response
from koopline_edge.web.metrics import problems

if TYPE_CHECKING:
    from koopline_edge.daemon.service import Daemon

_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}

logger = logging.getLogger(__name__)


class WebServer:
    def __init__(self, settings: Web, daemon: "Daemon") -> None:
        self._daemon = daemon
        self._access = Access(settings, read_token(daemon.site.state))
        self._tls = _tls_context(settings.tls) if settings.tls else None
        self._files = _read_files()
        self._api = Api(settings, daemon, self._access)
        self._connections = Connections(self._respond)
        self._listener = _listen(settings)
        self._url = _url(settings, *self._listener.getsockname()[:2])

    async def run(self) -> None:
        logger.info("The page is at %s.", self._url)
        with closing(self._connections), closing(self._listener):
            await self._connections.accept(self._listener, self._tls)

    def status(self) -> Plain:
        return {
            "url": self._url,
            "connections": len(self._connections),
            "requests": self._connections.requests,
        }

    async def _respond(self, request: Request) -> Response:
        is_reading = request.method in ("GET", "HEAD")
        # The engine shares this loop and a dead task ends the daemon, so any answer at all is a sign of health.
        if is_reading and request.path == "/healthz":
            return json_response({"healthy": True})
        if is_reading and request.path == "/readyz":
            found = problems(self._daemon.status())
            status = HTTPStatus.SERVICE_UNAVAILABLE if found else HTTPStatus.OK
            return json_response({"ready": not found, "problems": found}, status)
        self._access.check_host(request)
        if is_reading and request.path in self._files:
            return self._files[request.path]
        return await self._api.respond(request)


def _read_files() -> dict[str, Response]:
    """By address. No request ever names a file on the disk."""
    found = {
        f"/{file.name}": Response(file.read_bytes(), content_type=f"{kind}; charset=utf-8")
        for file in (files("koopline_edge.web") / "static").iterdir()
        if (kind := _TYPES.get(file.name.rpartition(".")[2]))
    }
    return found | {"/": found["/index.html"]}


def _listen(settings: Web) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
    try:
        return socket.create_server((settings.host, settings.port), family=family)
    except OSError as error:
        reason = str(error.strerror).partition(" (")[0]
        raise UserError(
            f"Site file, web: cannot listen on port {settings.port} of {settings.host}: {reason}. "
            "Choose another `port`, or a `host` that is this box's."
        ) from None


def _url(settings: Web, address: str, port: int) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(address, settings.host)
    return f"{'https' if settings.tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}/"


def _tls_context(tls: WebTls) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        # Without a password OpenSSL would ask for one on the terminal.
        context.load_cert_chain(
            tls.certificate, tls.key, tls.key_password.reveal() if tls.key_password else ""
        )
    except OSError as error:
        raise UserError(
            f"{tls.certificate}: {error.strerror}. Check `certificate`, `key` and `key_password` under `web.tls`."
        ) from None
    return context
