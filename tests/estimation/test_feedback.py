"""Gauge feedback, on errors of the network that each test makes up."""

import numpy as np
import pytest

from koopline_edge.estimation import feedback
from koopline_edge.estimation.intervals import HALF_WIDTH
from koopline_edge.estimation.learning import POOL, READINGS_BEFORE_POOLING
from tests.estimation.rigs import HISTORY, FeedbackRig, Reading, wander
from tests.model.lines import make_parts, rms, sparse

COUNT = 3000
LIVE = np.arange(COUNT) >= HISTORY


def one_index(drift=0.0, seed=0, noise=1.0, output=None, history=HISTORY):
    """A rig whose readings are the output, the drift and noise; and those readings without the noise."""
    random = np.random.default_rng(seed)
    signal = 3 * wander(random, COUNT, 20)
    readings = 50 + signal + drift + noise * random.normal(size=COUNT)
    rig = FeedbackRig(
        make_parts(({}, {"y": readings})), 50 + (signal if output is None else output(signal)), history
    )
    return rig, (50 + signal + drift)[history:, None]


def coverage(rig, value, sd, rows=slice(None)):
    return np.mean((np.abs(rig.truth - value) <= HALF_WIDTH * sd)[rows])


def test_sparse_late_readings_remove_most_of_a_slow_drift():
    rig, truth = one_index(4 * wander(np.random.default_rng(1), COUNT, 1500))
    assert rms(rig.run(rig.readings(every=20, late=10))[0] - truth) < 0.5 * rms(rig.outputs - truth)


def test_a_drift_that_the_history_never_showed_is_followed():
    rig, truth = one_index(LIVE * np.arange(-HISTORY, COUNT - HISTORY) / 200)
    assert rms((rig.run(rig.readings(every=10, late=5))[0] - truth)[-600:]) < 0.7


@pytest.mark.parametrize("every", [1, 10])
def test_readings_cost_little_when_the_network_is_right(every):
    rig, _ = one_index()
    assert rms(rig.run(rig.readings(every))[0] - rig.truth) < 1.03 * rms(rig.outputs - rig.truth)


def test_a_reading_changes_nothing_before_it_arrives():
    rig, _ = one_index()
    without, late = rig.run([])[0], rig.run([Reading(10, rig.outputs[10] + 2, after=40)])[0]
    assert (late[:41] == without[:41]).all()
    assert late[41] > without[41]


@pytest.mark.parametrize("wild", [30, -1e4, 1e15])
def test_one_wild_reading_drags_neither_estimate_nor_interval(wild):
    rig, _ = one_index(wander(np.random.default_rng(1), COUNT, 300))
    spoilt, lost = rig.truth.copy(), rig.truth.copy()
    spoilt[500], lost[500] = spoilt[500] + wild, np.nan
    (value, sd), (sound, sound_sd) = (
        rig.run(rig.readings(10, values=spoilt)),
        rig.run(rig.readings(10, values=lost)),
    )
    assert np.abs(value - sound).max() < 0.6
    assert (sd / sound_sd).max() < 1.35


def test_a_wild_first_reading_does_not_drag_either():
    rig, truth = one_index()
    assert np.abs(rig.run([Reading(0, [1e6], after=0)])[0] - truth).max() < 0.5


@pytest.mark.parametrize("step", [6, -40, 1e4])
@pytest.mark.parametrize("every", [1, 25])
def test_a_true_step_is_followed_within_four_readings(step, every):
    rig, truth = one_index(step * (np.arange(COUNT) >= HISTORY + 200))
    errors = rig.run(rig.readings(every))[0] - truth
    assert np.abs(errors[200 + 4 * every :][: 20 * every]).max() < 2


def test_it_learns_to_ignore_a_network_that_has_gone_wrong():
    nonsense = LIVE * 3 * wander(np.random.default_rng(5), COUNT, 3)
    rig, _ = one_index(output=lambda signal: signal * ~LIVE + nonsense)
    rig.run(rig.readings(5))
    assert abs(rig.feedback.trust()[0]) < 0.25


def test_it_learns_that_the_network_understates():
    rig, truth = one_index(output=lambda signal: np.where(LIVE, signal / 1.5, signal))
    errors = rig.run(rig.readings(10))[0] - truth
    assert rig.feedback.trust()[0] == pytest.approx(1.5, abs=0.15)
    assert rms(errors[-600:]) < 0.5


def test_readings_out_of_order_help_nearly_as_much_as_readings_in_order():
    rig, truth = one_index(3 * wander(np.random.default_rng(1), COUNT, 1000))
    random, shuffled = np.random.default_rng(2), rig.readings(10)
    for reading in shuffled:
        reading.after += random.integers(100)
    assert rms(rig.run(shuffled)[0] - truth) < 1.1 * rms(rig.run(rig.readings(10, late=50))[0] - truth)


