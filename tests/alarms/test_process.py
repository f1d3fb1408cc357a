from dataclasses import replace

import numpy as np
import pytest

from koopline_trainer.simulator import Fault
from tests.alarms.bench import Bench, lead, made, number, shifted


def test_a_healthy_line_stays_within_the_budget(bench):
    estimates = bench.play(made(4000)).payloads("estimate/curing")
    assert np.mean([bool(estimate["alarms"]) for estimate in estimates]) <= 0.01


def test_a_larger_budget_buys_an_earlier_alarm(model):
    parts = made(400, Fault("HeaterLoad", "ramp", 50, 3, ramp=300))
    wary, loose = (
        Bench(model, false_alarms=budget).play(parts).raised("process")[0] for budget in (1e-5, 0.1)
    )
    assert 50 < number(loose) < number(wary)


@pytest.mark.parametrize(
    ("fault", "origin"),
    [
        (Fault("MixerPower", "step", 100, 15), "mixing"),
        (Fault("MeltPressure", "ramp", 100, 15), "extrusion"),
        (Fault("CoolingWater", "step", 100, 8), "extrusion"),
        (Fault("MeltTemperature", "ramp", 100, 6, sensor=True), "extrusion"),
        (Fault("CoreTemperature", "step", 100, -10), "curing"),
        (Fault("HeaterLoad", "stuck", 100), "curing"),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_a_fault_raises_one_alarm_that_names_it_and_not_what_follows_it(bench, fault, origin):
    (alarm,) = bench.play(made(300, fault)).raised("process")
    assert (alarm["origin"], lead(alarm)) == (origin, fault.name)
    assert {lead(told) for told in bench.told("process")} == {fault.name}
    assert next(iter(alarm["stages"])) == origin
    assert 100 <= number(alarm) < 140
    assert f"{fault.name} at {origin}" in alarm["text"]
    assert alarm["alarm"] in bench.payloads("estimate/curing")[-1]["alarms"]


def test_a_wrong_sensor_is_told_from_a_real_change(model):
    real, wrong = (
        Bench(model).play(made(150, Fault("CoolingWater", "step", 100, 8, sensor=sensor))).told("process")[-1]
        for sensor in (False, True)
    )
    assert lead(real) == lead(wrong) == "CoolingWater"
    assert [alarm["suspects"][0]["sensor"] for alarm in (real, wrong)] == [False, True]
    assert real["suspects"][0]["value"] - real["suspects"][0]["usual"] == pytest.approx(8, abs=3)


def test_a_small_lasting_drift_is_found(bench):
    parts = shifted(made(500), slice(100, None), HeaterLoad=0.35)
    assert lead(bench.play(parts).raised("process")[0]) == "HeaterLoad"


def test_one_wild_value_raises_nothing(bench):
    assert not bench.play(shifted(made(200), 100, MixerPower=1e6)).raised()


def test_an_alarm_clears_soon_after_even_a_gross_fault_ends(bench):
    bench.play(shifted(made(300), slice(100, 150), HeaterLoad=1e9))
    listed = [bool(estimate["alarms"]) for estimate in bench.payloads("estimate/curing")]
    assert not any(listed[:100]) and all(listed[105:150]) and not any(listed[210:])
    assert bench.active == []


@pytest.mark.parametrize("second", [130, 300])
def test_a_second_fault_gets_an_alarm_of_its_own(bench, second):
    bench.play(
        made(
            400,
            Fault("DumpTemperature", "step", 100, 8, sensor=True),
            Fault("HeaterLoad", "step", second, 12),
        )
    )
    assert [lead(alarm) for alarm in bench.raised("process")] == ["DumpTemperature", "HeaterLoad"]


def test_scattered_missing_values_neither_raise_an_alarm_nor_hide_a_fault(bench):
    parts = made(600, Fault("MeltPressure", "step", 500, 15))
    gaps = np.random.default_rng(0).random(parts.signals.shape) < 0.05
    (alarm,) = bench.play(replace(parts, signals=np.where(gaps, np.nan, parts.signals))).raised("process")
    assert lead(alarm) == "MeltPressure" and 500 <= number(alarm) < 520
