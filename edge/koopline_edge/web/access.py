"""Who may look, and who may act.

A browser proves who it is with a header that the page's own script adds. There are no cookies, so a request that
another site provokes carries no authority.
"""

import base64
import hmac
import secrets
import socket
import time
from contextlib import suppress
from http import HTTPStatus
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import urlsplit

from msgspec import Struct

from koopline_edge.config.web import Web
from koopline_edge.files import write_atomically
from koopline_edge.logins import Logins, TooManyFailures, same, secret_bytes
from koopline_edge.web.http import Refusal, Request

TOKEN_FILE = "web.token"
_TOKEN_BYTES = 32


class Visitor(Struct, frozen=True):
    name: str | None
    may_act: bool


def read_token(state: Path) -> str:
    """The key to the page for whoever can read the state folder. It is made at first use."""
    path = state / TOKEN_FILE
    with suppress(OSError, UnicodeDecodeError):
        if len(token := path.read_text("ascii").strip()) >= _TOKEN_BYTES:
            return token
    token = secrets.token_urlsafe(_TOKEN_BYTES)
    write_atomically(path, token.encode(), 0o600)
    return token


class Access:
    def __init__(self, settings: Web, token: str) -> None:
        self._settings, self._token = settings, token
        self._logins = Logins(settings.users, "web.users")
        names = ("localhost", socket.gethostname(), settings.host, *settings.names)
        self._names = {name.lower() for name in names}

    def check_host(self, request: Request) -> None:
        """Another site can point its own name at this box, and so pass for the page. It cannot use ours."""
        with suppress(ValueError):
            host = urlsplit(f"//{request.headers.get('host', '')}").hostname or ""
            if host.removesuffix(".") in self._names or ip_address(host):
                return
        reason = "The page does not answer to this host name. Add it to `web.names` in the site file."
        raise Refusal(HTTPStatus.MISDIRECTED_REQUEST, reason)

    def check_origin(self, request: Request) -> None:
        """Browsers say where a request comes from. Over plain HTTP beyond loopback they give only its origin."""
        origin, host = request.headers.get("origin"), request.headers.get("host")
        by_origin = "same-origin" if origin in (None, f"http://{host}", f"https://{host}") else "cross-site"
        if request.headers.get("sec-fetch-site", by_origin) not in ("same-origin", "none"):
            raise Refusal(HTTPStatus.FORBIDDEN, "The API does not serve other web sites.")

    def identify(self, request: Request) -> Visitor:
        scheme, _, credential = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "basic":
            return self._check_password(*_basic_pair(credential), request.peer)
        if scheme.lower() == "bearer":
            return (
                Visitor("token", True) if same(credential, self._token) else self._check_session(credential)
            )
        if scheme or self._settings.users:
            raise Refusal(HTTPStatus.UNAUTHORIZED, "Log in first.")
        return Visitor(None, False)

    def log_in(self, name: str, password: str, peer: str) -> str:
        """A session is signed rather than stored, so it outlives a restart and ends with its password."""
        self._check_password(name, password, peer)
        return self._session(name, str(int(time.time() + self._settings.session)))

    def _session(self, name: str, until: str) -> str:
        signed = "\0".join([name, until, self._logins.passwords[name]])
        signature = hmac.new(self._token.encode(), secret_bytes(signed), "sha256").hexdigest()
        return f"{name.encode().hex()}.{until}.{signature}"

    def _check_session(self, session: str) -> Visitor:
        with suppress(ValueError):
            coded_name, until, _ = session.split(".")
            name = bytes.fromhex(coded_name).decode()
            if (
                name in self._logins.passwords
                and same(session, self._session(name, until))
                and int(until) > time.time()
            ):
                return self._visitor(name)
        raise Refusal(HTTPStatus.UNAUTHORIZED, "This login is not valid, or has ended. Log in again.")

    def _check_password(self, name: str, password: str, peer: str) -> Visitor:
        try:
            if self._logins.accepts(name, password, peer):
                return self._visitor(name)
        except TooManyFailures:
            raise Refusal(HTTPStatus.TOO_MANY_REQUESTS, "Too many wrong passwords. Wait a minute.") from None
        raise Refusal(HTTPStatus.UNAUTHORIZED, "The name or the password is wrong.")

    def _visitor(self, name: str) -> Visitor:
        return Visitor(name, self._settings.users[name].role == "operator")


def _basic_pair(credential: str) -> tuple[str, str]:
    try:
        name, _, password = base64.b64decode(credential).decode().partition(":")
    except ValueError:
        return "", ""
    return name, password
