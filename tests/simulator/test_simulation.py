import numpy as np
import polars as pl
import pytest

from koopline_edge.config.line import Line
from koopline_edge.config.loading import load
from koopline_trainer.simulator import Fault, Simulation, demo_line, history, random_line, write_history

DEMO = demo_line()
SIGNALS = list(DEMO.line.signals)
QUALITY = list(DEMO.line.quality)


@pytest.mark.parametrize("plant", [DEMO, random_line(1, 4, slow=True)], ids=["demo", "slow"])
def test_cycle_by_cycle_makes_the_same_parts_as_one_run(plant):
    stuck = [Fault(list(plant.line.signals)[3], "stuck", start=7, end=20)]
    whole = Simulation(plant, 5, operators=True, faults=stuck).run(30)
    stepped = Simulation(plant, 5, operators=True, faults=stuck)
    passed = [group for _ in range(45) for group in stepped.cycle()]
    for stage, columns in enumerate(plant.line.signal_columns):
        rows = np.vstack([group.signals for group in passed if group.stage == stage])
        np.testing.assert_allclose(rows[:30], whole.parts.signals[:, columns])


def test_the_demo_line_usually_stays_within_its_limits():
    truth = history(DEMO, 5000).truth
    for column, index in enumerate(DEMO.line.quality.values()):
        within = (truth[:, column] < index.upper) & (truth[:, column] > (index.lower or 0))
        assert within.mean() > 0.98


def test_states_and_quality_follow_a_setpoint_and_noises_do_not():
    usual, moved = Simulation(DEMO), Simulation(DEMO)
    moved.set({"ScrewSpeed": 32.0})
    before, after = usual.run(50), moved.run(50)
    change = after.parts.signals - before.parts.signals
    assert (change[:, SIGNALS.index("MeltPressure")] > 2).all()
    assert (change[:, SIGNALS.index("CoolingWater")] == 0).all()
    assert ((after.truth - before.truth)[:, QUALITY.index("Width")] > 0.1).all()


def test_a_setpoint_for_one_part_changes_that_part_alone_unless_it_comes_too_late():
    moved = Simulation(DEMO)
    assert moved.follow({"part": "P000004", "setpoints": {"ScrewSpeed": {"from": 30.0, "to": 32.0}}})
    changed = (moved.run(10).truth != Simulation(DEMO).run(10).truth).any(axis=1)
    assert np.flatnonzero(changed).tolist() == [4]
    assert not moved.set({"ScrewSpeed": 32.0}, "P000009")


def test_a_process_fault_reaches_quality_and_a_sensor_fault_does_not():
    usual = Simulation(DEMO).run(40)
    column = SIGNALS.index("MeltPressure")
    for sensor in (False, True):
        fault = Fault("MeltPressure", "ramp", start=10, size=20, ramp=10, sensor=sensor)
        faulty = Simulation(DEMO, faults=[fault]).run(40)
        shift = (faulty.parts.signals - usual.parts.signals)[:, column]
        np.testing.assert_allclose(shift[[9, 14, 19, 39]], [0, 10, 20, 20])
        assert (faulty.truth == usual.truth).all() == sensor


def test_a_stuck_sensor_repeats_its_last_value_until_it_is_mended():
    shown = Simulation(DEMO, faults=[Fault("Humidity", "stuck", 10, end=20)]).run(30).parts.signals
    humidity = shown[:, SIGNALS.index("Humidity")]
    assert (humidity[10:20] == humidity[9]).all() and humidity[20] != humidity[9]


def test_inert_controls_change_nothing():
    plant = random_line(3, controls="inert")
    moved = Simulation(plant)
    moved.set({name: plant.line.signals[name].max for name in moved.setpoints})
    assert (moved.run(20).truth == Simulation(plant).run(20).truth).all()


def test_operators_who_react_keep_quality_nearer_its_target():
    plant = random_line(4, 2, controls="feedback")
    target = next(iter(plant.line.quality.values())).target
    reacted, held = history(plant, 3000).truth[:, 0], Simulation(plant).run(3000).truth[:, 0]
    assert np.mean((reacted - target) ** 2) < 0.8 * np.mean((held - target) ** 2)


def test_a_written_history_reads_back(tmp_path):
    parts = history(DEMO, 30).parts
    line_path, history_path = write_history(parts, tmp_path)
    assert load(line_path, Line).model_dump() == DEMO.line.model_dump()
    table = pl.read_csv(history_path)
    np.testing.assert_allclose(table.select(SIGNALS).to_numpy(), parts.signals, rtol=1e-6)
    assert table["Width"].null_count() == 20