@pytest.mark.parametrize("mistake", [2.0, 500.0])
def test_a_corrected_reading_leaves_no_trace_of_the_wrong_one(mistake):
    rig, _ = one_index(wander(np.random.default_rng(1), COUNT, 300))
    typed = rig.truth.copy()
    typed[300] += mistake
    correction = Reading(300, rig.truth[300], after=395, replaces=list(typed[300]))
    value, right = rig.run([*rig.readings(10, values=typed), correction])[0], rig.run(rig.readings(10))[0]
    assert (value[301:396] != right[301:396]).all()
    np.testing.assert_allclose(value[396:], right[396:], rtol=1e-12)


def test_a_reading_for_a_part_that_is_no_longer_held_is_passed_over(monkeypatch):
    monkeypatch.setattr(feedback, "MEMORY_BYTES", 16 * 100)
    rig, _ = one_index()
    assert (rig.run([Reading(0, rig.outputs[0] + 2, after=101)])[0] == rig.run([])[0]).all()
    assert (rig.run([Reading(0, rig.outputs[0] + 2, after=100)])[0] != rig.run([])[0]).any()


def test_each_product_keeps_its_own_offset():
    random = np.random.default_rng(0)
    products = random.choice(["A", "B", "C"], COUNT)
    # The history's offsets differ from tomorrow's.
    offsets = np.select([products == "A", products == "B"], [2.0, -3.0]) * np.where(LIVE, 1, -0.5)
    parts = make_parts(({"recipe": products}, {"y": offsets + random.normal(size=COUNT)}), product="recipe")
    rig = FeedbackRig(parts, np.zeros(COUNT))
    assert rms((rig.run(rig.readings(5, late=3))[0][:, 0] - offsets[HISTORY:])[900:]) < 0.6


@pytest.mark.parametrize("campaign", [1, 100])
def test_one_products_great_offset_is_learnt_once_and_spares_the_others(campaign):
    random = np.random.default_rng(0)
    products = np.resize(np.repeat(["A", "B", "C"], campaign), COUNT)
    offsets = 50.0 * (products == "B") * LIVE
    parts = make_parts(({"recipe": products}, {"y": offsets + random.normal(size=COUNT)}), product="recipe")
    rig = FeedbackRig(parts, np.zeros(COUNT))
    errors = rig.run(rig.readings(5))[0][:, 0] - offsets[HISTORY:]
    assert np.abs(errors[300:]).max() < 2.5


def two_stages(inherited, seed=0):
    random = np.random.default_rng(seed)
    first, second = 0.3 * random.normal(size=(2, COUNT))
    parts = make_parts(({}, {"up": inherited + first}), ({}, {"down": 2 * inherited + second}))
    return FeedbackRig(parts, np.zeros((COUNT, 2)))


def test_upstream_readings_alone_take_a_shared_drift_out_of_downstream_estimates():
    rig = two_stages(wander(np.random.default_rng(1), COUNT, 200))
    value, _ = rig.run(rig.readings(5, stages=[0]), transit=3)
    assert rms((value - rig.truth)[:, 1]) < 0.5 * rms((rig.run([])[0] - rig.truth)[:, 1])


def test_a_parts_own_upstream_reading_counts_downstream_only_if_it_came_in_time():
    rig = two_stages(np.random.default_rng(1).normal(size=COUNT))
    in_time, too_late = (rig.run(rig.readings(late=late, stages=[0]), transit=3)[0] for late in (2, 3))
    assert rms((in_time - rig.truth)[:, 1]) < 0.8
    assert rms((too_late - rig.truth)[:, 1]) > 1.9


def test_errors_that_merely_wander_side_by_side_are_not_linked():
    random = np.random.default_rng(0)
    up, down = ({f"{name}{n}": random.normal(size=COUNT).cumsum() for n in range(5)} for name in "ud")
    section = FeedbackRig(make_parts(({}, up), ({}, down)), np.zeros((COUNT, 10))).section
    assert not section["level_carry"].any() and not section["part_carry"].any()


def test_indices_of_one_stage_may_be_read_at_different_rates():
    random = np.random.default_rng(0)
    drifts = np.array([3 * wander(random, COUNT, 1500) for _ in range(2)]).T
    inline, lab = (drifts + 0.5 * random.normal(size=drifts.shape)).T
    rig = FeedbackRig(make_parts(({}, {"inline": inline, "lab": sparse(lab, 40)})), np.zeros((COUNT, 2)))
    readings = [
        *rig.readings(values=rig.truth * [1, np.nan]),
        *rig.readings(late=60, values=rig.truth * [np.nan, 1]),
    ]
    errors = rig.run(readings)[0] - drifts[HISTORY:]
    assert rms(errors[:, 0]) < 0.35 and rms(errors[:, 1]) < 1.3


