"""Who the server lets in."""

import asyncio
import socket
from contextlib import suppress
from urllib.parse import urlsplit

import pytest
from asyncua import Client, ua
from asyncua.common.utils import ServiceError
from pydantic import ValidationError

from koopline_edge.commands.certificate import identity_paths
from koopline_edge.config.opcua_server import OpcUaServerSettings
from koopline_edge.connectors.opcua.certificates import write_identity
from koopline_edge.errors import UserError
from koopline_edge.logins import MAX_FAILURES
from koopline_edge.scada.opcua.server import LARGEST_REQUEST
from koopline_edge.scada.opcua.sessions import GuardedServer
from tests.scada.node_client import Refused
from tests.support.broker import Mosquitto
from tests.support.daemon import DaemonProcess
from tests.support.waiting import free_port

PASSWORD = "correct horse"
USERS = {"ada": {"password": {"env": "SECRET"}}}
FILES = {"certificate": "own.der", "key": "own.key", "trust": "trusted"}
LOGIN = {"user": "ada", "password": PASSWORD}
HEARTBEAT = "ns=2;s=heartbeat"


@pytest.fixture(scope="module")
def daemon(tmp_path_factory, seals_model):
    folder = tmp_path_factory.mktemp("guards")
    paths = identity_paths(folder)
    paths["trust"].mkdir()
    write_identity(paths["certificate"], paths["key"], "127.0.0.1", 5)
    server = {"port": 0, "users": USERS, **{key: str(path) for key, path in paths.items()}}
    with Mosquitto(folder) as broker:
        process = DaemonProcess(
            folder, seals_model, broker.port, environment={"SECRET": PASSWORD}, opcua_server=server
        )
        with process:
            yield process


@pytest.fixture(scope="module")
def url(daemon, node):
    """The client is refused until its certificate is moved into the trust list."""
    status = daemon.wait_for_status(lambda status: status["services"]["opcua_server"]["url"])
    address = status["services"]["opcua_server"]["url"]
    with (
        pytest.raises(Refused, match="BadSecurityChecksFailed"),
        node.session(address, policy="Basic256Sha256", **LOGIN),
    ):
        pass
    (copy,) = (daemon.site_file.parent / "trusted" / "rejected").iterdir()
    assert f"move {copy}" in daemon.log
    copy.rename(copy.parent.parent / copy.name)
    return address


@pytest.mark.parametrize("policy", ["Basic256Sha256", "Aes128_Sha256_RsaOaep", "Aes256_Sha256_RsaPss"])
def test_a_trusted_client_with_a_password_reads_over_an_encrypted_session(node, url, policy):
    with node.session(url, policy=policy, **LOGIN) as ask:
        beat, width = ask("read", nodes=[HEARTBEAT, "ns=2;s=estimate/extrusion/quality/Width/value"])
    assert (beat["status"], width["status"]) == ("Good", "BadNoData")


@pytest.mark.parametrize(
    ("security", "reason"),
    [
        ({"user": "ada", "password": "wrong horse"}, "BadUserAccessDenied"),
        ({"user": "admin", "password": PASSWORD}, "BadUserAccessDenied"),
        ({}, "ANONYMOUS"),
        ({"mode": "Sign", **LOGIN}, "Cannot find an Endpoint"),
    ],
)
def test_a_trusted_client_still_needs_the_password_and_encryption(daemon, node, url, security, reason):
    with pytest.raises(Refused, match=reason), node.session(url, policy="Basic256Sha256", **security):
        pass
    assert "horse" not in daemon.log


