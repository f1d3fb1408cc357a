"""What a line controller sees on a real broker, under a prefix of the site's own."""

import json
import signal
import subprocess
import sys
import time

import pytest
import yaml
from jsonschema import Draft7Validator

from examples.controller import Controller, seconds
from koopline_edge.times import SECOND, format_time
from scripts.message_schemas import CHANNELS, FOLDER, files
from tests.scada.plant import BRIEF_ADVICE, running_plant
from tests.support.client import Client
from tests.support.data import ROOT
from tests.support.waiting import wait_until

PREFIX = "works/hall 2"


@pytest.fixture(scope="module")
def plant(tmp_path_factory, seals_model):
    folder = tmp_path_factory.mktemp("flat")
    with running_plant(folder, seals_model, prefix=PREFIX, flat=True, advice=BRIEF_ADVICE) as running:
        yield running


def sets(client, group):
    """What a PLC holds each time that the group's counter changes."""
    held, found, start = {"counter": "0"}, [], f"flat/{group}/"
    for topic, payload, _ in list(client.received):
        if topic.startswith(start):
            counter = held["counter"]
            held[topic.removeprefix(start)] = payload.decode()
            if held["counter"] != counter:
                found.append(dict(held))
    return found


def latest(client, path):
    return next((payload for topic, payload, _ in client.received[::-1] if topic == f"flat/{path}"), None)


def test_each_change_of_the_counter_completes_one_part(plant):
    made = [estimate for estimate in plant.make(5) if estimate["stage"] == "extrusion"]
    wait_until(lambda: latest(plant.client, "estimate/extrusion/counter") == str(plant.made).encode())
    for held, estimate in zip(sets(plant.client, "estimate/extrusion")[-5:], made, strict=True):
        assert (held["part"], held["status"]) == (estimate["part"], "1")
        assert float(held["quality/Width/value"]) == estimate["quality"]["Width"]["value"]
        assert float(held["forecast/Hardness/high"]) == estimate["forecast"]["Hardness"]["high"]


def test_the_heartbeat_keeps_changing_and_starts_only_once_an_earlier_runs_flags_are_down(plant):
    wait_until(lambda: len(set(plant.client.payloads("flat/heartbeat"))) >= 2)
    topics = [topic for topic, _, _ in list(plant.client.received)]
    assert topics.index("flat/setpoint/curing/line/valid") < topics.index("flat/heartbeat")


def test_a_backlog_shows_as_late_and_leaves_the_part_and_the_counter(plant):
    (*_, current) = plant.make()
    before = wait_until(
        lambda: [held for held in sets(plant.client, "estimate/curing") if held["part"] == current["part"]]
    )
    assert all(estimate["late"] for estimate in plant.make(3, time=time.time() - 600))
    wait_until(lambda: latest(plant.client, "estimate/curing/status") == b"5")
    assert sets(plant.client, "estimate/curing")[-1:] == before
    assert latest(plant.client, "estimate/curing/part").decode() == current["part"]


def test_advice_is_valid_until_it_expires_and_is_never_retained(plant):
    suggestion = plant.make_until("setpoint/")
    group = f"setpoint/{suggestion['stage']}/line"
    (held,) = wait_until(
        lambda: [held for held in sets(plant.client, group) if held["id"] == suggestion["id"]]
    )
    assert (held["valid"], int(held["expires"])) == ("1", int(seconds(suggestion["expires"])))
    for name, move in suggestion["setpoints"].items():
        assert (held[f"controls/{name}/move"], float(held[f"controls/{name}/to"])) == ("1", move["to"])

    with Client(plant.broker.port, "seals", topics=[]) as newcomer:
        retained = []
        newcomer.paho.on_message = lambda client, data, message: retained.append(message.retain)
        newcomer.paho.subscribe(f"{PREFIX}/seals/flat/#")
        assert not any(wait_until(lambda: retained))
    wait_until(lambda: latest(plant.client, f"{group}/valid") == b"0")


def test_live_messages_conform_to_their_schemas(tmp_path, seals_model):
    with running_plant(tmp_path, seals_model) as plant:
        rare, received = {"alarm", "outcome"}, plant.client.received
        wait_until(lambda: plant.make(25) and rare <= {topic for topic, _, _ in list(received)}, 120)
        plant.client.send("reply", {"id": plant.client.payloads("setpoint/")[0]["id"], "applied": False})
        plant.client.wait_for("reply")
    validators = {
        name: Draft7Validator(json.loads((FOLDER / f"{name}.json").read_text())) for name in CHANNELS
    }
    seen = set()
    for topic, payload, _ in list(plant.client.received):
        name = topic.partition("/")[0]
        validators[name].validate(json.loads(payload))
        seen.add(name)
    assert seen == set(CHANNELS)
    assert validators["status"].is_valid({"state": "offline"})
    assert not validators["estimate"].is_valid(plant.client.payloads("estimate/")[0] | {"status": "fine"})


