from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from koopline_edge.estimation.model import Model
from koopline_edge.events import label_code
from koopline_trainer.simulator import Fault, Variable, history
from koopline_trainer.simulator.plant import Habit
from koopline_trainer.training import train
from tests.advice.rig import LINE, PLANT, Loop, changed, described, trained


def test_a_control_that_acts_only_through_a_state_is_brought_to_its_best_setting():
    loop = Loop(part=False).run(400)
    assert loop.simulation.setpoints["Force"] == pytest.approx(101, abs=0.2)
    assert loop.truth("Hardness", 200).mean() == pytest.approx(51, abs=0.2)


def test_moves_keep_to_max_step_and_resolution_and_start_from_the_present_setting():
    moves = Loop(part=False).run(200).moves("Force")
    assert moves[0] == {"from": 100.0, "to": 100.5} and moves[1]["from"] == 100.5
    assert all(
        0 < move["to"] - move["from"] <= 0.5 and move["to"] == round(move["to"] * 20) / 20 for move in moves
    )


def test_a_suggestion_says_what_to_expect():
    first = next(each for each in Loop(part=False).run(40).suggestions() if each["stage"] == "press")
    assert first["expected"]["Thickness"]["mean"] == pytest.approx([10.0, 10.5], abs=0.15)
    assert first["expected"]["Thickness"]["sd"] == pytest.approx([0.62, 0.62], abs=0.15)


def test_advice_falls_silent_once_the_line_is_at_its_best():
    loop = Loop(part=False).run(300)
    settling = len(loop.suggestions())
    assert len(loop.run(700).suggestions()) - settling <= 1
    assert loop.status["silence"] == "No move gains more than its uncertainty."


def test_swings_of_a_noise_that_the_best_setting_amplifies_are_not_chased():
    amplified = Variable("Hardness", lambda v: 50 + (v["Heat"] - 200) * (1 + 0.5 * v["Air"]), error=0.05)
    plant = changed(PLANT, amplified, Variable("Air", 0.0, wander=1.0, memory=5))
    loop = Loop(plant, trained(plant, 2500), part=False).run(300)
    settling = len(loop.moves("Heat"))
    assert settling and len(loop.run(700).moves("Heat")) - settling <= 2


def test_a_lasting_shift_in_a_noise_is_made_up_for():
    loop = Loop(part=False, faults=[Fault("Stock", "step", 300, size=1.2)]).run(700)
    assert loop.truth("Thickness", 200).mean() == pytest.approx(11, abs=0.25)


def test_a_shift_that_only_the_gauge_sees_is_made_up_for():
    loop = Loop(part=False, faults=[Fault("Hardness", "step", 200, size=-1.0)]).run(700)
    assert loop.truth("Hardness", 200).mean() == pytest.approx(51, abs=0.25)


def test_a_setting_is_chosen_that_damps_the_noise():
    damped = Variable("Hardness", lambda v: 51 + v["Air"] * (202 - v["Heat"]) * 0.5, error=0.05)
    plant = changed(PLANT, damped, Variable("Air", 0.0, wander=1.0))
    loop = Loop(plant, trained(plant, 2500), part=False).run(400)
    assert loop.truth("Hardness", 200).std() < 0.5


@pytest.mark.parametrize(("highest", "reached"), [(100.7, 100.7), (110, 102.5)], ids=["limit", "history"])
def test_an_unreachable_target_is_chased_only_as_far_as_the_limit_or_the_history(highest, reached):
    line = described(Thickness={"target": 15}, Hardness={"weight": 0}, Force={"max": highest})
    ends = [move["to"] for move in Loop(line=line, part=False).run(400).moves("Force")]
    assert reached - 0.3 < max(ends) <= reached


def test_controls_that_moved_together_are_advised_together():
    heat = Variable("Heat", lambda v: 100 + v["Force"], wander=0.2, memory=3)
    model = trained(changed(PLANT, heat), 2500)
    loop = Loop(model=model, line=described(Hardness={"target": 49.0}), part=False).run(400)
    setpoints = loop.simulation.setpoints
    assert loop.suggestions() and abs(setpoints["Heat"] - setpoints["Force"] - 100) < 0.75


