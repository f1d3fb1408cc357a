"""The estimator on a trained line of two stages, behind the real tracker."""

import json
from dataclasses import replace

import numpy as np
import pytest

from koopline_edge import plain
from koopline_edge.batches import Status
from koopline_edge.config.line import Line
from koopline_edge.estimation.estimator import Estimator
from koopline_edge.estimation.model import Model
from koopline_edge.events import label_code
from koopline_edge.times import SECOND
from koopline_edge.tracking import Tracker
from koopline_trainer.calibration import fit_feedback
from koopline_trainer.history.rows import part_events
from koopline_trainer.training import Options, fit, train
from tests.estimation.rigs import EstimatorRig, split_event, wander
from tests.model.lines import make_parts, rms

TRAINED, COUNT = 3200, 4000
FORCE, TWIN, IDLE, FIXED, RECIPE, OVEN, DRAUGHT = range(7)


@pytest.fixture(scope="module")
def production():
    random = np.random.default_rng(0)
    force, idle, draught, hidden, twin, first, second = random.normal(size=(7, COUNT))
    oven = np.repeat(random.normal(size=COUNT // 50), 50)
    recipe = random.choice(["A", "B"], COUNT // 40).repeat(40)
    width = 2 * force + (recipe == "B") + 0.2 * hidden + 0.05 * wander(random, COUNT, 500)
    press = {
        "force": force,
        "twin": force + 0.1 * twin,
        "idle": idle,
        "fixed": np.full(COUNT, 80.0),
        "recipe": recipe,
    }
    settings = {
        "oven": {"role": "control"},
        "draught": {"role": "noise"},
        "width": {"target": 0, "lower": -3, "upper": 3, "products": {"B": {"target": 1, "upper": 4}}},
    }
    parts = make_parts(
        (press, {"width": width + 0.1 * first}),
        ({"oven": oven, "draught": draught}, {"hardness": width + 2 * oven + 0.7 * draught + 0.1 * second}),
        settings=settings,
        product="recipe",
    )
    return replace(parts, time=parts.time + np.array([0, 3 * SECOND]))


@pytest.fixture(scope="module")
def model(production):
    trained = fit(production.take(slice(TRAINED)), Options(effort=0.2))
    section = fit_feedback(trained.bundle, trained.parts, trained.held_out)
    return Model(trained.bundle.with_section("feedback", plain.decode(plain.encode(section))))


@pytest.fixture
def parts(production):
    later = production.take(slice(TRAINED, None))
    return replace(later, signals=later.signals.copy(), readings=later.readings.copy())


def run(model, parts, readings=None, delay=1.0, line=None):
    return EstimatorRig(model, line).run(part_events(parts, readings, delay))


def covered(rig, stage, readings, column=0):
    return np.mean(
        (rig.scored("low", stage)[:, column] <= readings) & (readings <= rig.scored("high", stage)[:, column])
    )


def eventful(parts):
    """Dense readings, some of them corrected, with gaps in the signals, a wild signal and a new product."""
    random = np.random.default_rng(1)
    parts.signals[random.random(parts.signals.shape) < 0.02] = np.nan
    parts.signals[500:560, FORCE] += 30
    parts.signals[600:700, RECIPE] = label_code("C")
    parts.readings[random.random(parts.readings.shape) < 0.1] = np.nan
    parts = replace(parts, labels=parts.labels | {label_code("C"): "C"})
    (event,) = part_events(parts, parts.readings, 2.0)
    for stage, rows in event.values.items():
        read = np.flatnonzero(event.stage == stage)[~np.isnan(rows[:, -1])]
        for place in range(20, len(read), 37):
            event.part[read[place]] = event.part[read[place - 6]]
    return event


def assert_same(first, second):
    for stage in (0, 1):
        for field in EstimatorRig.FIELDS:
            np.testing.assert_allclose(
                first.scored(field, stage), second.scored(field, stage), atol=2e-4, err_msg=field
            )
        for field in ("value", "sd", "upper"):
            np.testing.assert_allclose(first.compared(field, stage), second.compared(field, stage), atol=2e-4)


def test_where_batches_are_cut_changes_nothing(model, parts):
    assert model.bundle.sections["feedback"]["gauges"][0]["echo"] is not None
    event = eventful(parts)
    whole = EstimatorRig(model).run([event])
    assert set(whole.scored("status", 1)) == {Status.OK, Status.DEGRADED, Status.UNFAMILIAR}
    assert any(np.isfinite(each.readings.replaces).any() for each in whole.batches[0].compared)
    for cuts in (
        range(1, len(event.part)),
        np.unique(np.random.default_rng(0).integers(1, len(event.part), 60)),
    ):
        assert_same(EstimatorRig(model).run(split_event(event, cuts)), whole)


def test_a_restored_estimator_carries_on_as_if_never_stopped(model, parts):
    events = split_event(eventful(parts), range(1, 3000, 131))
    restarted = EstimatorRig(model)
    for event in events:
        saved = plain.encode(restarted.estimator.snapshot())
        restarted.estimator = Estimator(model, model.line)
        restarted.estimator.restore(plain.decode(saved))
        restarted.run([event])
    steady = EstimatorRig(model).run(events)
    assert_same(restarted, steady)
    assert restarted.estimator.status() == steady.estimator.status()


def test_estimates_and_forecasts_cover_nine_readings_in_ten(model, parts):
    rig, (width, hardness) = run(model, parts), parts.readings.T
    for share in (covered(rig, 0, width), covered(rig, 0, hardness, 1), covered(rig, 1, hardness)):
        assert 0.85 < share < 0.97


def test_a_forecast_uses_the_part_so_far_and_the_present_setpoint(model, parts):
    rig = run(model, parts)
    # The draught that the part will meet cannot be known; the oven's setting can, and accounts for 2.
    assert 0.7 < rms(rig.scored("value", 0)[:, 1] - parts.readings[:, 1]) < 1.2
    assert rig.scored("sd", 0)[:, 1].min() > 2 * rig.scored("sd", 1)[:, 0].max()


def test_the_chance_of_being_out_of_limits_matches_how_often_parts_are(model, parts):
    rig = run(model, parts, parts.readings)
    chance, width = rig.scored("p_out", 0)[:, 0], parts.readings[:, 0]
    out = (width < rig.scored("lower", 0)[:, 0]) | (width > rig.scored("upper", 0)[:, 0])
    assert chance.mean() == pytest.approx(out.mean(), abs=0.015)
    assert out[chance > 0.95].mean() > 0.95 and out[chance < 0.01].mean() < 0.005
    assert np.isnan(rig.scored("p_out", 1)).all()


def test_each_product_has_its_own_limits_and_takes_the_rest_from_the_index(model, parts):
    rig = run(model, parts, parts.readings)
    is_b = parts.signals[:, RECIPE] == label_code("B")
    for field, (general, own) in {"target": (0, 1), "lower": (-3, -3), "upper": (3, 4)}.items():
        assert (rig.scored(field, 0)[:, 0] == np.where(is_b, own, general)).all()
        assert (rig.compared(field, 0)[:, 0] == np.where(is_b, own, general)).all()


def test_a_site_can_set_a_one_sided_limit_without_retraining(model, parts):
    described = model.line.model_dump()
    described["stages"][1]["quality"]["hardness"]["upper"] = 0.0
    rig = run(model, parts, line=Line.model_validate(described))
    assert ((rig.scored("p_out", 1) > 0.5) == (rig.scored("value", 1) > 0)).all()


@pytest.mark.parametrize(
    ("lost", "widening"),
    [
        ([IDLE], (1, 1.1)),
        ([FORCE], (1, 1.6)),
        ([FORCE, TWIN], (4, 12)),
        ([FORCE, TWIN, IDLE, FIXED, RECIPE], (4, 12)),
    ],
)
def test_missing_inputs_widen_the_interval_by_what_they_would_have_told(model, parts, lost, widening):
    complete = run(model, parts)
    parts.signals[:, lost] = np.nan
    rig = run(model, parts)
    assert widening[0] < np.mean(rig.scored("sd", 0)[:, 0] / complete.scored("sd", 0)[:, 0]) < widening[1]
    for stage in (0, 1):
        assert (rig.scored("status", stage) == Status.DEGRADED).all()
        assert 0.85 < covered(rig, stage, parts.readings[:, stage]) < 0.97


def test_readings_of_degraded_parts_do_not_spoil_later_estimates(model, parts):
    parts.signals[100:300, [FORCE, TWIN]] = np.nan
    rig = run(model, parts, parts.readings)
    assert rms((rig.scored("value", 0)[:, 0] - parts.readings[:, 0])[300:330]) < 0.35


@pytest.mark.parametrize(
    ("signal", "value", "status"),
    [
        (FORCE, 9.0, Status.UNFAMILIAR),
        (IDLE, 12.0, Status.OK),
        (IDLE, 1e15, Status.UNFAMILIAR),
        (FIXED, 82.0, Status.OK),
        (FIXED, 140.0, Status.UNFAMILIAR),
        (RECIPE, label_code("C"), Status.UNFAMILIAR),
    ],
)
def test_only_novelty_that_matters_is_unfamiliar_and_it_widens_the_interval(
    model, parts, signal, value, status
):
    parts.signals[10, signal] = value
    rig = run(model, replace(parts.take(slice(20)), labels=parts.labels | {label_code("C"): "C"}))
    for stage in (0, 1):
        assert rig.scored("status", stage).tolist() == [Status.OK] * 10 + [status] + [Status.OK] * 9
        assert np.abs(rig.scored("high", stage)).max() < 50
    assert (rig.scored("sd", 0)[10, 0] > 1.5 * rig.scored("sd", 0)[9, 0]) == (status == Status.UNFAMILIAR)


def test_readings_that_confirm_the_estimates_clear_unfamiliar_for_that_region_only(model, parts):
    parts.signals[100:, FIXED] = 140.0
    parts.signals[300, FIXED] = 300.0
    assert (run(model, parts).scored("status", 0)[100:] == Status.UNFAMILIAR).all()
    status = run(model, parts, parts.readings).scored("status", 0)
    assert (status[100:103] == Status.UNFAMILIAR).all()
    assert np.flatnonzero(status[115:]).tolist() == [300 - 115]


def test_readings_that_contradict_the_estimates_leave_them_unfamiliar(model, parts):
    parts.signals[100:, FIXED] = 140.0
    # Both stages miss alike, so the second's estimates are put right by the first's readings.
    parts.readings[100:] += 20 * np.random.default_rng(1).normal(size=(700, 1))
    assert (run(model, parts, parts.readings).scored("status", 0)[100:200] == Status.UNFAMILIAR).all()


def test_a_new_product_becomes_familiar_once_readings_have_taught_its_offset(model, parts):
    parts.signals[100:, RECIPE] = label_code("C")
    parts.readings[100:, 0] = 2 * parts.signals[100:, FORCE] + 5
    rig = run(
        model, replace(parts, labels=parts.labels | {label_code("C"): "C"}), parts.readings * [1, np.nan]
    )
    assert rig.scored("status", 0)[100] == Status.UNFAMILIAR and not rig.scored("status", 0)[140:].any()
    assert rms((rig.scored("value", 0)[:, 0] - parts.readings[:, 0])[140:]) < 0.3


def test_a_model_that_begins_with_parts_in_flight_calls_them_degraded(model, parts):
    before, after = split_event(next(part_events(parts, parts.readings, 5.0)), [400])
    rig = EstimatorRig(model)
    rig.tracker.process([before])
    rig.run([after])
    assert rig.scored("status", 1)[:5].tolist().count(Status.DEGRADED) in (3, 4)
    assert np.isfinite(rig.scored("low", 1)).all() and np.isnan(rig.compared("value", 0)[0]).all()
    assert rms((rig.scored("value", 1)[:, 0] - parts.readings[-len(rig.scored("sd", 1)) :, 1])[5:]) < 0.5


def test_features_are_kept_for_recent_parts_and_memory_stays_bounded(model, production):
    rig = EstimatorRig(model)
    assert rig.estimator.latest(1)[0] == pytest.approx(model.usual.mean[OVEN:], abs=1e-6)
    rig.run(split_event(next(part_events(production, None, 0)), range(500, 8000, 500)))
    old, recent = rig.estimator.features_of(1, np.array([0, COUNT - 900]))
    assert np.isnan(old).all() and recent[0] == pytest.approx(production.signals[-900, OVEN:], abs=1e-6)
    assert rig.estimator.latest(1)[0] == pytest.approx(production.signals[-1, OVEN:], abs=1e-6)


def test_status_sets_live_accuracy_beside_the_gauge_alone(model, parts):
    assert json.dumps(Estimator(model, model.line).status(), allow_nan=False)
    rig = run(model, parts, parts.readings, delay=10)
    status = json.loads(json.dumps(rig.estimator.status(), allow_nan=False))
    width, readings = status["quality"]["width"], parts.readings[:, 0]
    averages = np.array([readings[part - 14 : part - 9].mean() for part in range(614, 800)])
    assert status["stages"]["stage0"]["ok"] == width["readings"] == 800
    assert width["error"] == pytest.approx(rms((readings - rig.scored("value", 0)[:, 0])[-200:]), rel=1e-4)
    assert width["gauge_only_error"] == pytest.approx(rms(readings[614:] - averages), rel=0.05)


def test_stages_without_signals_or_without_quality_get_estimates():
    random = np.random.default_rng(0)
    force, idle, noise = random.normal(size=(3, 400))
    parts = make_parts(({"force": force}, {}), ({}, {"width": force + 0.1 * noise}), ({"idle": idle}, {}))
    trained = fit(parts.take(slice(300)), Options(effort=0.1))
    model = Model(
        trained.bundle.with_section("feedback", fit_feedback(trained.bundle, trained.parts, trained.held_out))
    )
    later = parts.take(slice(300, None))
    rig = run(model, later, later.readings)
    assert [rig.scored("value", stage).shape for stage in range(3)] == [(100, 1), (100, 1), (100, 0)]
    assert rms(rig.scored("value", 0) - later.readings) < 0.25


def test_an_empty_batch_gives_nothing(model):
    estimated = Estimator(model, model.line).process(Tracker(model.line).process([]))
    assert estimated.scored == estimated.compared == []


def test_a_signal_that_the_history_never_had_degrades_no_part():
    force = np.random.default_rng(0).normal(size=100)
    parts = make_parts(({"force": force, "dead": np.full(100, np.nan)}, {"width": 2 * force}))
    estimator = Estimator(Model(train(parts, effort=0.02)), parts.line)
    estimator.process(Tracker(parts.line).process(list(part_events(parts, None, 0))))
    assert estimator.status()["stages"]["stage0"]["degraded"] == 0