def test_the_schemas_are_current_and_the_asyncapi_file_names_each():
    written = files()
    assert {name: (FOLDER / name).read_text() for name in written} == written, (
        "Run: python -m scripts.message_schemas"
    )
    for name, channel in yaml.safe_load(written["asyncapi.yaml"])["channels"].items():
        Draft7Validator.check_schema(
            json.loads((FOLDER / channel["messages"][name]["payload"]["schema"]["$ref"]).read_text())
        )


def test_nothing_is_queued_for_a_silent_broker_and_a_clean_stop_withdraws_advice(tmp_path, seals_model):
    with running_plant(tmp_path, seals_model, flat=True, advice={"part": False}) as plant:
        valid = f"setpoint/{plant.make_until('setpoint/')['stage']}/line/valid"
        wait_until(lambda: latest(plant.client, valid) == b"1")

        plant.broker.process.send_signal(signal.SIGSTOP)
        try:
            plant.daemon.wait_for_status(lambda status: status["services"]["flat"]["dropped"])
        finally:
            before = plant.client.count(f"flat/{valid}")
            plant.broker.process.send_signal(signal.SIGCONT)
        assert plant.client.wait_for(f"flat/{valid}", before + 1)[-1] == 1

        assert plant.daemon.stop(signal.SIGTERM) == 0
        wait_until(lambda: latest(plant.client, valid) == b"0", 5)


NOW = 1_800_000_000


def advised(now=NOW, to=222.0, control="OvenTemperature", **fields):
    times = {"time": format_time(int(now * SECOND)), "expires": format_time(int((now + 60) * SECOND))}
    return {"id": "s1", **times, "part": None, "setpoints": {control: {"from": 220.0, "to": to}}} | fields


@pytest.mark.parametrize(
    ("state", "retained", "heard", "suggestion", "reason"),
    [
        ("online", False, NOW - 7, advised(), "heartbeat"),
        ("online", True, NOW, advised(), "heartbeat"),
        ("offline", False, NOW, advised(), "heartbeat"),
        ("online", False, NOW, advised(NOW - 60), "expired"),
        ("online", False, NOW, advised(part="A1"), "single parts"),
        ("online", False, NOW, advised(to=225.0), "step"),
        ("online", False, NOW, advised(to=float("nan")), "limits"),
        ("online", False, NOW, advised(to=8.5, control="MicrowavePower"), "limits"),
        ("online", False, NOW, advised(control="Brake"), "not this controller's"),
    ],
)
def test_the_example_controller_declines_what_is_unsafe(state, retained, heard, suggestion, reason):
    controller = Controller({"OvenTemperature": 220.0, "MicrowavePower": 8.0})
    controller.hear_status({"state": state}, retained, heard)
    assert reason in controller.consider(suggestion, NOW)
    assert controller.setpoints == {"OvenTemperature": 220.0, "MicrowavePower": 8.0}


def test_the_example_controller_takes_a_step_of_exactly_its_largest():
    controller = Controller({"MicrowavePower": 3.9})
    controller.hear_status({"state": "online"}, False, NOW)
    assert 4.9 - 3.9 > 1 and controller.consider(advised(to=4.9, control="MicrowavePower"), NOW) is None


def test_the_example_controller_follows_a_suggestion_once_and_replies(mosquitto):
    line = [sys.executable, ROOT / "examples" / "controller.py", str(mosquitto.port)]
    with (
        Client(mosquitto.port, "seals", topics=["reply"]) as koopline,
        subprocess.Popen(line, stdout=subprocess.PIPE, text=True) as controller,
    ):
        suggestion = advised(time.time())

        def offer():
            koopline.send("status", {"state": "online"})
            koopline.send("setpoint/curing", suggestion)
            return koopline.payloads("reply")[-3:] == [{"id": "s1", "applied": True}] * 3

        try:
            wait_until(offer)
        finally:
            controller.kill()
        assert controller.stdout.read().count("Set {'OvenTemperature': 222.0") == 1
