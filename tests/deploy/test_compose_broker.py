import shutil
import subprocess

import yaml

from tests.support.broker import Mosquitto
from tests.support.client import Client
from tests.support.daemon import DaemonProcess
from tests.support.data import ROOT
from tests.support.seals import LINE, send_all, stage_messages
from tests.support.waiting import free_port


def test_the_compose_files_broker_serves_a_line_and_gives_each_user_only_its_topics(tmp_path, seals_model):
    docker, port = (
        shutil.copytree(
            ROOT / "deploy/docker", tmp_path / "docker", ignore=shutil.ignore_patterns("secrets")
        ),
        free_port(),
    )
    subprocess.run([docker / "make-secrets"], check=True, capture_output=True)
    secrets = docker / "secrets"
    # The same files, with the paths that the containers would mount, and on loopback.
    settings = (docker / "mosquitto/mosquitto.conf").read_text()
    for old, new in {
        "/mosquitto/secrets": secrets / "broker",
        "/mosquitto/config": docker / "mosquitto",
        "persistence_location /mosquitto/data/": "",
        "listener 8883": f"listener {port} 127.0.0.1",
    }.items():
        settings = settings.replace(old, str(new))
    site = (docker / "site/site.yaml").read_text().replace("/run/secrets", str(secrets / "koopline"))

    def client(user, **options):
        def log_in(paho):
            paho.tls_set(secrets / "koopline/ca.pem")
            paho.username_pw_set(user, (secrets / f"{user}.password").read_text().strip())

        return Client(port, LINE, prepare=log_in, **options)

    with (
        Mosquitto(tmp_path, settings, anonymous=False),
        DaemonProcess(
            tmp_path / "site", seals_model, port, mqtt=yaml.safe_load(site)["mqtt"] | {"host": "127.0.0.1"}
        ),
        client("machines") as machines,
        client("controller") as controller,
    ):
        send_all(machines, [("setpoint/mixing", {"forged": True})])
        send_all(controller, stage_messages(5, seed=9))
        send_all(machines, stage_messages(1))
        assert len(controller.wait_for("estimate/", 3)) == 3
        assert (controller.count("setpoint/"), machines.received) == (0, [])
