import json
import re

import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from koopline_edge.config.line import Quality
from koopline_edge.estimation.bundle import Bundle, read_bundle, write_bundle
from koopline_edge.web.api import _ALARM_ACTIONS
from koopline_edge.web.metrics import exposition
from koopline_edge.web.recent import PARTS_KEPT
from koopline_trainer.simulator import Simulation, demo_line
from tests.support.daemon import command
from tests.support.data import ROOT
from tests.support.page import PageClient
from tests.support.seals import STAGES, send_all, stage_messages
from tests.support.waiting import wait_until
from tests.web.rig import COLD_CORE, MARKUP, PARTS, audit, run_into_trouble, serving


def test_a_series_is_what_was_published_with_each_parts_own_reading(site):
    series = site.web.get("/api/series", index=["Width", "Porosity"]).json["Porosity"]
    published = site.plant.payloads("estimate/curing")[-PARTS_KEPT:]
    sent = [payload for topic, payload in site.sent if topic == "in/curing"][-PARTS_KEPT:]
    assert series["part"] == [estimate["part"] for estimate in published]
    assert series["status"] == [estimate["status"] for estimate in published]
    for key in ("value", "low", "high"):
        assert series[key] == pytest.approx(
            [each["quality"]["Porosity"][key] for each in published], abs=1e-5
        )
    assert series["reading"] == [payload["values"].get("Porosity") for payload in sent]
    assert (set(series["upper"]), set(series["lower"])) == ({3.0}, {None})


def test_a_parts_story_has_its_signals_its_estimates_and_a_trace_that_adds_up(site):
    story = site.web.get("/api/part", id=MARKUP).json
    curing, sent = story["stages"][-1], site.sent[-1][1]["values"]
    assert [stage["stage"] for stage in story["stages"]] == list(STAGES)
    assert curing["signals"] == {name: sent[name] for name in curing["signals"]}
    published = site.plant.payloads("estimate/curing")[-1]["quality"]["Hardness"]["value"]
    assert curing["quality"]["Hardness"]["value"] == pytest.approx(published, abs=1e-4)
    trace = next(trace for trace in story["traces"] if trace["index"] == "Hardness")
    assert trace["usual"] + trace["deviation"] == pytest.approx(sent.get("Hardness", published), abs=1e-3)
    assert trace["finding"]["suspects"][0]["signal"] == COLD_CORE.name


def test_a_what_if_agrees_with_the_simulated_line(web):
    def true_width(speed):
        simulation = Simulation(demo_line(), 3)
        simulation.set({"ScrewSpeed": speed})
        return simulation.run(300).truth[:, 1].mean()

    answer = web.get("/api/what-if", control="ScrewSpeed", value=31.5).json
    viscosity, width = answer["quality"]["CompoundViscosity"], answer["quality"]["Width"]
    assert answer["covered"] and answer["from"] == pytest.approx(30, abs=0.1)
    assert width["then"] - width["now"] == pytest.approx(true_width(31.5) - true_width(30), rel=0.2)
    assert viscosity["then"] == pytest.approx(viscosity["now"], abs=0.01)
    assert not web.get("/api/what-if", control="ScrewSpeed", value=45).json["covered"]


@pytest.mark.parametrize(
    ("path", "query", "told"),
    [
        ("/api/part", {"id": "nobody"}, "no record of a part 'nobody'"),
        ("/api/part", {"id": " "}, "Give the part's id"),
        ("/api/part", {}, "Add ?id="),
        ("/api/series", {"index": "Colour"}, "no quality index 'Colour'"),
        ("/api/series", {"index": ["Width"] * 13}, "1 to 12"),
        ("/api/what-if", {"control": "Humidity"}, "not a control"),
        ("/api/what-if", {"control": "ScrewSpeed", "value": "nan"}, "finite"),
        ("/api/what-if", {"control": "ScrewSpeed", "value": "1e99"}, "finite"),
        ("/api/what-if", {"control": "ScrewSpeed", "value": "fast"}, "as a number"),
    ],
)
def test_a_bad_question_is_told_what_is_wrong(web, path, query, told):
    answer = web.get(path, **query)
    assert answer.status == 400 and told in answer.json["error"]


def test_a_press_is_counted_and_recorded(site):
    before = site.web.get("/api/panel").json["horn"]["presses"]
    assert site.web.post("/api/panel", {"name": "horn"}).json["horn"]["presses"] == before + 1
    entry = audit(site.daemon)[-1]
    assert (entry["action"], entry["user"]) == ("press", "token (page, 127.0.0.1)")
    for wrong in ({"name": "horn", "on": True}, {"name": "night"}, {"name": "bell"}, {"name": 1}, []):
        assert site.web.post("/api/panel", wrong).status == 400


def metric_values(text):
    return {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in text_string_to_metric_families(text.decode())
        for sample in family.samples
    }


def test_prometheus_reads_the_metrics_whatever_the_line_is_called(site):
    values = metric_values(site.web.get("/metrics").body)
    assert values["koopline_parts_total", "seals"] == PARTS
    assert values["koopline_input_messages_total", "seals"] == 3 * PARTS
    assert values["koopline_alarms_active", "quality", "seals"] >= 1
    assert sum(count for key, count in values.items() if key[0] == "koopline_estimates_total") == 3 * PARTS
    name = 'a "b" \\n c\nd'
    assert (
        metric_values(exposition(site.daemon.ask("status") | {"line": name}, {}))["koopline_ready", name] == 1
    )


