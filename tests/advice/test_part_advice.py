import numpy as np
import pytest

from koopline_trainer.simulator import Fault, Variable
from tests.advice.rig import PLANT, Loop, changed, described, trained


def test_what_a_part_carries_is_made_up_for_at_the_next_stage():
    with_parts, without = Loop().run(400), Loop(part=False).run(400)
    errors = [np.mean((loop.truth("Hardness", 250) - 51) ** 2) for loop in (with_parts, without)]
    assert errors[0] < 0.15 * errors[1]


def test_advice_for_parts_does_not_give_up_a_setting_that_damps_the_stage_s_own_noise():
    hardness = Variable(
        "Hardness", lambda v: 40 + v["Thickness"] + (v["Heat"] - 200) * (0.4 + v["Air"]), error=0.05
    )
    plant = changed(PLANT, hardness, Variable("Air", 0.0, wander=1.0))
    model = trained(plant)
    with_parts, without = (Loop(plant, model, part=part).run(400) for part in (True, False))
    errors = [np.mean((loop.truth("Hardness", 250) - 51) ** 2) for loop in (with_parts, without)]
    assert errors[0] < 1.1 * errors[1]


def test_advice_for_a_part_goes_out_before_the_estimate_that_prompted_it():
    loop = Loop(faults=[Fault("Stock", "step", 200, size=1.5, end=201)]).run(200)
    messages = loop.feed([passed.event() for passed in loop.simulation.cycle()]).messages
    topics = [message.topic for message in messages if b'"P000200"' in message.payload]
    assert topics[:2] == ["setpoint/oven", "estimate/press"]


def test_advice_for_parts_starts_from_the_line_s_setting_and_keeps_within_bounds():
    loop = Loop(line=described(Heat={"max_step": 0.6, "min": 199.7}), line_advice=False).run(300)
    moves = loop.moves("Heat", for_part=True)
    assert len(moves) > 150 and not loop.suggestions()
    assert all(move["from"] == pytest.approx(200, abs=0.02) for move in moves)
    assert all(199.7 <= move["to"] <= 200.6 for move in moves)


def test_a_control_that_takes_longer_than_a_cycle_to_settle_serves_no_single_part():
    assert not Loop(line=described(Heat={"settle": "5s"})).run(150).suggestions(for_part=True)


def test_advice_for_parts_thins_out_while_ignored_and_returns_once_followed():
    loop = Loop(follow=False).run(100)
    before = len(loop.suggestions(for_part=True))
    ignored = len(loop.run(500).suggestions(for_part=True)) - before
    assert 0 < ignored <= 6
    loop.follow = True
    before = len(loop.run(250).suggestions(for_part=True))
    assert len(loop.run(100).suggestions(for_part=True)) - before > 50
