"""On a line with the habits of a real one: signals that wander or crawl, slow states, and materials that change."""

import numpy as np
import pytest

from koopline_edge.config.line import Line
from koopline_edge.estimation.model import Model
from koopline_edge.times import SECOND
from koopline_trainer.parts import Parts
from koopline_trainer.training import train
from tests.alarms.bench import Bench, lead, number

SIGNALS = {
    "Density": {"role": "noise"},
    "Viscosity": {"role": "noise"},
    "Speed": {"role": "control"},
    "Current": {},
    "Pressure": {"unit": "bar"},
    "Jacket": {},
    "Vibration": {},
    "Zone": {"role": "control"},
}
LINE = Line.model_validate(
    {
        "name": "extruder",
        "time": "time",
        "stages": [{"name": "die", "signals": SIGNALS, "quality": {"Width": {"lower": 90, "upper": 110}}}],
    }
)
ROWS = np.arange(3000)


def extruded(count, seed=1, **added):
    """In the history, the material and the speed were never changed."""
    noise, rows = np.random.default_rng(seed).normal(size=(5, count)), ROWS[:count]
    values = {
        "Density": np.full(count, 1.2),
        "Viscosity": np.full(count, 300.0),
        "Speed": 10 + 0.1 * noise[0],
        "Current": 70 + 0.5 * noise[1],
        "Pressure": 400 + 10 * np.sin(rows / 230) + 2 * noise[2],
        "Jacket": np.round(60 + 0.4 * np.sin(rows / 9), 1),
        "Vibration": noise[3],
        "Zone": np.round(80 + 0.4 * np.cos(rows / 7), 1),
        "Width": 100 + noise[4],
    }
    for name, amounts in added.items():
        values[name] = values[name] + amounts[:count]
    table, time = np.column_stack(list(values.values())), (rows[:, None] + 10**6 * seed) * SECOND
    return Parts(
        LINE, [f"P{row}" for row in rows], np.ones(time.shape, bool), time, table[:, :-1], table[:, -1:], {}
    )


def step(size, start=100, end=np.inf):
    return size * ((start <= ROWS) & (end > ROWS))


def ramp(size, parts, start=100):
    return size * np.clip((ROWS - start) / parts, 0, 1)


def settling(size, lag, start=100):
    return size * (1 - np.exp(-np.maximum(ROWS - start, 0) / lag))


def new_material(start=100):
    return {"Density": step(0.1, start), "Viscosity": step(-20, start)}


def changes(bench):
    return [(alarm["change"], alarm["by"]) for alarm in bench.told()]


@pytest.fixture(scope="module")
def model():
    spikes = 40 * (ROWS % 400 < 4)
    return Model(train(extruded(3000, seed=0, Pressure=spikes), effort=0.1))


def test_the_line_raises_nothing_by_its_habits(bench):
    assert not bench.play(extruded(3000, Pressure=step(40, 500, 504))).told()


@pytest.mark.parametrize("size", [25, -25])
def test_a_step_in_a_signal_that_wanders_and_spikes_is_found(bench, size):
    (alarm,) = bench.play(extruded(800, Pressure=step(size, 700))).raised()
    assert lead(alarm) == "Pressure" and 700 < number(alarm) < 715
    words = alarm["text"].removesuffix(" bar.").split()
    assert words[:6] == ["Pressure", "at", "die", "has", "stepped", "from"]
    assert float(words[-1]) - float(words[6]) == pytest.approx(size, abs=3)


def test_the_end_of_a_step_is_no_second_alarm(bench):
    assert len(bench.play(extruded(900, Pressure=step(25, 600, 720))).raised()) == 1


def test_a_step_must_outlast_the_on_delay(model):
    short, long = (extruded(800, Pressure=step(25, 700, end)) for end in (720, 760))
    assert [len(Bench(model, on_delay=30).play(parts).raised()) for parts in (short, long)] == [0, 1]


def test_a_step_across_a_pause_is_no_fault(bench):
    parts = extruded(800, Pressure=step(25, 700))
    parts.time[700:] += 3600 * SECOND
    assert not bench.play(parts).raised("process")


@pytest.mark.parametrize(("name", "rest", "alarms"), [("Zone", 120, 0), ("Zone", 600, 1), ("Jacket", 120, 1)])
def test_a_coarse_control_may_rest_on_a_calm_day_but_not_for_ever(bench, name, rest, alarms):
    parts, column = extruded(800), list(SIGNALS).index(name)
    middle = np.median(parts.signals[:, column])
    start = 100 + (parts.signals[100:, column] == middle).argmax()
    parts.signals[start : start + rest, column] = middle
    assert sum("stuck" in alarm["text"] for alarm in bench.play(parts).told()[:1]) == alarms


def test_a_few_missing_values_hide_no_step(bench):
    parts = extruded(800, Pressure=step(25, 700))
    parts.signals[[692, 698, 703, 708], list(SIGNALS).index("Pressure")] = np.nan
    assert [lead(alarm) for alarm in bench.play(parts).raised()] == ["Pressure"]


def test_a_new_material_with_good_quality_raises_nothing_though_the_gauge_is_slow(bench):
    parts = extruded(700, **new_material())
    parts.readings[100:400] = np.nan
    assert not bench.play(parts).told("process")
    assert bench.engine.status()["alarms"]["new_normal"]["Viscosity"] == pytest.approx(-20)


