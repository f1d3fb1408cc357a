import json

import numpy as np
import pytest
from msgspec.structs import replace

from koopline_edge import plain
from koopline_edge.connectors.collector import Collector
from koopline_edge.connectors.stage_messages import StageDecoder
from koopline_edge.engine import Engine
from koopline_edge.estimation.bundle import read_bundle
from koopline_edge.estimation.model import Model
from koopline_trainer.simulator import Fault, Simulation, demo_line, write_history
from tests.support.daemon import command
from tests.support.seals import numbers, stage_messages

FAULTS = [Fault("PolymerViscosity", "step", 100, 9, end=200)]


@pytest.fixture(scope="module")
def model(seals_model):
    return Model(read_bundle(seals_model))


def published(model, messages, cuts, restart=False):
    """(topic, payload) of all that an engine says when the messages come in batches that end at the cuts."""
    engine, collector, decoder = Engine(model), Collector(model.line), StageDecoder(model.line, "")
    said, clock = [], 0
    for number, (topic, payload) in enumerate(messages, 1):
        decoder.add(topic, json.dumps(payload).encode(), False, collector)
        if number in cuts or number == len(messages):
            events = []
            for event in collector.take():
                events.append(replace(event, arrival=np.maximum.accumulate(np.maximum(event.time, clock))))
                clock = events[-1].arrival[-1]
            said += engine.process(events).messages
            if restart:
                state, engine = plain.encode(engine.snapshot()), Engine(model)
                engine.restore(plain.decode(state))
    return [(message.topic, json.loads(message.payload)) for message in said + engine.finish().messages]


def roughly(value):
    """Equal to whatever differs from the value only by the rounding of 32-bit floats."""
    if isinstance(value, dict):
        return {key: roughly(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(roughly, value))
    return pytest.approx(value, rel=1e-3, abs=1e-3) if isinstance(value, float) else value


@pytest.mark.parametrize(("batches", "restart"), [(900, False), (40, False), (40, True)])
def test_where_a_batch_is_cut_and_a_restart_there_change_nothing(model, batches, restart):
    messages = stage_messages(300, faults=FAULTS)
    whole = published(model, messages, set())
    assert {"estimate", "alarm", "setpoint"} <= {topic.split("/")[0] for topic, _ in whole}
    cuts = set(np.random.default_rng(batches).choice(900, batches, replace=False).tolist())
    assert published(model, messages, cuts, restart) == roughly(whole)


def test_an_input_delivered_twice_changes_nothing(model):
    messages = stage_messages(60)
    twice = [message for at in range(0, 180, 20) for message in messages[at : at + 20] * 2]
    assert published(model, twice, set()) == roughly(published(model, messages, set()))


@pytest.mark.parametrize("wild", [1e15, -1e15, 1e-300, 0, None])
def test_no_input_gives_an_absurd_estimate(model, wild):
    messages = stage_messages(40)
    for _, payload in messages[30:]:
        payload["values"] = {name: wild for name in payload["values"] if name in model.line.signals}
    estimates = [
        payload for topic, payload in published(model, messages, set()) if topic.startswith("estimate/")
    ]
    assert len(estimates) == 120
    assert all(abs(number) < 300 for estimate in estimates for number in numbers(estimate))
    assert {estimate["status"] for estimate in estimates[30:]} <= {"degraded", "unfamiliar"}


def test_a_part_that_never_reaches_a_stage_gets_an_estimate_that_says_so(model):
    last = [
        payload
        for topic, payload in published(model, stage_messages(1)[:2], set())
        if topic == "estimate/curing"
    ]
    assert [(estimate["status"], estimate["reason"], estimate["quality"]) for estimate in last] == [
        ("none", "the history ended", {})
    ]


@pytest.mark.workstation
def test_replay_prints_what_the_daemon_would_publish_and_never_lets_a_part_see_its_own_reading(
    tmp_path, seals_model
):
    parts = Simulation(demo_line(), 1).run(30).parts

    def widths():
        result = command("koopline", "replay", seals_model, write_history(parts, tmp_path)[1])
        lines = [json.loads(line) for line in result.stdout.splitlines()]
        extruded = [line["payload"] for line in lines if line["topic"] == "koopline/seals/estimate/extrusion"]
        assert [payload["part"] for payload in extruded] == parts.ids, result.stderr
        return [payload["quality"]["Width"]["value"] for payload in extruded]

    before = widths()
    parts.readings[15, 1] += 0.05
    after = widths()
    assert before[:16] == after[:16]
    assert after[16] > before[16]
