"""The server on loopback, as node-opcua sees it."""

import json
import time

import pytest

from koopline_edge.config.line import Line
from koopline_edge.estimation.bundle import Bundle, read_bundle, write_bundle
from tests.scada.plant import BRIEF_ADVICE, running_plant
from tests.support.daemon import command
from tests.support.waiting import wait_until

PASSWORD = "correct horse"
USERS = {"ada": {"password": {"env": "SECRET"}}, "guest": {"password": {"env": "SECRET"}, "role": "viewer"}}
SIGNATURE = "ada (OPC UA, 127.0.0.1)"
WIDTH = "estimate/extrusion/quality/Width/value"
REFRESH_START, REFRESH_END, ALARM = "ns=0;i=2787", "ns=0;i=2788", "ns=0;i=2915"


def node_ids(*paths):
    return [f"ns=2;s={path}" for path in paths]


@pytest.fixture(scope="module")
def plant(tmp_path_factory, seals_model):
    site = {"opcua_server": {"port": 0, "users": USERS}, "advice": BRIEF_ADVICE}
    folder = tmp_path_factory.mktemp("opcua")
    with running_plant(folder, seals_model, environment={"SECRET": PASSWORD}, **site) as running:
        yield running


@pytest.fixture(scope="module")
def url(plant):
    status = plant.daemon.wait_for_status(lambda status: status["services"]["opcua_server"]["url"])
    return status["services"]["opcua_server"]["url"]


@pytest.fixture
def ask(node, url):
    with node.session(url, user="ada", password=PASSWORD) as asking:
        yield asking


def read(ask, *paths):
    return ask("read", nodes=node_ids(*paths))


def wait_for_value(ask, path, value):
    wait_until(lambda: read(ask, path)[0]["value"] == value, what=lambda: read(ask, path))


def test_a_node_has_its_path_as_id_with_a_unit_and_a_range(ask):
    assert ask("read", nodes=["i=2255"])[0]["value"][2] == "urn:koopline:line:seals"
    path = "/2:seals/2:estimate/2:extrusion/2:quality/2:Width/2:value"
    assert [ask("find", path=path)] == node_ids(WIDTH)
    limits, unit = ask(
        "read", nodes=[ask("find", path=f"{path}.{key}") for key in ("EURange", "EngineeringUnits")]
    )
    assert limits["value"] == {"low": 12.4, "high": 13.6}
    assert unit["value"]["displayName"]["text"] == "mm"


def test_a_subscriber_gets_every_part_with_its_source_time(plant, ask):
    watched = node_ids(WIDTH, "estimate/extrusion/counter")
    assert ask("subscribe", nodes=watched) == 50
    before = read(ask, "estimate/extrusion/counter")[0]["value"]
    made = [estimate for estimate in plant.make(5) if estimate["stage"] == "extrusion"]

    def changes(node):
        return [change for change in ask("changes") if change["node"] == node]

    wait_until(lambda: [change["value"] for change in changes(watched[1])] == list(range(before, before + 6)))
    assert [(change["value"], change["status"], change["time"]) for change in changes(watched[0])[-5:]] == [
        (estimate["quality"]["Width"]["value"], "Good", estimate["time"]) for estimate in made
    ]


def test_a_degraded_estimate_is_uncertain_and_a_backlog_is_never_shown(plant, ask):
    signals = {
        "RotorSpeed": 45,
        "PolymerViscosity": None,
        "Humidity": None,
        "MixerPower": None,
        "DumpTemperature": None,
    }
    plant.client.send("in/mixing", {"part": "bare", "values": signals})
    viscosity = "estimate/mixing/quality/CompoundViscosity/value"
    wait_for_value(ask, "estimate/mixing/part", "bare")
    figure, status = read(ask, viscosity, "estimate/mixing/status")
    assert (figure["status"], status["value"]) == ("UncertainSubNormal", 2)

    plant.make(2, time=time.time() - 600)
    wait_for_value(ask, "estimate/mixing/status", 5)
    assert read(ask, viscosity) == [figure | {"status": "UncertainLastUsableValue"}]


def test_results_cannot_be_written(ask):
    assert ask("write", node=node_ids(WIDTH)[0], value=1.0) == "BadNotWritable"


