from dataclasses import replace

import numpy as np
import pytest
from msgspec.structs import replace as replace_fields

from koopline_edge import plain
from koopline_edge.events import BAD, JobResult, Samples
from koopline_edge.times import SECOND
from koopline_trainer.simulator import Fault, Variable, random_line
from koopline_trainer.simulator.plant import Reaction
from tests.advice.rig import LINE, PLANT, Loop, changed, described, trained


def sent_during(loop, cycles, events_of=lambda passed: [passed.event()]):
    before = len(loop.messages)
    return [topic for topic, _ in loop.run(cycles, events_of).messages[before:] if topic != "outcome"]


def test_a_control_without_effect_gets_no_advice_and_the_status_says_why():
    loop = Loop().run(200)
    assert not loop.moves("Lamp")
    assert "shows no effect" in loop.status["controls"]["Lamp"]


def test_a_line_whose_controls_do_nothing_gets_no_advice():
    plant = random_line(2, 2, controls="inert")
    loop = Loop(plant, trained(plant)).run(100)
    assert not loop.messages
    assert loop.status["silence"] == "The history shows the effect of no control."


def test_a_control_that_barely_moved_or_only_reacted_to_quality_gets_no_advice():
    drifting = Variable(
        "Thickness", lambda v: 10 + (v["Pressure"] - 200) / 2, wander=0.7, memory=200, error=0.05
    )
    plant = changed(PLANT, drifting, operators={"Force": Reaction("Thickness", gain=-0.5)})
    loop = Loop(plant, trained(plant)).run(100)
    assert not loop.messages
    assert "in reaction to quality" in loop.status["controls"]["Force"]
    assert "barely moved" in loop.status["controls"]["Heat"]


def test_without_a_target_or_goal_there_is_nothing_to_advise():
    loop = Loop(line=described(Thickness={"target": None}, Hardness={"target": None})).run(60)
    assert not loop.messages and "No quality index has a target" in loop.status["silence"]


def test_degraded_inputs_give_no_advice():
    def without_stock(passed):
        if passed.stage == 0:
            passed = replace(passed, signals=np.where([0, 0, 1, 0], BAD, passed.signals))
        return [passed.event()]

    loop = Loop(follow=False).run(40)
    assert not sent_during(loop, 80, without_stock)
    assert loop.status["silence"] == "Estimates at press are degraded."
    assert sent_during(loop, 80)


def test_unfamiliar_inputs_give_no_advice():
    loop = Loop(follow=False, faults=[Fault("Stock", "step", 40, size=30)]).run(40)
    assert not sent_during(
        loop, 80, lambda passed: [replace(passed, readings=np.nan * passed.readings).event()]
    )
    assert loop.status["silence"] == "Estimates at press are unfamiliar."


def test_a_backlog_gives_no_advice():
    loop = Loop(follow=False).run(40)
    now = loop.events[-1].arrival + 3600 * SECOND
    assert not sent_during(loop, 80, lambda passed: [replace_fields(passed.event(), arrival=now)])
    assert "late" in loop.status["silence"]


@pytest.fixture(scope="module")
def tagged():
    plant = changed(
        PLANT,
        line=described(
            {**LINE, "enable": "Auto"}, Force={"setpoint": "ForceSP"}, Heat={"setpoint": "HeatSP"}
        ),
    )
    return plant, trained(plant)


def with_tags(**values):
    def events_of(passed):
        tags, time = np.array([passed.line.tags[name] for name in values]), passed.time.repeat(len(values))
        return [Samples(time, time, tags, np.array(list(values.values()), float)), passed.event()]

    return events_of


def test_advice_stops_while_the_enable_signal_is_off(tagged):
    loop = Loop(*tagged, follow=False)
    assert sent_during(loop, 60, with_tags(Auto=1))
    assert not sent_during(loop, 60, with_tags(Auto=0))
    assert loop.status["silence"] == "Auto is off."
    assert sent_during(loop, 60, with_tags(Auto=1))


def test_a_move_starts_from_the_setpoint_tag_where_the_sensor_reads_otherwise(tagged):
    loop = Loop(*tagged, follow=False).run(40, with_tags(Auto=1, ForceSP=100.3))
    assert loop.moves("Force") == [{"from": 100.3, "to": 100.8}]


def test_advice_for_parts_is_seen_to_be_followed_although_the_sensor_reads_low(tagged):
    faults = [Fault("Heat", "step", 0, size=-1.5)]
    loop = Loop(*tagged, faults=faults, line_advice=False).run(120, with_tags(Auto=1, HeatSP=200))
    assert len(loop.outcomes) > 60 and all(outcome["followed"] for outcome in loop.outcomes)


def sent_by_the_job(loop):
    job = loop.jobs[-1]
    loop.feed([JobResult(int(loop.events[-1].arrival[0]), job.owner, job.key, job.work())])
    return loop.suggestions()


@pytest.mark.parametrize("parts_since", [0, 2])
@pytest.mark.parametrize("setpoint", [100.3, 100.35, 99.0])
def test_a_job_sends_nothing_if_the_setpoint_tag_moved_while_it_ran(tagged, setpoint, parts_since):
    loop = Loop(*tagged, follow=False, inline_jobs=False).run(30, with_tags(Auto=1, ForceSP=100.3))
    moved, time = with_tags(ForceSP=setpoint), loop.events[-1].arrival
    loop.feed([Samples(time, time, np.array([loop.engine.line.tags["ForceSP"]]), np.array([setpoint]))])
    loop.run(parts_since, moved)
    if setpoint != 100.3:
        assert not sent_by_the_job(loop)
        assert loop.status["silence"] == "Force was moved while the last job ran."
        assert len(loop.run(25, moved).jobs) == 2
    assert sent_by_the_job(loop)[0]["setpoints"]["Force"]["from"] == setpoint


@pytest.mark.parametrize("control", ["Force", "Heat"])
def test_a_job_sends_nothing_if_a_control_without_a_tag_moved_while_it_ran(control):
    loop = Loop(follow=False, inline_jobs=False, faults=[Fault(control, "step", 30, size=1)]).run(34)
    loop.engine, state = Loop(inline_jobs=False).engine, plain.decode(plain.encode(loop.engine.snapshot()))
    loop.engine.restore(state)
    assert not sent_by_the_job(loop)
    assert loop.status["silence"] == f"{control} was moved while the last job ran."


def test_jobs_still_advise_the_line_while_a_setpoint_tag_holds_each_parts_own_setting(tagged):
    loop = Loop(*tagged, follow=False, inline_jobs=False).run(30, with_tags(Auto=1, HeatSP=200))
    before, loop.follow = len(sent_by_the_job(loop)), True
    loop.run(30, with_tags(HeatSP=200)).run(1, with_tags(HeatSP=loop.moves("Heat", for_part=True)[-1]["to"]))
    assert len(loop.jobs) == 2 and len(sent_by_the_job(loop)) > before