def test_a_goal_is_pursued_and_a_limit_on_another_index_is_respected():
    line = described(
        Thickness={"target": None, "upper": 10.8, "weight": 0}, Hardness={"target": None, "goal": "max"}
    )
    setpoints = Loop(line=line, part=False).run(400).simulation.setpoints
    assert setpoints["Heat"] > 202 and 100 < setpoints["Force"] < 100.95


def test_advice_waits_for_a_control_to_settle():
    loop = Loop(line=described(Force={"settle": "90s"}), part=False).run(60)
    assert loop.status["silence"] == "Waiting for Force to settle."
    times = [
        np.datetime64(each["time"][:-1]) for each in loop.run(300).suggestions() if each["stage"] == "press"
    ]
    assert len(times) > 1 and all(b - a >= np.timedelta64(90, "s") for a, b in pairwise(times))


def test_a_locked_control_is_left_alone_and_another_stands_in():
    loop = Loop(line=described(Force={"locked": True})).run(200)
    assert not loop.moves("Force") and loop.simulation.setpoints["Heat"] == pytest.approx(201, abs=0.25)
    assert loop.status["controls"]["Force"] == "No advice: it is locked."


def test_a_control_that_works_the_wrong_way_on_the_line_is_taken_back_and_barred():
    reversed_heat = Variable("Hardness", lambda v: 40 + v["Thickness"] - (v["Heat"] - 200), error=0.05)
    loop = Loop(changed(PLANT, reversed_heat), line=described(Force={"locked": True}), part=False).run(600)
    assert "against the effect" in loop.status["controls"]["Heat"]
    assert loop.simulation.setpoints["Heat"] == pytest.approx(200, abs=0.2)


def test_a_slow_control_is_advised_for_the_line_but_not_for_single_parts():
    core = Variable("Air", lambda v: v["Heat"] - 200, wander=0.05, lag=3, dead_time=1)
    hardness = Variable("Hardness", lambda v: 40 + v["Thickness"] + v["Air"], error=0.05)
    line = described(Air={"role": "state"}, Hardness={"target": 52.0})
    plant = changed(PLANT, core, hardness, line=line, operators={**PLANT.operators, "Heat": Habit(3, 15)})
    loop = Loop(plant, trained(plant)).run(500)
    assert not loop.suggestions(for_part=True)
    assert loop.truth("Hardness", 250).mean() == pytest.approx(52, abs=0.25)


def test_each_product_is_advised_towards_its_own_target_within_its_own_settings():
    line = described({**LINE, "product": "Recipe"})
    codes = {name: label_code(name) for name in ("narrow", "wide")}

    def as_product(name, signals):
        return np.insert(signals, 4, codes[name], axis=1)

    operators = {"Force": Habit(1.5, 8), "Heat": Habit(3, 8)}
    narrow = history(changed(PLANT, operators=operators), 800).parts
    wide = history(changed(PLANT, Variable("Force", 104.0), operators=operators), 800, seed=1).parts
    signals = np.vstack([as_product("narrow", narrow.signals), as_product("wide", wide.signals)])
    rows = np.arange(1600).reshape(2, 4, 200).transpose(1, 0, 2).ravel()
    readings = np.vstack([narrow.readings, wide.readings])[rows]
    parts = replace(
        history(PLANT, 1600).parts,
        line=line,
        signals=signals[rows],
        readings=readings,
        labels={code: name for name, code in codes.items()},
    )
    model = Model(train(parts, effort=0.1), "cpu")

    def making(name):
        return lambda passed: [
            (
                replace(passed, signals=as_product(name, passed.signals)) if passed.stage == 0 else passed
            ).event()
        ]

    unreachable = {"target": 13, "products": {"wide": {"target": 14.5}}}
    site_line = described(
        {**LINE, "product": "Recipe"}, Thickness=unreachable, Hardness={"weight": 0}, Force={"max": 110}
    )
    loop = Loop(model=model, line=site_line).run(200, making("narrow"))
    assert 101.2 < loop.simulation.setpoints["Force"] <= 101.5
    loop.simulation.set({"Force": 104.0})
    assert loop.run(200, making("wide")).simulation.setpoints["Force"] == pytest.approx(104.5, abs=0.25)