def test_the_manual_names_every_metric_and_its_addresses_answer(web):
    manual = (ROOT / "docs/api.md").read_text()
    metrics = re.findall(r"# TYPE koopline_(\w+)", web.get("/metrics").body.decode())
    assert [name for name in metrics if f"`{name}`" not in manual] == []
    addresses = re.findall(r"`GET (/\S*)`", manual)
    assert len(addresses) > 10 and all(f"`POST {path}`" in manual for path in _ALARM_ACTIONS)
    for address in addresses:
        assert web.request("GET", address).status == 200, address


def test_the_page_command_prints_a_link_that_is_logged_in(site):
    assert command("koopline-edge", "page", site.daemon.site_file).stdout.strip() == site.web.link
    assert (site.daemon.state / "web.token").stat().st_mode & 0o077 == 0
    assert site.web.token not in site.daemon.log + json.dumps(site.daemon.ask("status"))


def test_a_new_line_shows_its_tags_and_why_a_part_waits_and_is_ready_while_its_broker_is(
    tmp_path, seals_model
):
    with serving(tmp_path, seals_model, log="json") as site:
        web = site.web
        assert web.get("/api/series", index="Width").json["Width"]["value"] == []
        assert "nothing to start from" in web.get("/api/what-if", control="ScrewSpeed").json["error"]
        assert web.get("/readyz").json == {"ready": True, "problems": []}

        first_stage, _, _ = stage_messages(1)
        partial = {"part": "B", "values": {"RotorSpeed": 44.5, "Humidity": None, "MixerPower": 180, "X\n": 1}}
        send_all(site.plant, [first_stage, ("in/mixing", partial)])
        view = wait_until(lambda: len((view := web.get("/api/tags").json)["waiting"]) == 2 and view, 30, str)
        tags = {row["tag"]: (row["value"], row["quality"], row["age"] is None) for row in view["tags"]}
        assert tags["RotorSpeed"] == (44.5, "good", False)
        assert tags["Humidity"] == (None, "bad", False)
        assert tags["ScrewSpeed"] == (None, "never seen", True)
        assert {row["part"]: row["reason"] for row in view["waiting"]} == {
            "B": "No value yet for PolymerViscosity, DumpTemperature.",
            "P000000": "None of its signals has come from extrusion yet.",
        }
        assert [stage["status"] for stage in web.get("/api/part", id="P000000").json["stages"]] == [
            "ok",
            None,
            None,
        ]

        site.broker.stop()
        wait_until(lambda: web.get("/readyz").status == 503, 30, str)
        assert web.get("/readyz").json["problems"] == ["The broker is not connected."]
        assert web.get("/healthz").status == 200
        entries = [json.loads(line) for line in site.daemon.log.splitlines()]
        assert any(entry["level"] == "warning" and "malformed" in entry["event"] for entry in entries)


def test_alarms_and_charts_outlive_a_restart_and_a_what_if_waits_for_a_new_models_part(tmp_path, seals_model):
    with serving(tmp_path, seals_model) as site:
        web = run_into_trouble(site).web
        alarm = next(
            each["alarm"] for each in web.get("/api/live").json["alarms"] if each["kind"] == "process"
        )

        def standing():
            return next(each for each in web.get("/api/live").json["alarms"] if each["alarm"] == alarm)

        assert web.post("/api/acknowledge", {"alarm": alarm}).status == 200 and standing()["acknowledged"]
        assert "at most" in web.post("/api/shelve", {"alarm": alarm, "seconds": 1e9}).json["error"]
        assert web.post("/api/shelve", {"alarm": alarm, "seconds": 600}).status == 200
        assert [(entry["action"], entry["refused"] is None) for entry in audit(site.daemon)] == [
            ("acknowledge", True),
            ("shelve", False),
            ("shelve", True),
        ]
        before, token = (web.get("/api/series", index="Hardness").json["Hardness"], standing()), web.token

        assert site.daemon.stop() == 0
        web = PageClient.of(site.daemon.start())
        series = web.get("/api/series", index="Hardness").json["Hardness"]
        assert standing() == before[1] and web.token == token
        for key, column in before[0].items():
            assert series[key] == pytest.approx(column, abs=2e-5), key
        assert np.isfinite(web.get("/api/what-if", control="ScrewSpeed").json["quality"]["Width"]["now"])

        bundle = read_bundle(seals_model)
        bundle.line.stages[1].quality["Width"] = Quality(upper=14)
        write_bundle(Bundle(bundle.line, bundle.graphs, bundle.sections), tmp_path / "new.koop")
        assert (
            command("koopline-edge", "install", site.daemon.site_file, tmp_path / "new.koop").returncode == 0
        )
        assert web.get("/api/line").json["quality"]["Width"]["upper"] == 14
        assert "nothing to start from" in web.get("/api/what-if", control="ScrewSpeed").json["error"]
        send_all(site.plant, stage_messages(PARTS + 1)[-3:])
        wait_until(lambda: web.get("/api/what-if", control="ScrewSpeed").status == 200, 30, str)
        assert "Traceback" not in site.daemon.log