def test_a_channel_without_security_serves_only_to_list_the_endpoints(url):
    async def attempt():
        client = Client(url)
        await client.connect_sessionless()
        try:
            modes = {endpoint.SecurityMode for endpoint in await client.get_endpoints()}
            assert modes == {ua.MessageSecurityMode.SignAndEncrypt}
            with pytest.raises(ua.uaerrors.BadServiceUnsupported):
                await client.uaclient.register_server(ua.RegisteredServer())
            await client.uaclient.create_session(ua.CreateSessionParameters(RequestedSessionTimeout=5000))
            token = ua.UserNameIdentityToken("username", "ada", PASSWORD.encode())
            with pytest.raises(ua.uaerrors.BadSecurityPolicyRejected):
                await client.uaclient.activate_session(ua.ActivateSessionParameters(UserIdentityToken=token))
        finally:
            client.disconnect_socket()

    asyncio.run(attempt())


def test_a_packet_over_the_limit_ends_its_connection(daemon, url):
    with (
        socket.create_connection(("127.0.0.1", urlsplit(url).port), 10) as connection,
        suppress(ConnectionError),
    ):
        connection.sendall(
            b"HELF" + (100 * LARGEST_REQUEST).to_bytes(4, "little") + bytes(2 * LARGEST_REQUEST)
        )
        assert connection.recv(1) == b""
    assert "over a limit" in daemon.log


def guarded(**settings):
    return GuardedServer(OpcUaServerSettings.model_validate(settings), acknowledge=None)


def test_an_address_must_wait_after_too_many_wrong_passwords(monkeypatch):
    monkeypatch.setenv("SECRET", PASSWORD)
    server = guarded(users=USERS)
    session = server.create_session(("127.0.0.1", 1))
    right, wrong = (
        ua.UserNameIdentityToken("username", "ada", word.encode()) for word in (PASSWORD, "guess")
    )
    server.admit(session, right, None)
    for token in [wrong] * MAX_FAILURES + [right]:
        with pytest.raises(ServiceError):
            server.admit(session, token, None)


def test_without_users_nobody_can_acknowledge():
    session = guarded().create_session(("127.0.0.1", 1))
    request = ua.CallMethodRequest(MethodId=ua.NodeId(ua.ObjectIds.AcknowledgeableConditionType_Acknowledge))
    (result,) = asyncio.run(session.call([request]))
    assert result.StatusCode.name == "BadUserAccessDenied"


def test_a_session_has_a_long_token_and_a_connection_holds_one_that_is_not_activated():
    server = guarded()
    first, second = (server.create_session(("127.0.0.1", 1)) for _ in range(2))
    assert len(second.auth_token.Identifier) == 32
    assert server.lookup_external_session(first.auth_token) is None
    assert server.lookup_external_session(second.auth_token) is second


def test_a_short_password_is_refused(monkeypatch):
    monkeypatch.setenv("SECRET", "short")
    with pytest.raises(UserError, match=r"opcua_server\.users\.ada"):
        guarded(users=USERS)


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({"host": "box.example", "users": USERS}, "unencrypted"),
        ({"host": "box.example", **FILES}, "needs a login"),
        ({"certificate": "own.der"}, "Add `key:`"),
    ],
)
def test_settings_that_would_leave_the_server_open_are_refused(settings, remedy):
    with pytest.raises(ValidationError, match=remedy):
        OpcUaServerSettings.model_validate(settings)


def test_on_loopback_anyone_may_read_and_a_second_daemon_is_told_that_the_port_is_taken(
    tmp_path, seals_model, mosquitto, node
):
    server = {"port": free_port()}
    with DaemonProcess(tmp_path / "first", seals_model, mosquitto.port, opcua_server=server) as first:
        second = DaemonProcess(
            tmp_path / "second",
            seals_model,
            mosquitto.port,
            mqtt={"client_id": "second"},
            opcua_server=server,
        )
        first.wait_for_status(lambda status: status["services"]["opcua_server"]["url"])
        second.launch()
        with node.session(f"opc.tcp://127.0.0.1:{server['port']}") as ask:
            assert ask("read", nodes=[HEARTBEAT])[0]["status"] == "Good"
            assert second.process.wait(60) == 1
            assert first.stop() == 0
    assert "Change `opcua_server.host` or `port`" in second.log
    assert "Traceback" not in first.log + second.log