def test_a_new_material_does_not_wait_in_silence_for_a_dead_gauge(bench):
    parts = extruded(700, **new_material())
    parts.readings[100:] = np.nan
    assert [alarm["priority"] for alarm in bench.play(parts).raised("process")] == ["low"]


def test_a_sensor_that_sticks_as_the_material_changes_is_told_at_once(bench):
    parts = extruded(130, **new_material())
    parts.signals[105:, list(SIGNALS).index("Current")] = 70.0
    assert "Current at die is stuck" in bench.play(parts).raised()[0]["text"]


def test_properties_that_drop_to_zero_together_are_no_new_material(bench):
    assert bench.play(extruded(110, Density=step(-1.2), Viscosity=step(-300))).raised("process")


def test_a_new_material_that_harms_quality_is_named(bench):
    bench.play(extruded(700, **new_material(), Width=step(12)))
    (alarm,) = [alarm for alarm in bench.active if alarm["kind"] == "process"]
    assert lead(alarm) in ("Density", "Viscosity")


def test_a_line_that_starts_on_an_unknown_material_accepts_it_at_one_go(bench):
    assert changes(bench.play(extruded(300, **new_material(0)))) == [
        ("raised", None),
        ("cleared", "new normal"),
    ]


def test_states_that_settle_slowly_after_a_change_are_one_alarm_that_does_not_stand(bench):
    bench.play(extruded(1500, **new_material(), Current=settling(8, 80)))
    assert changes(bench) == [("raised", None), ("cleared", "new normal")]


@pytest.mark.parametrize("seed", range(1, 5))
def test_a_state_that_runs_away_is_not_taken_for_one_that_settles(bench, seed):
    bench.play(extruded(700, seed, **new_material(), Current=step(2) + ramp(60, 1500, start=200)))
    assert [lead(alarm) for alarm in bench.active] == ["Current"]


def test_a_control_that_is_ramped_with_effects_never_seen_is_one_alarm(bench):
    bench.play(extruded(1500, Speed=ramp(3, 200), Current=ramp(6, 200, start=130)))
    assert changes(bench) == [("raised", None), ("cleared", "new normal")]


def test_a_control_that_never_stops_creeping_is_raised_again(bench):
    assert len(bench.play(extruded(1500, Speed=ramp(15, 1500))).raised()) in (2, 3)


def test_a_control_that_is_ramped_along_with_a_new_material_does_not_flood(bench):
    bench.play(extruded(1500, **new_material(), Speed=ramp(2, 30), Current=ramp(4, 30, start=110)))
    assert len(bench.raised()) <= 1 and bench.active == []


def test_a_jump_is_a_fault_even_in_the_direction_in_which_a_state_was_settling(bench):
    bench.play(extruded(700, **new_material(), Current=settling(4, 20) + step(3, 300)))
    assert [lead(alarm) for alarm in bench.active] == ["Current"]


@pytest.mark.parametrize("size", [5, -5])
def test_a_drift_in_a_state_that_a_change_left_alone_is_a_fault(bench, size):
    bench.play(extruded(700, **new_material(), Current=step(4), Vibration=ramp(size, 200, start=250)))
    assert [lead(alarm) for alarm in bench.active] == ["Vibration"]


def test_a_drift_that_begins_while_a_change_waits_for_its_gauge_is_a_fault(bench):
    parts = extruded(800, **new_material(), Current=step(4), Vibration=ramp(4, 200, start=200))
    parts.readings[100:600] = np.nan
    assert [lead(alarm) for alarm in bench.play(parts).active] == ["Vibration"]


def test_a_control_far_outside_the_history_is_blamed_for_readings_that_the_model_cannot_explain(bench):
    (alarm,) = bench.play(extruded(200, Speed=step(5), Width=step(12))).raised("quality")
    assert lead(alarm) == "Speed"


def test_a_material_that_has_not_changed_is_not_blamed_again_and_again(bench):
    bench.play(extruded(2500, **new_material(), Current=step(3) + ramp(30, 2000, start=900)))
    assert [lead(alarm) for alarm in bench.raised()][1:] == ["Current"]


def test_a_state_that_settles_takes_no_drift_in_another_along(bench):
    bench.play(extruded(900, **new_material(), Current=settling(16, 80), Vibration=ramp(2, 200, start=170)))
    assert [lead(alarm) for alarm in bench.active] == ["Vibration"]


def test_a_standing_fault_and_a_later_change_are_kept_apart(bench):
    bench.play(extruded(900, Vibration=step(5), **new_material(400), Current=step(4, 400)))
    assert [lead(alarm) for alarm in bench.active] == ["Vibration"]
    assert {"Viscosity", "Current"} <= (normal := bench.engine.status()["alarms"]["new_normal"]).keys()
    assert "Vibration" not in normal


@pytest.mark.parametrize("cut", [1, 7])
def test_where_a_batch_is_cut_never_changes_a_step_or_a_tail(model, cut):
    parts = extruded(450, **new_material(), Current=settling(8, 80), Pressure=step(-30, 400))
    bench = Bench(model).play_in_pieces(parts, cut, restart_every=21)
    whole = Bench(model).play(parts)
    assert "stepped" in whole.raised()[-1]["text"]
    assert bench.told() == whole.told()
    assert bench.engine.status()["alarms"]["new_normal"] == whole.engine.status()["alarms"]["new_normal"]
