import csv
import json
import threading
import time
from dataclasses import replace
from itertools import groupby

import numpy as np
import pytest

from koopline_edge.config.line import Line
from koopline_edge.engine import Engine
from koopline_edge.estimation.bundle import read_bundle, write_bundle
from koopline_edge.estimation.model import Model
from koopline_trainer.history import read_history
from koopline_trainer.parts import collect_parts
from koopline_trainer.simulator import Simulation, demo_line
from tests.support.daemon import command
from tests.support.seals import by_part_and_stage, numbers, send_all, stage_messages, train_model


@pytest.fixture(scope="module")
def other_model(tmp_path_factory):
    return train_model(tmp_path_factory.mktemp("other") / "other.koop", seed=5)


def edge(daemon, name, *arguments):
    return command("koopline-edge", name, daemon.site_file, *arguments)


def test_a_swap_and_a_rollback_under_load_lose_no_part(
    mosquitto, plant, new_daemon, seals_model, other_model
):
    first, second = read_bundle(seals_model).id, read_bundle(other_model).id
    daemon = new_daemon(mosquitto.port).start()
    messages, sent, done = stage_messages(30_000), [], threading.Event()

    def produce():
        for topic, payload in messages:
            plant.send(topic, payload)
            sent.append(topic)
            time.sleep(0.004)
            if done.is_set():
                return

    def wait_for_more():
        plant.wait_for("estimate/", len(sent) + 20)

    machines = threading.Thread(target=produce)
    machines.start()
    try:
        wait_for_more()
        assert edge(daemon, "install", other_model).stdout == f"Model {second} is in use.\n"
        wait_for_more()
        assert edge(daemon, "rollback").stdout == f"Model {first} is in use.\n"
        wait_for_more()
    finally:
        done.set()
        machines.join()
    estimates = plant.wait_for("estimate/", len(sent))
    assert len(by_part_and_stage(estimates)) == len({estimate["id"] for estimate in estimates}) == len(sent)
    assert [model for model, _ in groupby(estimate["model"] for estimate in estimates)] == [
        first,
        second,
        first,
    ]
    assert "degraded" not in {estimate["status"] for estimate in estimates}
    actions = [json.loads(entry)["action"] for entry in edge(daemon, "audit").stdout.splitlines()]
    assert actions == ["install", "rollback"]


@pytest.mark.parametrize("stopped", [False, True])
def test_a_new_model_estimates_parts_in_flight_as_if_it_had_always_run(
    mosquitto, plant, new_daemon, other_model, stopped
):
    messages = sorted(stage_messages(60), key=lambda message: message[0] == "in/curing")
    daemon = new_daemon(mosquitto.port).start()
    send_all(plant, messages[:120])
    plant.wait_for("estimate/", 120)
    if stopped:
        daemon.kill()
    assert edge(daemon, "install", other_model).returncode == 0
    if stopped:
        assert "is not the installed model" in daemon.start().log
    send_all(plant, messages[120:])
    published = by_part_and_stage(plant.wait_for("estimate/curing", 60))

    engine, simulation = Engine(Model(read_bundle(other_model))), Simulation(demo_line(), 1)
    passed = [simulation.step(stage, 60) for stage in range(3)]
    rows = [(stage, row) for row in range(60) for stage in (0, 1)] + [(2, row) for row in range(60)]
    output = engine.process([one_row(passed[stage].event(), row) for stage, row in rows])
    expected = [json.loads(sent.payload) for sent in output.messages if sent.topic == "estimate/curing"]
    assert len(expected) == 60
    for estimate in expected:
        assert numbers(published[estimate["part"], "curing"]) == pytest.approx(numbers(estimate), rel=1e-4)


def one_row(event, row):
    own = slice(row, row + 1)
    blocks = {stage: block[own] for stage, block in event.values.items()}
    return type(event)(np.array([0]), event.time[own], event.stage[own], event.part[own], blocks)


def test_a_bad_model_or_one_with_other_tracking_changes_nothing(tmp_path, mosquitto, new_daemon, other_model):
    daemon = new_daemon(mosquitto.port).start()
    before = daemon.ask("status")["model"]
    bundle = read_bundle(other_model)
    content = bundle.line.model_dump()
    content["stages"][0]["signals"]["Humidity"]["aggregate"] = "max"
    write_bundle(
        replace(bundle, line=Line.model_validate(content), stored_manifest=None), tmp_path / "max.koop"
    )
    (tmp_path / "cut.koop").write_bytes(other_model.read_bytes()[:-100])
    hollow = replace(bundle, sections={**bundle.sections, "alarms": {}}, stored_manifest=None)
    write_bundle(hollow, tmp_path / "hollow.koop")
    for arguments, expected in (
        (["install", tmp_path / "hollow.koop"], "cannot run"),
        (["install", tmp_path / "max.koop"], "differs from the running one in the settings of Humidity"),
        (["install", tmp_path / "cut.koop"], "damaged"),
        (["rollback"], "no earlier model"),
        (["promote"], "No model runs in shadow"),
    ):
        result = edge(daemon, *arguments)
        assert (result.returncode, expected in result.stderr) == (1, True), result.stderr
    assert daemon.ask("status")["model"] == before
    assert [path.stem for path in (daemon.state / "models").glob("*.koop")] == [before]


def test_a_model_in_shadow_is_scored_on_the_same_readings_and_then_promoted(
    mosquitto, plant, new_daemon, other_model
):
    daemon, candidate = new_daemon(mosquitto.port).start(), read_bundle(other_model).id
    messages = stage_messages(90)
    send_all(plant, messages[:90])
    plant.wait_for("estimate/", 90)
    assert "in shadow" in edge(daemon, "install", other_model, "--shadow").stdout
    send_all(plant, messages[90:])
    assert candidate not in {estimate["model"] for estimate in plant.wait_for("estimate/", 270)}
    status = daemon.wait_for_status(
        lambda status: status["shadow"]["quality"].get("Hardness", {}).get("readings") == 20
    )
    score = status["shadow"]["quality"]["Hardness"]
    assert 0 < score["error"] < 2 and 0 < score["running_model_error"] < 2
    assert score["error"] != score["running_model_error"]
    edge(daemon, "promote")
    daemon.kill()
    status = daemon.start().ask("status")
    assert (status["model"], status["shadow"]) == (candidate, None)


def test_an_export_is_the_history_that_the_line_made(tmp_path, mosquitto, plant, new_daemon):
    daemon = new_daemon(mosquitto.port).start()
    messages = stage_messages(40)
    for _, payload in messages[:3]:
        payload["part"] = "=1+1"
    send_all(plant, messages)
    plant.wait_for("estimate/", 120)
    assert edge(daemon, "export", "-o", tmp_path / "parts.csv").stdout.startswith("Wrote 40 parts")
    with (tmp_path / "parts.csv").open(encoding="utf-8-sig") as file:
        assert next(csv.DictReader(file))["koopline_part"] == "'=1+1"
    line, made = demo_line().line, Simulation(demo_line(), 1).run(40).parts
    read = collect_parts(line, read_history(line, [tmp_path / "parts.csv"], need_quality=True).events())
    assert read.ids == ["=1+1", *made.ids[1:]]
    np.testing.assert_array_equal(read.signals, made.signals)
    np.testing.assert_array_equal(read.readings, made.readings)
