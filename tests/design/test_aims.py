import numpy as np
import pytest

from benchmarks.design.instances import INSTANCES, Process
from koopline_edge.advice.objectives import Aim, total_loss
from koopline_trainer.design.request import Request, Response
from koopline_trainer.design.study import run_study

OPTIONS = "--response Y --controls A,B,C,D --noise Z,W"


def test_alpha_trades_the_mean_against_the_spread(history, designed):
    keen, steady = (designed(history, f"{OPTIONS} --target 55.5 --alpha {alpha}") for alpha in (0.01, 0.99))
    assert keen["mean"] > 55 > 53.1 > steady["mean"]
    assert keen["variance"] > 10 > 0.3 > steady["variance"]


def test_an_unreachable_target_is_reported_with_the_nearest_reachable_mean(history, designed):
    found = designed(history, f"{OPTIONS} --target 90")
    at_the_corner = pytest.approx(56 + 6 * history["Z"].mean(), abs=0.15)
    assert found["responses"][0]["nearest_reachable"] == at_the_corner
    assert found["mean"] == at_the_corner
    assert "unreachable" in found["notes"][0]


def test_the_spread_is_not_given_up_for_a_sliver_of_the_mean(history, designed):
    history["Y"] -= 4 * history["A"] + 1.9 * history["B"]
    options = "--response Y --controls B --noise Z --target 50.03"
    assert designed(history, options)["settings"]["B"] == pytest.approx(-0.5, abs=0.05)
    assert designed(history, f"{options} --objective on-target")["variance"] > 4 * 0.25


@pytest.mark.parametrize(
    ("goal", "shift", "objective", "setting"),
    [
        ("min", 0, "snr-smaller", -1),
        ("max", 0, "snr-larger", 1),
        ("min", -50, "low", -1),
        ("max", -90, "high", 1),
    ],
)
def test_a_goal_pushes_the_right_way_whatever_the_sign(history, designed, goal, shift, objective, setting):
    found = designed(history | {"Y": history["Y"] + shift}, f"{OPTIONS} --goal {goal}")
    assert found["responses"][0]["objective"] == objective
    assert found["settings"]["A"] == pytest.approx(setting, abs=0.02)


def test_with_no_aim_the_spread_is_least_and_the_mean_stays(history, designed):
    found = designed(history, OPTIONS)
    assert found["settings"]["B"] == pytest.approx(-0.5, abs=0.03)
    assert found["mean"] == pytest.approx(found["responses"][0]["before"]["mean"], abs=0.01)


@pytest.fixture
def two_responses(history):
    return history | {"Cost": 10 + 3 * history["A"] + np.random.default_rng(1).normal(0, 0.1, 600)}


def test_weights_decide_between_responses(two_responses, designed):
    options = f"{OPTIONS} --response Cost --target 50,8 --weight"
    quality, thrift = (designed(two_responses, f"{options} {weights}") for weights in ("1000,1", "1,1000"))
    assert quality["mean"] == pytest.approx(50, abs=0.1)
    assert thrift["responses"][1]["after"]["mean"] == pytest.approx(8, abs=0.1)


def test_a_target_for_each_column_makes_them_separate_responses(two_responses, designed):
    found = designed(two_responses, "--response Y,Cost --controls A,B --noise Z --target 50,min")
    assert [response["objective"] for response in found["responses"]] == ["weighted", "snr-smaller"]


def test_a_required_bound_holds_while_the_target_is_met(two_responses, designed):
    found = designed(two_responses, f"{OPTIONS} --target 50 --require Cost<=10.3")
    assert [response["after"]["mean"] for response in found["responses"]] == pytest.approx([50, 10.3])
    assert found["settings"] == pytest.approx({"A": 0.1, "B": -0.2}, abs=0.05)


def test_a_bound_that_cannot_be_met_is_reported(two_responses, designed):
    found = designed(two_responses, f"{OPTIONS} --goal max --require Cost<=2")
    assert found["settings"]["A"] == pytest.approx(-1, abs=0.02)
    assert "miss on Cost" in found["notes"][0]


def test_a_limit_narrows_a_control(history, designed):
    found = designed(history, f"{OPTIONS} --target 50 --limit B=0.2:")
    assert found["settings"] == pytest.approx({"A": -0.1, "B": 0.2}, abs=0.06)
    assert found["settings"]["B"] >= 0.2


@pytest.mark.parametrize("seed", range(3))
def test_no_setting_among_many_beats_the_optimum(seed):
    process = Process(INSTANCES[7], seed)
    request = Request((Response(("y",)),), tuple(process.controls), tuple(process.noises))
    optimiser = run_study(process.table, request).optimiser
    rivals = optimiser.moments(optimiser.region.sample(50_000, np.random.default_rng(1)))
    for aim in (Aim("weighted", process.target + 10, scale=10), Aim("low", scale=10), Aim("high", scale=10)):
        optimum = optimiser.solve([aim])
        assert total_loss([aim], optimum.means, optimum.variances) <= total_loss([aim], *rivals).min() + 1e-8
