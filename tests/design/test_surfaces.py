from itertools import product

import numpy as np
import pytest

OPTIONS = "--response Y --controls A,B,C,D --noise Z,W"
ROBUST = pytest.approx({"A": 0.25, "B": -0.5}, abs=0.05)


def test_a_history_gives_its_robust_setting_and_the_spread_before_and_after(history, designed):
    found = designed(history, f"{OPTIONS} --target 50")
    assert (found["selected"], found["selected_noises"], found["settings"]) == (["A", "B"], ["Z"], ROBUST)
    before, after = found["responses"][0]["before"], found["responses"][0]["after"]
    assert after["sd_interval"][0] < 0.5 < after["sd_interval"][1] < 0.56
    assert 1.8 < before["sd_interval"][0] < before["sd"] < before["sd_interval"][1] < 2.5


def test_units_and_offsets_change_nothing_but_the_units(history, designed):
    history |= {"A": 1e6 + 10 * history["A"], "B": 1e-6 * history["B"], "Y": 1e-4 * history["Y"]}
    found = designed(history | {"Z": 300 + history["Z"]}, f"{OPTIONS} --target 0.005")
    assert {"A": (found["settings"]["A"] - 1e6) / 10, "B": found["settings"]["B"] * 1e6} == ROBUST
    assert found["variance"] == pytest.approx(0.25e-8, rel=0.15)


def test_correlated_noises_can_cancel_each_other(history, designed):
    history["W"] = 0.8 * history["Z"] + 0.6 * history["W"]
    history["Y"] = 2 * history["Z"] + 4 * history["B"] * history["W"]
    found = designed(history, OPTIONS)
    assert found["settings"] == pytest.approx({"B": -0.4}, abs=0.03)
    at_setting = 2 * history["Z"] + 4 * found["settings"]["B"] * history["W"]
    assert found["variance"] == pytest.approx(at_setting.var())


@pytest.mark.parametrize("levels", [["north", "south", "east", "west"], [1, 2, 3, 4], [310, 101, 205, 999]])
def test_a_categorical_noise_may_be_words_or_codes(history, designed, levels):
    rng = np.random.default_rng(1)
    supplier = rng.choice(4, 600, p=[0.4, 0.3, 0.2, 0.1])
    effect = np.array([1.0, -2.0, 1.5, -1.0])[supplier]
    y = 50 + 4 * history["A"] + 2 * history["B"] + (2 + 4 * history["B"]) * effect + rng.normal(0, 0.5, 600)
    found = designed(history | {"Z": np.array(levels)[supplier], "Y": y}, f"{OPTIONS} --target 50")
    assert found["settings"] == ROBUST
    assert found["responses"][0]["before"]["sd"] == pytest.approx(2.05 * effect.std(), rel=0.1)


@pytest.mark.parametrize("repeats", [1, 3])
def test_a_noise_that_nobody_measured_shows_in_the_spread(history, designed, repeats):
    rng = np.random.default_rng(1)
    columns = {
        f"Y{n}": 4 * history["A"] + np.exp(history["C"]) * rng.normal(size=600) for n in range(repeats)
    }
    found = designed(history | columns, f"--response {','.join(columns)} --controls A,B,C,D --target 2")
    assert found["settings"] == pytest.approx({"A": 0.5, "C": -1}, abs=0.05)
    assert found["variance"] == pytest.approx(np.exp(-2), rel=0.25)


def test_a_deviation_surface_never_promises_no_spread_at_all(designed):
    a, b = np.transpose(list(product((-1.0, 0.0, 1.0), repeat=2)))
    spread = np.exp(2 * b)
    columns = {"A": a, "B": b, "Y1": 10 * a - spread, "Y2": 10 * a, "Y3": 10 * a + spread}
    found = designed(columns, "--response Y1,Y2,Y3 --controls A,B --target 5")
    assert found["settings"] == pytest.approx({"A": 0.5, "B": -1}, abs=0.01)
    assert found["variance"] == pytest.approx(np.exp(-4), rel=0.35)


def central_composite(response):
    axial = np.sqrt(2) * np.vstack([np.eye(2), -np.eye(2)])
    a, b = np.vstack([list(product((-1, 1), repeat=2)), axial, np.zeros((5, 2))]).T
    return {"A": a, "B": b, "Y": response(a, b) + np.random.default_rng(0).normal(0, 0.1, 13)}


def test_a_central_composite_design_gives_its_peak(designed):
    columns = central_composite(lambda a, b: 80 - 2 * (a - 0.4) ** 2 - 3 * (b + 0.3) ** 2)
    found = designed(columns, "--response Y --controls A,B --goal max")
    assert found["settings"] == pytest.approx({"A": 0.4, "B": -0.3}, abs=0.05)


def test_settings_stay_within_the_circle_of_a_central_composite_design(designed):
    found = designed(central_composite(lambda a, b: 80 + a + b), "--response Y --controls A,B --goal max")
    assert found["settings"] == pytest.approx({"A": 1, "B": 1}, abs=0.1)
    assert any("edge of what the data cover" in note for note in found["notes"])


def test_intervals_hold_the_truth_nine_times_in_ten(designed):
    a, b, z = np.transpose(list(product((-1.0, 1.0), repeat=3)) * 2)
    held = []
    for seed in range(40):
        y = 4 * a + 2 * b + (2 + 4 * b) * z + np.random.default_rng(seed).normal(size=16)
        found = designed({"A": a, "B": b, "Z": z, "Y": y}, "--response Y --controls A,B --noise Z --target 0")
        low, high = found["responses"][0]["after"]["mean_interval"]
        held.append(low < 4 * found["settings"]["A"] + 2 * found["settings"]["B"] < high)
        assert high - low < 2
    assert np.mean(held) >= 0.8


def test_a_noises_levels_count_as_often_as_they_came_up_when_rows_recur(designed):
    rng = np.random.default_rng(0)
    a, b = rng.choice([-1.0, -0.5, 0.0, 0.5, 1.0], (2, 3000))
    wet = rng.random(3000) < 0.1
    y = 4 * a + (6 + 2 * b) * wet + rng.normal(0, 0.5, 3000)
    columns = {"A": a, "B": b, "Weather": np.where(wet, "wet", "dry"), "Y": y}
    found = designed(columns, "--response Y --controls A,B --noise Weather --target 0.4")
    assert found["settings"] == pytest.approx({"A": 0, "B": -1}, abs=0.03)
    assert found["variance"] == pytest.approx(16 * wet.var() + 0.25, rel=0.05)
