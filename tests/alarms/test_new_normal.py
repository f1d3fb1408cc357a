"""On a small line with a recipe, lots, a setpoint tag and twin sensors."""

import numpy as np
import pytest

from koopline_edge.config.line import Line
from koopline_edge.estimation.model import Model
from koopline_edge.events import Samples, label_code
from koopline_edge.times import SECOND
from koopline_trainer.parts import Parts
from koopline_trainer.training import train
from tests.alarms.bench import Bench, lead

LINE = Line.model_validate(
    {
        "name": "press",
        "time": "time",
        "product": "Recipe",
        "running": "Running",
        "stages": [
            {
                "name": "press",
                "signals": {
                    "Recipe": {"role": "noise"},
                    "Lot": {"role": "noise", "categorical": True},
                    "Speed": {"role": "control", "setpoint": "SpeedSP"},
                    "Load": {},
                    "LeftForce": {},
                    "RightForce": {},
                    "Vibration": {},
                },
                "quality": {
                    "Weight": {"lower": 90, "upper": 110, "products": {"B": {"lower": 110, "upper": 130}}}
                },
            }
        ],
    }
)
ONSET = 100


def pressed(count, seed=1, *, recipe="A", speed=0.0, lot=False, harm=0.0, harm_from=ONSET, **faults):
    """The changes and faults start at `ONSET`. The history has neither."""
    noise, rows = np.random.default_rng(seed).normal(size=(6, count)), np.arange(count)
    after = rows >= ONSET
    recipes = np.array(["A", "B"])[rows // 300 % 2] if recipe == "both" else np.where(after, recipe, "A")
    lots = np.where(after & lot, "L2", "L1")
    is_b, moved = recipes == "B", 50 + speed * after + 0.1 * noise[0]
    force = 20 + 5 * is_b + noise[1]
    amounts = {
        "Speed": moved,
        "Load": 2 * moved + 8 * is_b + 3 * (lots == "L2") + 0.3 * noise[2],
        "LeftForce": force,
        "RightForce": force + 0.01 * noise[3],
        "Vibration": noise[4],
    }
    columns = [values + faults.get(name, 0.0) * after for name, values in amounts.items()]
    labels = {label_code(text): text for text in ("A", "B", "C", "L1", "L2")}
    codes = [[label_code(text) for text in texts] for texts in (recipes, lots)]
    weight = 100 + 20 * is_b + 0.5 * noise[1] + 0.5 * noise[5] + harm * (rows >= harm_from)
    time = (rows[:, None] + 10**6 * seed) * SECOND
    ids = [f"P{row}" for row in rows]
    return Parts(
        LINE,
        ids,
        np.ones(time.shape, bool),
        time,
        np.column_stack([*codes, *columns]),
        weight[:, None],
        labels,
    )


@pytest.fixture(scope="module")
def model():
    return Model(train(pressed(2400, seed=0, recipe="both"), effort=0.1))


def set_tag(bench, parts, row, name, value):
    time = parts.time[row] - 1
    bench.feed(Samples(time, time, np.array([LINE.tags[name]]), np.array([float(value)])))


@pytest.mark.parametrize("change", [{"speed": 3}, {"lot": True}], ids=["setpoint", "lot"])
def test_a_planned_change_with_good_quality_leaves_no_standing_alarm(bench, change):
    bench.play(pressed(1500, **change))
    assert [(alarm["change"], alarm["by"]) for alarm in bench.told()] == [
        ("raised", None),
        ("cleared", "new normal"),
    ]
    assert bench.raised()[0]["priority"] == "low" and bench.active == []
    assert bench.engine.status()["alarms"]["new_normal"]["Load"] == pytest.approx(
        6 if "speed" in change else 3, abs=0.3
    )


def test_going_back_to_the_old_setting_is_no_news(bench):
    parts = pressed(1300, speed=3)
    parts.signals[900:] = pressed(1300).signals[900:]
    assert len(bench.play(parts).raised()) == 1
    assert bench.engine.status()["alarms"]["new_normal"] == {}


def test_a_change_that_a_setpoint_tag_announces_raises_nothing(bench):
    parts = pressed(400, speed=3)
    set_tag(bench, parts, 0, "SpeedSP", 50)
    bench.play(parts, slice(ONSET))
    set_tag(bench, parts, ONSET, "SpeedSP", 53)
    assert not bench.play(parts, slice(ONSET, None)).told()
    assert "Speed" in bench.engine.status()["alarms"]["new_normal"]


def test_a_control_that_leaves_its_setpoint_is_a_fault(bench):
    parts = pressed(400, speed=3)
    set_tag(bench, parts, 0, "SpeedSP", 50)
    assert [lead(alarm) for alarm in bench.play(parts).active] == ["Speed"]


def test_a_control_that_moves_without_its_states_is_a_fault(bench):
    assert [lead(alarm) for alarm in bench.play(pressed(400, Speed=3)).active] == ["Speed"]


def test_a_changeover_to_a_known_recipe_raises_nothing(bench):
    assert not bench.play(pressed(400, recipe="B")).told()


def test_each_product_has_its_own_limits(bench):
    (alarm,) = bench.play(pressed(200, recipe="B", harm=-15)).raised("quality")
    assert "Weight" in alarm["text"] and "lower limit" in alarm["text"]


@pytest.mark.parametrize("harm_from", [ONSET, 300], ids=["at once", "after it was accepted"])
def test_a_change_that_harms_quality_is_never_absorbed(bench, harm_from):
    bench.play(pressed(1200, speed=3, harm=12, harm_from=harm_from))
    assert {"process", "quality"} <= {alarm["kind"] for alarm in bench.active}
    assert bench.engine.status()["alarms"]["new_normal"] == {}


def test_a_change_waits_for_a_slow_gauge(bench):
    parts = pressed(400, speed=3)
    parts.readings[ONSET:300] = np.nan
    assert bench.play(parts, slice(300)).told("process")[-1]["state"] == "active"
    assert bench.play(parts, slice(300, None)).told("process")[-1]["by"] == "new normal"


def test_a_fault_that_nobody_planned_stands_though_quality_is_good(bench):
    assert [lead(alarm) for alarm in bench.play(pressed(1000, Vibration=4)).active] == ["Vibration"]


def test_a_fault_after_a_new_normal_is_still_found(bench):
    parts = pressed(600, speed=3)
    parts.signals[400:, list(LINE.signals).index("Load")] += 2
    (alarm,) = bench.play(parts).active
    assert lead(alarm) == "Load" and alarm["suspects"][0]["usual"] == pytest.approx(106, abs=0.6)


def test_a_control_that_creeps_on_takes_no_drift_in_a_state_along(bench):
    parts, rows = pressed(700), np.arange(700)
    creep, names = np.clip(rows - ONSET, 0, 400) / 100, list(LINE.signals)
    parts.signals[:, names.index("Speed")] += creep
    parts.signals[:, names.index("Load")] += 2 * creep
    parts.signals[:, names.index("Vibration")] += np.clip(rows - 200, 0, 250) / 100
    assert "Vibration" in [lead(alarm) for alarm in bench.play(parts).active]


def test_signals_that_cannot_be_told_apart_are_a_group(bench):
    alarm = bench.play(pressed(150, LeftForce=8, RightForce=8)).raised("process")[0]
    assert {lead(alarm), *alarm["suspects"][0]["group"]} == {"LeftForce", "RightForce"}
    assert "cannot be told" in alarm["text"]


def test_a_stopped_line_is_silent_and_a_fault_that_outlasts_the_stop_comes_back(bench):
    parts = pressed(400, Vibration=6)
    set_tag(bench, parts, 0, "Running", 1)
    bench.play(parts, slice(150))
    set_tag(bench, parts, 150, "Running", 0)
    bench.play(parts, slice(150, 200)).wait(100)
    assert [(alarm["change"], alarm["by"]) for alarm in bench.told()] == [
        ("raised", None),
        ("cleared", "line stopped"),
    ]
    set_tag(bench, parts, 350, "Running", 1)
    assert [lead(alarm) for alarm in bench.play(parts, slice(350, None)).active] == ["Vibration"]


@pytest.mark.parametrize("stop", [ONSET, ONSET + 30], ids=["during a stop", "just before one"])
def test_a_lot_that_changes_about_a_stop_still_becomes_the_new_normal(bench, stop):
    parts = pressed(400, lot=True)
    set_tag(bench, parts, 0, "Running", 1)
    bench.play(parts, slice(stop))
    set_tag(bench, parts, stop, "Running", 0)
    set_tag(bench, parts, stop + 5, "Running", 1)
    assert bench.play(parts, slice(stop + 5, None)).told()[-1]["by"] == "new normal"


def test_a_lot_is_accepted_again_once_quality_has_recovered(bench):
    parts = pressed(700, lot=True)
    parts.readings[300:330] += 15
    assert [alarm["by"] for alarm in bench.play(parts).told("process", "cleared")] == ["new normal"] * 2


def test_a_running_line_that_falls_silent_is_urgent(bench):
    parts = pressed(50)
    set_tag(bench, parts, 0, "Running", 1)
    bench.play(parts).wait(60)
    assert [(alarm["kind"], alarm["priority"]) for alarm in bench.active] == [("system", "high")]


@pytest.mark.parametrize("cut", [1, 7])
def test_where_a_batch_is_cut_never_changes_a_new_normal(model, cut):
    parts = pressed(330, speed=3, harm=12, harm_from=250)
    bench = Bench(model).play_in_pieces(parts, cut, restart_every=49)
    whole = Bench(model).play(parts)
    assert "new normal" in [alarm["by"] for alarm in whole.told()]
    assert [(a["id"], a["change"], a["time"], a["text"]) for a in bench.told()] == [
        (a["id"], a["change"], a["time"], a["text"]) for a in whole.told()
    ]