def test_a_suggestion_is_good_until_it_expires_and_then_bad(plant, ask, seals_model):
    watched = [
        f"setpoint/{stage.name}/line/controls/{name}/to"
        for stage in read_bundle(seals_model).line.stages
        for name, signal in stage.signals.items()
        if signal.role == "control"
    ]
    ask("subscribe", nodes=node_ids(*watched))
    suggestion = plant.make_until("setpoint/")
    group, (name, move) = f"setpoint/{suggestion['stage']}/line", next(iter(suggestion["setpoints"].items()))
    (to,) = node_ids(f"{group}/controls/{name}/to")
    shown = {"node": to, "value": move["to"], "status": "Good", "time": suggestion["time"]}
    wait_until(lambda: shown in ask("changes"))
    wait_for_value(ask, f"{group}/valid", False)
    assert ask("read", nodes=[to])[0]["status"] == "BadNoData"


def test_an_alarm_is_an_event_that_can_be_refreshed_and_that_only_an_operator_acknowledges(
    plant, node, url, ask
):
    wait_until(lambda: plant.make(5) and plant.client.payloads("alarms")[-1]["alarms"])
    alarm = plant.client.payloads("alarms")[-1]["alarms"][0]
    wait_for_value(ask, f"alarms/stage/{alarm['origin']}", True)
    ask("subscribe", nodes=node_ids("heartbeat"), ofType="ConditionType")
    assert ask("refresh") == "Good"
    events = wait_until(lambda: (got := ask("events")) and got[-1]["EventType"] == REFRESH_END and got)
    assert events[0]["EventType"] == REFRESH_START
    (condition,) = node_ids(f"alarm/{alarm['alarm']}")
    (event,) = (event for event in events if event["ConditionId"] == condition)
    assert (event["EventType"], event["Message"], event["SourceName"]) == (
        ALARM,
        alarm["text"],
        alarm["origin"],
    )
    assert (event["ActiveState.Id"], event["AckedState.Id"], event["Retain"]) == (True, False, True)

    request = {"condition": condition, "event": event["EventId"], "comment": "Dryer checked"}
    with node.session(url, user="guest", password=PASSWORD) as ask_as_guest:
        assert ask_as_guest("acknowledge", **request) == "BadUserAccessDenied"
    assert ask("acknowledge", **request | {"event": "older"}) == "BadEventIdUnknown"
    assert ask("acknowledge", **request) == "Good"
    told = wait_until(lambda: (last := ask("events")[-1])["AckedState.Id"] and last)
    assert (told["ConditionId"], told["ClientUserId"]) == (condition, SIGNATURE)
    assert ask("acknowledge", **request) == "BadConditionBranchAlreadyAcked"
    (entry,) = map(json.loads, command("koopline-edge", "audit", plant.daemon.site_file).stdout.splitlines())
    assert (entry["user"], entry["arguments"]) == (
        SIGNATURE,
        {"alarm": alarm["alarm"], "comment": "Dryer checked"},
    )


def test_a_new_model_changes_the_nodes_and_keeps_the_subscriptions(plant, ask, seals_model, tmp_path):
    bundle = read_bundle(seals_model)
    content = bundle.line.model_dump(exclude_defaults=True)
    content["stages"][1]["quality"]["Width"] |= {"upper": 14.0}
    content["stages"][0]["quality"]["CompoundViscosity"].pop("unit")
    write_bundle(Bundle(Line.model_validate(content), bundle.graphs, bundle.sections), tmp_path / "new.koop")
    ask("subscribe", nodes=node_ids(WIDTH))
    installed = command("koopline-edge", "install", plant.daemon.site_file, tmp_path / "new.koop")
    assert installed.returncode == 0, installed.stderr
    wait_for_value(ask, f"{WIDTH}/EURange", {"low": 12.4, "high": 14.0})
    unit = "estimate/mixing/quality/CompoundViscosity/value/EngineeringUnits"
    assert read(ask, unit)[0]["status"] == "BadOutOfService"
    width = plant.make()[1]["quality"]["Width"]["value"]
    wait_until(lambda: ask("changes")[-1]["value"] == width)
