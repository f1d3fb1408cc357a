"""The JSON API: which address does what, and what each needs of whoever asks."""

import asyncio
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import TYPE_CHECKING, TypeVar

import msgspec
from msgspec import Struct

from koopline_edge.arrays import Plain
from koopline_edge.config.web import Web
from koopline_edge.errors import UserError
from koopline_edge.web import metrics, story
from koopline_edge.web.access import Access, Visitor
from koopline_edge.web.http import Refusal, Request, Response, json_response
from koopline_edge.web.views import Views

if TYPE_CHECKING:
    from koopline_edge.daemon.service import Daemon

MAX_SLOW_REQUESTS = 8

Body = TypeVar("Body", bound=Struct)


class _Login(Struct, forbid_unknown_fields=True):
    user: str
    password: str


class _AboutAlarm(Struct, forbid_unknown_fields=True):
    alarm: str


class _Shelve(_AboutAlarm, forbid_unknown_fields=True):
    seconds: float


class _Press(Struct, forbid_unknown_fields=True):
    name: str
    on: bool | None = None


_ALARM_ACTIONS: dict[str, type[_AboutAlarm]] = {
    "/api/acknowledge": _AboutAlarm,
    "/api/shelve": _Shelve,
    "/api/unshelve": _AboutAlarm,
}


class Api:
    def __init__(self, settings: Web, daemon: "Daemon", access: Access) -> None:
        self._settings, self._daemon, self._access = settings, daemon, access
        self._views = views = Views(daemon)
        self._panel: dict[str, Plain] = {
            name: {"label": item.label, "on": False if item.switch else None, "presses": 0}
            for name, item in settings.panel.items()
        }
        self._quick: dict[str, Callable[[Request], Response]] = {
            "/api/line": lambda _: Response(views.line()),
            "/api/live": lambda _: Response(views.live()),
            "/api/tags": lambda _: Response(views.tags()),
            "/api/series": lambda request: Response(views.series(request.query.get("index", []))),
            "/api/status": lambda _: json_response(daemon.status()),
            "/api/panel": lambda _: json_response(self._panel),
            "/metrics": lambda _: Response(views.metrics(), content_type=metrics.CONTENT_TYPE),
        }
        self._slow: dict[str, Callable[[Request], Awaitable[Plain]]] = {
            "/api/part": self._part,
            "/api/what-if": self._what_if,
        }
        self._thread = asyncio.Lock()
        self._slow_requests = 0

    async def respond(self, request: Request) -> Response:
        self._access.check_origin(request)
        if request.method == "POST":
            return json_response(await self._change(request))
        if request.method not in ("GET", "HEAD"):
            raise Refusal(HTTPStatus.NOT_IMPLEMENTED, "Use GET or POST.")
        if request.path == "/api/session":
            return json_response(self._session(request))
        self._access.identify(request)
        if request.path in self._quick:
            return self._quick[request.path](request)
        if request.path in self._slow:
            return json_response(await self._slow[request.path](request))
        raise Refusal(HTTPStatus.NOT_FOUND, "There is nothing to GET at this address.")

    def _session(self, request: Request) -> Plain:
        """Answers a stranger too, so that the page knows what to ask for."""
        visitor = (
            self._access.identify(request) if "authorization" in request.headers else Visitor(None, False)
        )
        return {"user": visitor.name, "may_act": visitor.may_act, "has_users": bool(self._settings.users)}

    async def _change(self, request: Request) -> Plain:
        if request.path == "/api/login":
            login = _body(request, _Login)
            session = self._access.log_in(login.user, login.password, request.peer)
            self._daemon.pipeline.audit("log in", {}, _signature(login.user, request), None)
            return {"session": session}
        visitor = self._access.identify(request)
        if visitor.name is None:
            raise Refusal(HTTPStatus.UNAUTHORIZED, "Log in to change anything.")
        if not visitor.may_act:
            raise Refusal(HTTPStatus.FORBIDDEN, f"{visitor.name} may only look.")
        user = _signature(visitor.name, request)
        if request.path == "/api/panel":
            return self._press(_body(request, _Press), user)
        if request.path not in _ALARM_ACTIONS:
            raise Refusal(HTTPStatus.NOT_FOUND, "There is nothing to POST to at this address.")
        arguments = msgspec.to_builtins(_body(request, _ALARM_ACTIONS[request.path]))
        answer = await self._daemon.answer(request.path.removeprefix("/api/"), arguments, user)
        self._views.refresh()
        return answer

    def _press(self, press: _Press, user: str) -> Plain:
        if (item := self._panel.get(press.name)) is None:
            raise UserError(f"The panel has no {press.name!r}.")
        if (item["on"] is None) != (press.on is None):
            raise UserError("Give `on` as true or false for a switch, and leave it out for a button.")
        self._daemon.pipeline.audit("press", msgspec.to_builtins(press), user, None)
        item.update(on=press.on, presses=item["presses"] + 1)
        return self._panel

    async def _part(self, request: Request) -> Plain:
        part, engine = request.parameter("id").strip(), self._daemon.pipeline.engine
        if not part:
            raise UserError("Give the part's id.")
        model, new_normal = engine.model, engine.alarms.status()["proven_normal"]
        return await self._in_thread(lambda: story.tell(part, self._daemon.site, model, new_normal))

    async def _what_if(self, request: Request) -> Plain:
        control, what_if = request.parameter("control"), self._views.what_if
        try:
            value = float(request.parameter("value")) if "value" in request.query else None
        except ValueError:
            raise UserError("Give the value as a number, such as 12.5.") from None
        parts = what_if.latest_parts(self._daemon.pipeline.engine.estimator, self._views.recent)
        return await self._in_thread(lambda: what_if.answer(control, value, *parts))

    async def _in_thread(self, work: Callable[[], Plain]) -> Plain:
        """One at a time, so that the engine keeps most of the interpreter."""
        if self._slow_requests >= MAX_SLOW_REQUESTS:
            raise Refusal(HTTPStatus.TOO_MANY_REQUESTS, "Other questions are being worked out. Try again.")
        self._slow_requests += 1
        try:
            async with self._thread:
                return await asyncio.to_thread(work)
        finally:
            self._slow_requests -= 1


def _body(request: Request, kind: type[Body]) -> Body:
    """No form can send this type, and no other site's script may without the server's leave."""
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise Refusal(HTTPStatus.UNSUPPORTED_MEDIA_TYPE, "Send the body as application/json.")
    try:
        return msgspec.json.decode(request.body, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise UserError(f"Send a JSON object with: {', '.join(kind.__struct_fields__)}.") from None


def _signature(name: str, request: Request) -> str:
    return f"{name} (page, {request.peer})"
