import json
import subprocess
import sys

import pytest

from koopline_edge.daemon.logs import escape
from koopline_edge.store.records import find_part
from tests.support.broker import Mosquitto
from tests.support.client import Client
from tests.support.seals import LINE, send_all, stage_messages
from tests.support.system_calls import intercepted
from tests.support.waiting import free_port

PASSWORD = "correct-horse-battery"


@pytest.fixture(scope="module")
def keys(tmp_path_factory):
    folder = tmp_path_factory.mktemp("keys")

    def issue(name, *options):
        request = (
            f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={name}"
        )
        files = ["-keyout", f"{name}.key", "-out", f"{name}.pem"]
        subprocess.run([*request.split(), *files, *options], cwd=folder, check=True, capture_output=True)

    for authority in ("ca", "stranger"):
        issue(authority, "-addext", "keyUsage=keyCertSign")
    leaf = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    issue("broker", *leaf, "-addext", "subjectAltName=IP:127.0.0.1")
    issue("box", *leaf)
    (folder / "passwords").write_text(f"box:{PASSWORD}\n")
    subprocess.run(["mosquitto_passwd", "-U", folder / "passwords"], check=True, capture_output=True)
    return folder


@pytest.fixture
def secured(tmp_path, keys):
    """A broker with a second listener, which wants TLS, a client certificate and a password."""
    port = free_port()
    settings = [
        f"password_file {keys}/passwords",
        f"listener {port} 127.0.0.1",
        f"cafile {keys}/ca.pem",
        f"certfile {keys}/broker.pem",
        f"keyfile {keys}/broker.key",
        "require_certificate true",
    ]
    with Mosquitto(tmp_path, *settings) as broker:
        broker.secure_port = port
        yield broker


def login(keys, authority="ca", **more):
    tls = {"ca": f"{keys}/{authority}.pem", "certificate": f"{keys}/box.pem", "key": f"{keys}/box.key"}
    return {"tls": tls, "username": "box", "password": {"env": "BROKER_PASSWORD"}, **more}


def test_the_line_is_served_over_tls_and_the_password_shows_nowhere(secured, keys, new_daemon):
    daemon = new_daemon(
        secured.secure_port, mqtt=login(keys), environment={"BROKER_PASSWORD": PASSWORD}
    ).start()
    with Client(secured.port, LINE) as plant:
        send_all(plant, stage_messages(2))
        assert len(plant.wait_for("estimate/", 6)) == 6
        shown = json.dumps([daemon.ask("status"), plant.wait_for("status")]) + daemon.log
    stored = b"".join(path.read_bytes() for path in daemon.state.rglob("*") if path.is_file())
    assert PASSWORD not in shown
    assert PASSWORD.encode() not in stored


@pytest.mark.parametrize(
    ("change", "password", "problem"),
    [
        ({"authority": "stranger"}, PASSWORD, "certificate is not trusted"),
        ({"host": "localhost"}, PASSWORD, "mismatch"),
        ({}, "wrong-staple", "Check the user and the password"),
    ],
)
def test_a_wrong_broker_or_login_is_refused_and_explained(
    secured, keys, new_daemon, change, password, problem
):
    daemon = new_daemon(
        secured.secure_port, mqtt=login(keys, **change), environment={"BROKER_PASSWORD": password}
    )
    daemon.start(connected=False)
    status = daemon.wait_for_status(lambda status: problem in status["broker"]["problem"])
    assert status["broker"]["connections"] == 0
    assert password not in daemon.log


def test_the_daemon_connects_to_nothing_but_its_broker(tmp_path, mosquitto, plant, new_daemon):
    listing = tmp_path / "connections"
    environment = {**intercepted(tmp_path, LIST_CONNECTIONS_IN=listing), "mqtt_proxy": "http://127.0.0.1:9"}
    daemon = new_daemon(mosquitto.port, environment=environment).start()
    send_all(plant, stage_messages(100))
    plant.wait_for("estimate/", 300)
    daemon.stop()
    assert set(listing.read_text().splitlines()) == {f"127.0.0.1 {mosquitto.port}"}


def test_the_edge_package_turns_telemetry_off_and_loads_nothing_of_the_trainer():
    program = (
        "import os, sys; del os.environ['ORT_DISABLE_TELEMETRY']; import koopline_edge;"
        "print(os.environ['ORT_DISABLE_TELEMETRY'], 'onnxruntime' in sys.modules);"
        "import koopline_edge.daemon.service;"
        "print({'torch', 'koopline_trainer', 'scipy', 'polars', 'asyncua', 'aiohttp'} & set(sys.modules))"
    )
    printed = subprocess.run(
        [sys.executable, "-c", program], capture_output=True, text=True, check=True
    ).stdout
    assert printed.split() == ["1", "False", "set()"]


def test_a_part_id_is_only_ever_text(mosquitto, plant, new_daemon):
    daemon = new_daemon(mosquitto.port).start()
    part = "a/#+'); DROP TABLE records;--\n\x1b[2J\0<b>"
    send_all(plant, [(topic, {**payload, "part": part}) for topic, payload in stage_messages(1)])
    assert {estimate["part"] for estimate in plant.wait_for("estimate/", 3)} == {part}
    assert len(find_part(daemon.state, part)["exits"]) == 3
    assert escape(part).isprintable()