@pytest.mark.parametrize("tails", ["normal", "heavy", "doubled noise"])
@pytest.mark.parametrize(("every", "late"), [(1, 30), (5, 0)])
def test_intervals_cover_nine_in_ten_and_are_hardly_wider_than_they_must_be(tails, every, late):
    random = np.random.default_rng(3)
    scale = {"normal": 1.0, "heavy": random.chisquare(3, COUNT) ** -0.5, "doubled noise": 1.0 + LIVE}[tails]
    rig, _ = one_index(wander(random, COUNT, 300), noise=scale)
    value, sd = rig.run(rig.readings(every, late))
    assert 0.87 < coverage(rig, value, sd) < 0.93
    assert np.mean(HALF_WIDTH * sd) < 1.15 * np.quantile(np.abs(rig.truth - value), 0.9)


def test_intervals_cover_without_readings_and_widen_again_when_readings_stop():
    rig, _ = one_index(2 * wander(np.random.default_rng(1), COUNT, 100))
    assert coverage(rig, *rig.run([])) > 0.85
    value, sd = rig.run([reading for reading in rig.readings() if reading.part < 300])
    assert sd[-1] > 1.4 * sd[299] and coverage(rig, value, sd, slice(300, None)) > 0.85


@pytest.mark.parametrize("restlessness", [0, 1.5])
def test_dense_readings_are_pooled_at_no_cost_and_never_at_first(restlessness):
    rig, _ = one_index(restlessness * wander(np.random.default_rng(1), COUNT, 4), history=1800)
    pooled = rig.run(rig.readings())[0]
    rig.section["gauges"][0]["echo"] = None
    single = rig.run(rig.readings())[0]
    assert (pooled[:READINGS_BEFORE_POOLING] == single[:READINGS_BEFORE_POOLING]).all()
    assert (pooled != single).any() and rms(pooled - rig.truth) < 1.03 * rms(single - rig.truth)


def test_sparse_readings_are_never_pooled():
    rig, _ = one_index(wander(np.random.default_rng(1), COUNT, 4), history=1000)
    assert rig.section["gauges"][0]["echo"] is not None
    allowed = rig.run(rig.readings(5))[0]
    rig.section["gauges"][0]["echo"] = None
    assert (rig.run(rig.readings(5))[0] == allowed).all()


def test_pooled_readings_still_shrug_off_a_wild_one_and_follow_a_step():
    rig, truth = one_index(10 * (np.arange(COUNT) >= 2600), history=1800)
    spoilt = rig.truth.copy()
    spoilt[600] = 1e9
    errors = np.abs(rig.run(rig.readings(values=spoilt))[0] - truth)
    assert errors[400:800].max() < 0.8 and errors[800 + 2 * POOL :].max() < 1.5


@pytest.mark.parametrize("code", [-9999, 1e15])
@pytest.mark.parametrize("every", [1, 5])
def test_feedback_recovers_from_a_gauge_that_sent_an_error_code_for_a_while(code, every):
    rig, truth = one_index()
    spoilt = rig.truth.copy()
    spoilt[400:500] = code
    value, sd = rig.run(rig.readings(every, values=spoilt))
    assert np.isfinite(sd).all() and rms((value - truth)[600:]) < 0.6 and sd[1500:].max() < 1.5


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_the_unit_of_a_reading_does_not_matter(unit):
    readings = wander(np.random.default_rng(0), COUNT, 100) + np.random.default_rng(1).normal(size=COUNT)
    rigs = [FeedbackRig(make_parts(({}, {"y": readings * each})), np.zeros(COUNT)) for each in (1, unit)]
    plain, scaled = (np.array(rig.run(rig.readings(10))) for rig in rigs)
    np.testing.assert_allclose(scaled / unit, plain, atol=1e-3)


@pytest.mark.parametrize(
    "readings", [np.zeros(COUNT), np.full(COUNT, 7.0), sparse(np.arange(COUNT) % 7.0, 500)]
)
def test_a_constant_or_hardly_read_index_gets_finite_estimates(readings):
    rig = FeedbackRig(make_parts(({}, {"y": readings})), np.full(COUNT, np.nanmean(readings)))
    value, sd = rig.run(rig.readings())
    assert np.isfinite(value).all() and np.isfinite(sd).all() and (sd > 0).all()
    assert np.nanmean(np.abs(rig.truth - value) - 2 * sd) <= 0
