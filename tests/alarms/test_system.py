from dataclasses import replace

import numpy as np

from koopline_edge.config.track import Tracking
from koopline_edge.events import SourceState
from tests.alarms.bench import Bench, made, shifted

PLC = "opc.tcp://plc1:4840"


def states(bench):
    return [alarm["state"] for alarm in bench.told("system")]


def test_a_dead_source_is_one_alarm_that_explains_the_silence(bench):
    bench.play(made(20))
    bench.feed(SourceState(bench.clock, PLC, False, []))
    bench.wait(10)
    assert [(PLC in alarm["text"], alarm["priority"]) for alarm in bench.active] == [(True, "high")]
    bench.wait(600)
    assert states(bench) == ["active"]


def test_a_source_that_returns_in_time_raises_nothing(bench):
    bench.feed(SourceState(1, PLC, False, []))
    bench.wait(9)
    bench.feed(SourceState(bench.clock, PLC, True, []))
    bench.wait(600)
    assert states(bench) == []


def test_a_dead_source_clears_when_it_returns(bench):
    bench.feed(SourceState(1, PLC, False, []))
    bench.wait(11)
    bench.feed(SourceState(bench.clock, PLC, True, []))
    assert states(bench) == ["active", "cleared"]


def test_silence_is_noticed_by_the_clock_and_ends_with_the_next_part(bench):
    parts = made(200)
    bench.play(parts, slice(50)).wait(9)
    assert states(bench) == []
    bench.wait(60)
    assert "Nothing is arriving" in bench.active[0]["text"]
    bench.play(parts, slice(150, None))
    assert states(bench) == ["active", "cleared"]


def test_a_line_that_runs_slower_than_its_history_does_not_chatter(bench):
    parts = made(200)
    bench.play(replace(parts, time=parts.time[0, 0] + (parts.time - parts.time[0, 0]) * 15))
    assert len(bench.raised("system")) <= 1


def without_readings(parts, rows):
    parts.readings[rows, -2:] = np.nan
    return parts


def test_readings_are_overdue_until_the_next_one(bench):
    bench.play(without_readings(made(300), slice(100, 250)))
    assert states(bench) == ["active", "cleared"]
    assert "Readings at curing are overdue" in bench.told()[0]["text"]


def test_a_gauge_that_reads_less_often_than_in_the_history_does_not_chatter(bench):
    bench.play(without_readings(made(1200), np.arange(1200) % 120 > 2))
    assert len(bench.raised("system")) == 1


def test_a_gauge_that_never_reports_is_overdue_only_if_the_site_expects_it(model):
    parts = without_readings(made(100), slice(None))
    assert states(Bench(model).play(parts)) == []
    assert states(Bench(model, readings_overdue_after="1min").play(parts)) == ["active"]


def test_a_signal_that_stops_arriving_is_a_system_alarm_and_no_other(bench):
    bench.play(shifted(made(300), slice(100, 200), MeltPressure=np.nan))
    assert [(alarm["kind"], alarm["state"]) for alarm in bench.told()] == [
        ("system", "active"),
        ("system", "cleared"),
    ]
    assert "MeltPressure at extrusion" in bench.told()[0]["text"]


def test_parts_that_never_reach_the_end_are_lost_tracking(model):
    parts = made(300)
    parts.left[100:150, 2] = False
    bench = Bench(model, model.line.model_copy(update={"tracking": Tracking(give_up_after=20)})).play(parts)
    assert states(bench) == ["active", "cleared"] and "parts are being lost" in bench.told()[0]["text"]


def test_parts_in_flight_at_the_end_of_a_history_are_not_lost(bench):
    parts = made(140)
    parts.left[100:, 2] = False
    bench.play(parts)
    bench.messages += bench.engine.finish().messages
    assert not any("parts are being lost" in alarm["text"] for alarm in bench.told())


def test_estimates_that_keep_missing_are_lost_accuracy(bench):
    scatter = np.random.default_rng(0).choice([-2.5, 2.5], 200)
    (alarm,) = bench.play(shifted(made(300), slice(100, None), Hardness=scatter)).raised("system")
    assert alarm["quality"] == ["Hardness"] and "retrain" in alarm["text"]


def test_a_passing_upset_is_not_lost_accuracy(bench):
    parts = made(300)
    scatter = np.random.default_rng(0).choice([-2.5, 2.5], 40)
    column = list(parts.line.quality).index("Hardness")
    parts.readings[:, column] = np.nanmean(parts.readings[:, column])
    assert not bench.play(shifted(parts, slice(100, 140), Hardness=4 * scatter)).raised("system")
