import numpy as np
import pytest
from scipy.signal import lfilter

from koopline_trainer.sdk.elbow import elbow
from koopline_trainer.sdk.linear import fit_slopes
from koopline_trainer.sdk.weighing import weigh
from koopline_trainer.training import Options, fit
from tests.model.lines import estimate, fit_model, make_parts, rms, sparse


def test_an_interaction_and_a_curved_carry_over_are_learnt_from_sparse_readings():
    random = np.random.default_rng(0)
    speed, humidity, heat, idle = random.normal(size=(4, 4000))
    width = speed + 0.7 * speed * humidity
    hardness = 2 * np.tanh(width) + 0.5 * heat**2
    read = [sparse(truth + 0.1 * random.normal(size=4000), 4) for truth in (width, hardness)]
    parts = make_parts(
        ({"speed": speed, "humidity": humidity, "idle": idle}, {"width": read[0]}),
        ({"heat": heat}, {"hardness": read[1]}),
    )
    estimates = estimate(fit_model(parts, 3200, effort=0.4), parts)[3200:]
    # The best linear model leaves 0.7 and 1.0.
    assert rms(estimates[:, 0] - width[3200:]) < 0.2
    assert rms(estimates[:, 1] - hardness[3200:]) < 0.3


def test_a_dead_time_is_found_and_a_slow_response_followed():
    random = np.random.default_rng(1)
    feed, idle = random.normal(size=(2, 5000))
    heat = np.repeat(random.normal(size=100), 50)
    truth = np.roll(feed, 37) + lfilter([1 / 25], [1, -24 / 25], heat)
    read = sparse(truth + 0.1 * random.normal(size=5000), 5)
    parts = make_parts(({"feed": feed, "heat": heat, "idle": idle}, {"purity": read}))
    model = fit_model(parts, 4000)
    assert model.delay[0] == 37
    assert model.delay[2] == 0
    assert rms(estimate(model, parts)[4000:, 0] - truth[4000:]) < 0.12


def test_signals_that_merely_drift_with_quality_get_no_slope():
    random = np.random.default_rng(2)
    walks = random.normal(size=(3000, 11)).cumsum(axis=0) / 20
    cause = random.normal(size=3000)
    readings = walks[:, -1] + 0.5 * cause + 0.1 * random.normal(size=3000)
    inputs = np.column_stack([cause, walks[:, :-1]])
    slopes = fit_slopes(inputs, readings, np.arange(11), np.zeros(11, int), drifting=True)
    fooled = fit_slopes(inputs, readings, np.arange(11), np.zeros(11, int), drifting=False)
    assert slopes[0] == pytest.approx(0.5, abs=0.01)
    assert np.abs(slopes[1:]).max() < 0.1 < np.abs(fooled[1:]).max()


def test_an_index_that_signals_do_not_explain_is_estimated_at_its_recent_level():
    random = np.random.default_rng(3)
    level = np.repeat([0.0, 2.0, 1.0, 4.0], [300, 400, 300, 500])
    signals = {f"signal{number}": random.normal(size=1500) for number in range(5)}
    parts = make_parts((signals, {"width": level + 0.3 * random.normal(size=1500)}))
    assert rms(estimate(fit_model(parts, 1400), parts)[1400:] - 4) < 0.3


def test_each_category_gets_its_own_level_and_an_unseen_one_stays_among_them():
    random = np.random.default_rng(4)
    supplier = random.choice(["north", "south", "east"], 260)
    supplier[-1] = "west"
    truth = np.array([{"north": 10, "south": 14, "east": 9, "west": 0}[name] for name in supplier])
    parts = make_parts(({"supplier": supplier}, {"width": truth + 0.2 * random.normal(size=260)}))
    estimates = estimate(fit_model(parts, 200), parts)[200:, 0]
    assert rms(estimates[:-1] - truth[200:-1]) < 0.15
    assert 9 < estimates[-1] < 14


def test_small_effects_are_learnt_beside_large_differences_between_products():
    random = np.random.default_rng(7)
    recipe = np.repeat(random.choice(["thin", "thick"], 40), 30)
    speed = random.normal(size=1200)
    truth = np.where(recipe == "thin", 10, 250) + 0.05 * speed**2
    parts = make_parts(
        ({"recipe": recipe, "speed": speed}, {"width": truth + 0.01 * random.normal(size=1200)})
    )
    assert rms(estimate(fit_model(parts, 1000, effort=0.2), parts)[1000:, 0] - truth[1000:]) < 0.02


def test_held_out_estimates_know_nothing_of_their_own_readings():
    random = np.random.default_rng(5)
    signals = {f"signal{number}": random.normal(size=200) for number in range(40)}
    parts = make_parts((signals, {"width": random.normal(size=200)}))
    held_out = fit(parts, Options(effort=0.2)).held_out
    assert np.isnan(held_out[:100]).all()
    assert np.isfinite(held_out[100:]).all()
    assert 0.95 < rms(held_out - parts.readings) / parts.readings[100:].std() < 1.1


def test_weight_goes_to_the_candidates_whose_errors_are_small_or_cancel():
    random = np.random.default_rng(6)
    first, second, third = random.normal(size=(3, 1, 900, 1))
    weights = weigh([np.array([first, second, 10 * third])], np.zeros((3, 1, 1)))
    assert weights.ravel() == pytest.approx([0.5, 0.5, 0], abs=0.06)


def test_an_index_borrows_evidence_only_from_those_like_it_or_from_all_if_it_has_none():
    errors = np.random.default_rng(8).normal(size=(2, 1, 900, 7))
    errors[0, ..., :5] *= 10
    errors[1, ..., 5] *= 3
    errors[..., 6] = np.nan
    first_option = weigh([errors], np.zeros((2, 1, 7)))[0, 0]
    assert first_option == pytest.approx([0.01] * 5 + [0.9, 0.03], abs=0.04)


def test_the_elbow_is_where_a_larger_latent_stops_paying():
    assert elbow({4: 1.0, 8: 0.6, 16: 0.3, 32: 0.28, 64: 0.27}) == 16
    assert elbow({4: 0.3, 8: 0.31, 16: 0.3, 32: 0.32}) == 4
