from dataclasses import replace

import numpy as np
import pytest

from koopline_edge import plain
from koopline_edge.engine import Engine
from koopline_edge.events import Command, JobResult
from koopline_edge.times import SECOND, format_time
from koopline_trainer.simulator import Variable
from tests.advice.rig import LINE, PLANT, Loop, advice_in, described, trained, usual_model


def assert_alike(found, wanted):
    """The same but for rounding, which may tip a setpoint by one step of its resolution."""
    if isinstance(wanted, dict):
        assert list(found) == list(wanted)
        found, wanted = list(found.values()), list(wanted.values())
    if isinstance(wanted, list | tuple):
        assert len(found) == len(wanted)
        for pair in zip(found, wanted, strict=True):
            assert_alike(*pair)
    else:
        assert found == (pytest.approx(wanted, abs=0.011) if isinstance(wanted, float) else wanted)


@pytest.mark.parametrize("follow", [True, False], ids=["followed", "ignored"])
def test_where_a_batch_is_cut_changes_nothing(follow):
    loop = Loop(follow=follow).run(450)
    cuts = np.sort(np.random.default_rng(0).integers(0, len(loop.events), 6)).tolist()
    engine, messages = Engine(usual_model()), []
    for first, end in zip([0, *cuts], [*cuts, None], strict=True):
        messages += advice_in(engine.process(loop.events[first:end]))
    assert len(messages) > 40
    assert_alike(messages, loop.messages)


@pytest.mark.parametrize("cycles", [0, 33, 140])
def test_a_restored_advisor_carries_on_as_the_first_would(cycles):
    loop = Loop().run(cycles)
    restored = Engine(usual_model())
    restored.restore(plain.decode(plain.encode(loop.engine.snapshot())))
    events, messages = len(loop.events), len(loop.messages)
    loop.run(100)
    assert_alike(advice_in(restored.process(loop.events[events:])), loop.messages[messages:])


def result_of(loop, value, delay=0):
    job = loop.jobs[-1]
    return JobResult(int(loop.events[-1].arrival[0]) + delay, job.owner, job.key, value)


def test_one_job_is_out_at_a_time_and_its_result_brings_the_suggestion():
    loop = Loop(inline_jobs=False).run(70)
    assert len(loop.jobs) == 1 and not loop.messages
    result = result_of(loop, plain.decode(plain.encode(loop.jobs[0].work())))
    message = loop.feed([result]).messages[0]
    assert not message.retain and message.expires == result.arrival + 60 * SECOND
    assert loop.suggestions()[0]["expires"] == format_time(message.expires)
    assert not advice_in(loop.feed([result]))


@pytest.mark.parametrize("mishap", ["shed", "stale", "lost in a restart"])
def test_a_job_that_comes_to_nothing_sends_nothing_and_is_tried_again(mishap):
    loop = Loop(inline_jobs=False).run(30)
    if mishap == "stale":
        loop.run(70)
    job = loop.engine.resume().jobs[-1] if mishap == "lost in a restart" else loop.jobs[0]
    loop.feed([result_of(loop, None if mishap == "shed" else job.work())])
    assert not loop.messages and len(loop.run(25).jobs) == 2


def test_jobs_grow_rare_while_nobody_follows_but_the_suggestion_is_repeated():
    loop = Loop(follow=False, part=False).run(1500)
    assert loop.engine.snapshot()["model"]["advisor"]["line"]["pace"]["jobs"] <= 12
    assert np.datetime64(loop.suggestions()[-1]["time"][:-1]) > loop.events[-250].arrival[0].astype("M8[us]")


def test_each_suggestion_gets_an_outcome():
    loop = Loop().run(120)
    outcomes = {outcome["suggestion"]: outcome for outcome in loop.outcomes}
    first = next(each for each in loop.suggestions() if each["stage"] == "press")
    assert outcomes[first["id"]]["followed"]
    thickness = outcomes[first["id"]]["quality"]["Thickness"]
    assert thickness["reading"] == pytest.approx(thickness["expected"], abs=0.7)
    for suggestion in loop.suggestions(for_part=True)[:40]:
        outcome = outcomes[suggestion["id"]]
        assert outcome["followed"] and outcome["part"] == suggestion["part"]
        assert outcome["quality"]["Hardness"]["estimate"] == pytest.approx(51, abs=0.8)
    ids = [payload["id"] for _, payload in loop.messages]
    assert len(set(ids)) == len(ids)


def test_a_reply_is_recorded_beside_what_the_signals_showed():
    loop = Loop(follow=False, part=False).run(30)
    now = int(loop.events[-1].arrival[0])
    loop.feed([Command(now, "reply", {"id": loop.suggestions()[0]["id"], "applied": True}, "mqtt")])
    outcome = loop.run(30).outcomes[0]
    assert (outcome["applied"], outcome["followed"]) == (True, False)


@pytest.mark.parametrize("arguments", [{}, {"id": 3, "applied": True}, {"id": "a", "applied": "yes"}])
def test_a_malformed_reply_is_refused(arguments):
    [(_, refusal)] = Loop().feed([Command(0, "reply", arguments, "mqtt")]).commands
    assert "A reply needs" in refusal


@pytest.mark.parametrize(
    "site",
    [
        {"line": described(Force={"locked": True}, Heat={"locked": True})},
        {"line_advice": False, "part": False},
    ],
    ids=["locked", "turned off"],
)
def test_a_restart_with_a_changed_site_file_takes_effect_at_once(site):
    loop = Loop(follow=False).run(60)
    loop.engine, state = Loop(**site).engine, plain.decode(plain.encode(loop.engine.snapshot()))
    loop.engine.restore(state)
    sent = len(loop.messages)
    assert sent and len(loop.run(60).messages) == sent


def test_stages_without_signals_or_quality_indices_are_passed_over():
    press, oven = LINE["stages"]
    stages = [
        {**press, "quality": {}},
        {"name": "belt", "signals": {}, "quality": {}},
        oven,
        {"name": "packing", "signals": {"Tension": {"role": "control"}}, "quality": {}},
    ]
    physics = [PLANT.stages[0], [], PLANT.stages[1], [Variable("Tension", 3.0, wander=0.2)]]
    plant = replace(PLANT, line=described({**LINE, "stages": stages}), stages=physics)
    loop = Loop(plant, trained(plant)).run(200)
    assert np.mean((loop.truth("Hardness", 100) - 51) ** 2) < 0.06
    assert loop.status["controls"]["Tension"] == "No advice: no quality index comes after it."
