import asyncio
import base64
import socket
import ssl
import time
from contextlib import ExitStack
from types import SimpleNamespace

import psutil
import pytest
from pydantic import ValidationError

from koopline_edge.config.web import Web
from koopline_edge.errors import UserError
from koopline_edge.logins import MAX_FAILURES
from koopline_edge.web import http
from koopline_edge.web.access import Access
from koopline_edge.web.http import MAX_CONNECTIONS, Refusal, Request
from tests.support.daemon import DaemonProcess, command
from tests.support.page import PageClient, bearer
from tests.web.rig import PANEL, audit, self_signed, serving

HORN = {"name": "horn"}
PASSWORDS = {"ANN": "correct hörse", "VIC": "battery staple"}
USERS = {"ann": {"password": {"env": "ANN"}}, "vic": {"password": {"env": "VIC"}, "role": "viewer"}}


def basic(name, password):
    return {"Authorization": "Basic " + base64.b64encode(f"{name}:{password}".encode()).decode()}


@pytest.mark.parametrize(
    "headers", [{}, bearer("wrong"), bearer(""), bearer("a.b.c"), basic("", ""), {"Cookie": "a=b"}]
)
@pytest.mark.parametrize("path", ["/api/panel", "/api/acknowledge", "/api/shelve", "/api/unshelve"])
def test_nothing_changes_without_a_credential_even_on_loopback(web, path, headers):
    answer = web.post(path, HORN, headers)
    assert (answer.status, answer.headers["www-authenticate"]) == (401, "Bearer")


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "http://elsewhere.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
        ({"Content-Type": "text/plain"}, 415),
        ({"Host": "elsewhere.example", "Origin": "http://elsewhere.example"}, 421),
    ],
)
def test_a_request_that_another_site_could_cause_is_refused_even_with_the_token(web, headers, status):
    before = web.get("/api/panel").json
    assert web.post("/api/panel", HORN, bearer(web.token) | headers).status == status
    assert web.get("/api/panel").json == before


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:1", 200),
        ("[::1]:1", 200),
        ("127.0.0.1.example", 421),
        ("localhost.example", 421),
        ("[", 421),
    ],
)
def test_only_the_boxs_own_names_are_answered(web, host, status):
    assert [web.get(path, {"Host": host}).status for path in ("/", "/api/live", "/metrics")] == [status] * 3


def test_only_the_pages_own_files_are_served_and_under_a_strict_policy(web):
    policy = web.get("/").headers["content-security-policy"]
    assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
    assert [web.get(path).status for path in ("/../access.py", "/%2e%2e/access.py", "/web.token")] == [
        404
    ] * 3
    head = web.request("HEAD", "/")
    assert (head.status, head.body, int(head.headers["content-length"])) == (200, b"", len(web.get("/").body))


@pytest.mark.parametrize(
    ("sent", "status"),
    [
        (b"\x16\x03\x01 not http\r\n\r\n", b"400"),
        (b"GET / HTTP/1.1\r\n\r\n", b"400"),
        (b"GET / HTTP/1.1\r\nHost: localhost\r\nX: " + b"x" * 32_800, b"431"),
        (
            b"POST /api/login HTTP/1.1\r\nHost: localhost\r\nContent-Length: 999999\r\n\r\n" + b"[" * 4100,
            b"413",
        ),
        (b"DELETE /api/live HTTP/1.1\r\nHost: localhost\r\n\r\n", b"501"),
        (b"GET /healthz HTTP/1.0\r\n\r\n", b"200"),
    ],
    ids=range(6),
)
def test_malformed_and_oversized_requests_are_refused_at_once(site, sent, status):
    with socket.create_connection(("127.0.0.1", site.web.port), 30) as connection:
        connection.sendall(sent)
        assert connection.recv(12).split()[1] == status
    assert "Traceback" not in site.daemon.log


def test_silent_connections_make_room_for_a_new_one(web):
    with ExitStack() as stack:
        address = ("127.0.0.1", web.port)
        silent = [
            stack.enter_context(socket.create_connection(address, 30)) for _ in range(MAX_CONNECTIONS + 5)
        ]
        assert web.get("/api/status").json["services"]["web"]["connections"] <= MAX_CONNECTIONS
        assert silent[0].recv(1) == b""


@pytest.mark.parametrize(
    ("section", "told"),
    [
        ({"host": "0.0.0.0", "users": USERS}, "would be unencrypted"),
        ({"host": "box", "insecure": True}, "needs a login"),
        ({"host": "::", "tls": {"certificate": "box.pem"}}, "needs a login"),
        ({"users": {"ann": {"password": "in the open"}}}, "keep the secret out of this file"),
    ],
)
def test_beyond_loopback_the_site_file_must_give_encryption_and_a_login(section, told):
    with pytest.raises(ValidationError, match=told):
        Web.model_validate(section)


def test_a_port_in_use_is_one_line_with_a_remedy(tmp_path, seals_model, mosquitto):
    daemon = DaemonProcess(tmp_path / "site", seals_model, mosquitto.port, web={"port": mosquitto.port})
    run = command("koopline-edge", "run", daemon.site_file)
    assert run.returncode == 1 and "Choose another `port`" in run.stderr and "Traceback" not in run.stderr


def test_with_users_all_needs_a_login_over_tls_and_a_viewer_changes_nothing(tmp_path, seals_model):
    certificate = self_signed(tmp_path / "box.pem")
    section = {"tls": {"certificate": str(certificate)}, "users": USERS, "panel": PANEL}
    trust = ssl.create_default_context(cafile=certificate)
    with serving(tmp_path, seals_model, trust, web=section, environment=PASSWORDS) as site:
        web = site.web
        assert web.url.startswith("https://")
        assert [web.get(path).status for path in ("/", "/healthz", "/readyz")] == [200] * 3
        assert {web.get(path).status for path in ("/api/live", "/api/status", "/api/part", "/metrics")} == {
            401
        }

        viewer = basic("vic", PASSWORDS["VIC"])
        assert web.get("/metrics", viewer).status == 200
        assert web.post("/api/panel", HORN, viewer).status == 403
        assert web.post("/api/login", {"user": "ann", "password": PASSWORDS["VIC"]}, {}).status == 401
        session = web.post("/api/login", {"user": "ann", "password": PASSWORDS["ANN"]}, {}).json["session"]
        assert web.post("/api/panel", HORN, bearer(session)).status == 200
        assert [(entry["action"], entry["user"]) for entry in audit(site.daemon)] == [
            ("log in", "ann (page, 127.0.0.1)"),
            ("press", "ann (page, 127.0.0.1)"),
        ]
        with pytest.raises(OSError):
            PageClient(web.url).get("/")
        with ExitStack() as stack:
            for _ in range(2 * MAX_CONNECTIONS):
                stack.enter_context(socket.create_connection(("127.0.0.1", web.port), 30))
            assert web.get("/healthz").status == 200
            assert psutil.Process(site.daemon.process.pid).num_fds() < 1.5 * MAX_CONNECTIONS
        assert "Traceback" not in site.daemon.log
        said = site.daemon.log + str(site.daemon.ask("status")) + str(audit(site.daemon))
        assert not any(secret in said for secret in (*PASSWORDS.values(), session))


@pytest.fixture
def new_access(monkeypatch):
    def make(token="t" * 43, **passwords):
        for name, password in (PASSWORDS | passwords).items():
            monkeypatch.setenv(name, password)
        return Access(Web.model_validate({"users": USERS}), token)

    return make


def holder(access, session):
    try:
        return access.identify(Request("GET", "/", {}, {"authorization": f"Bearer {session}"}, b"", "")).name
    except Refusal:
        return None


def test_a_session_outlives_a_restart_but_not_its_time_its_password_or_the_token(new_access, monkeypatch):
    session = new_access().log_in("vic", PASSWORDS["VIC"], "here")
    name, until, signature = session.split(".")
    assert holder(new_access(), session) == "vic"
    assert holder(new_access(), f"{b'ann'.hex()}.{until}.{signature}") is None
    assert holder(new_access(), f"{name}.{until}0.{signature}") is None
    assert holder(new_access(VIC="another password"), session) is None
    assert holder(new_access("u" * 43), session) is None
    monkeypatch.setattr(time, "time", lambda: int(until) + 1)
    assert holder(new_access(), session) is None


def test_wrong_passwords_make_that_address_alone_wait_a_minute(new_access, monkeypatch):
    access, later = new_access(), time.monotonic() + 120
    for _ in range(MAX_FAILURES):
        with pytest.raises(Refusal, match="wrong"):
            access.log_in("nobody", "", "there")
    with pytest.raises(Refusal, match="Wait a minute"):
        access.log_in("ann", PASSWORDS["ANN"], "there")
    assert access.log_in("ann", PASSWORDS["ANN"], "here")
    monkeypatch.setattr(time, "monotonic", lambda: later)
    assert access.log_in("ann", PASSWORDS["ANN"], "there")


def test_a_short_password_is_refused_at_the_start(new_access):
    with pytest.raises(UserError, match=r"web\.users\.ann"):
        new_access(ANN="")


def test_requests_that_nobody_waits_for_cannot_pile_up(monkeypatch):
    monkeypatch.setattr(http, "_LONGEST_WAIT_SECONDS", 0.1)
    monkeypatch.setattr(http, "time", SimpleNamespace(monotonic=lambda: 1000.0))

    async def respond(request):
        return http.Response(b"")

    async def statuses():
        connections, request = http.Connections(respond), Request("GET", "/", {}, {}, b"", "")
        return [
            each.status for each in await asyncio.gather(*(connections._answer(request) for _ in range(500)))
        ]

    assert asyncio.run(statuses()).count(429) == pytest.approx(
        500 - 0.6 * http.MAX_REQUESTS_PER_SECOND, abs=2
    )
