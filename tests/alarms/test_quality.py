from dataclasses import replace

import numpy as np
import pytest

from koopline_edge.backtrace.quality import Tracer
from koopline_edge.config.line import Line
from koopline_trainer.simulator import Fault
from tests.alarms.bench import Bench, lead, made, number, shifted

STIFF_POLYMER = Fault("PolymerViscosity", "step", 100, 14)


def with_limits(line, **indices):
    described = line.model_dump(exclude_defaults=True)
    for stage in described["stages"]:
        stage["quality"] = {name: indices.get(name, index) for name, index in stage["quality"].items()}
    return Line.model_validate(described)


def test_one_cause_that_moves_several_indices_raises_one_alarm(bench):
    (alarm,) = bench.play(made(200, STIFF_POLYMER)).raised("quality")
    assert (alarm["origin"], lead(alarm)) == ("mixing", "PolymerViscosity")
    assert alarm["suspects"][0]["usual"] == pytest.approx(55, abs=0.5)
    assert "Most likely cause: PolymerViscosity at mixing" in alarm["text"]
    assert bench.told("quality")[-1]["priority"] == "high"


def test_a_forecast_warns_before_the_part_reaches_the_stage(model):
    line = with_limits(
        model.line, CompoundViscosity={"lower": 0, "upper": 200}, Hardness={"lower": 60, "upper": 69.5}
    )
    alarm = Bench(model, line).play(made(115, STIFF_POLYMER), slice(95, None)).raised("quality")[0]
    assert (alarm["stage"], alarm["quality"], alarm["priority"]) == ("mixing", ["Hardness"], "medium")
    assert "forecast" in alarm["text"] and lead(alarm) == "PolymerViscosity"


def test_a_drift_is_announced_before_parts_are_out_of_limits(model):
    line = with_limits(
        model.line, CompoundViscosity={"lower": 40, "upper": 80}, Width={"lower": 0}, Hardness={"lower": 0}
    )
    told = (
        Bench(model, line)
        .play(made(700, Fault("PolymerViscosity", "ramp", 50, 30, ramp=600)))
        .told("quality")
    )
    assert "CompoundViscosity is rising towards its upper limit" in told[0]["text"]
    assert told[0]["priority"] == "medium" and told[-1]["priority"] == "high"


@pytest.mark.parametrize(("index", "alarms"), [({}, 1), ({"goal": "max"}, 0), ({"target": 80}, 0)])
def test_without_limits_a_shift_raises_an_alarm_unless_it_is_for_the_better(model, index, alarms):
    line = with_limits(model.line, Hardness=index)
    raised = Bench(model, line).play(shifted(made(200), slice(100, None), Hardness=12)).raised("quality")
    assert len(raised) == alarms
    assert all(alarm["quality"] == ["Hardness"] and " up, to " in alarm["text"] for alarm in raised)


@pytest.mark.parametrize("gauge_delay", [0, 60])
def test_readings_that_no_signal_explains_are_said_to_be_so(bench, gauge_delay):
    (alarm,) = bench.play(shifted(made(200), slice(100, None), Hardness=-10), gauge_delay=gauge_delay).raised(
        "quality"
    )
    assert alarm["suspects"] == [] and "No signal explains it" in alarm["text"]
    assert number(alarm) >= 100 and not bench.raised("process")


def test_an_alarm_clears_on_a_line_that_usually_runs_near_its_limit(model):
    line = with_limits(model.line, CompoundViscosity={"upper": 65})
    bench = Bench(model, line).play(made(200, Fault("PolymerViscosity", "step", 50, 10, end=80)))
    assert bench.told("quality")[-1]["state"] == "cleared"


def test_one_wild_reading_raises_nothing(bench):
    parts = made(200)
    row = np.flatnonzero(~np.isnan(parts.readings[:, -1]))[30]
    assert not bench.play(shifted(parts, row, Hardness=500)).raised()


def test_quality_alarms_need_no_readings(bench):
    parts = made(200, STIFF_POLYMER)
    bench.play(replace(parts, readings=parts.readings * np.nan))
    assert lead(bench.raised("quality")[0]) == "PolymerViscosity" and not bench.raised("system")


def features_of(model, signals):
    return [model.steady(signals[None, own])[0] for own in model.line.signal_columns]


def test_contributions_add_up_to_the_deviation(model):
    tracer = Tracer(model)
    features = features_of(model, made(120, STIFF_POLYMER).signals[-1])
    network = model.network.run_line([own[None] for own in features])[0].tolist()
    for index, output in enumerate(network):
        trace = tracer.trace(tracer.walk(features), index, estimate=output + 0.3, reading=output + 0.5)
        assert (trace.correction, trace.unexplained) == pytest.approx((0.3, 0.2), abs=1e-4)
        assert trace.usual + trace.deviation == pytest.approx(output + 0.5)
        for parts in (trace.stages.values(), trace.signals.values()):
            for total in (sum(part.began for part in parts), sum(part.acts for part in parts)):
                assert total + 0.5 == pytest.approx(trace.deviation, abs=1e-4)


def test_a_state_that_only_follows_is_charged_to_its_cause(model):
    tracer, names = Tracer(model), list(model.line.signals)
    change = 4.0 * (np.array(names) == "PolymerViscosity")
    walk = tracer.walk(features_of(model, model.usual.mean + model.usual.follow(change[None])[0]))
    hardness = list(model.line.quality).index("Hardness")
    trace = tracer.trace(walk, hardness, float(walk.estimate[hardness]))
    assert trace.signals["PolymerViscosity"].began == pytest.approx(trace.deviation, abs=1e-3)
    assert abs(trace.stages["extrusion"].acts) > 0.01 > 10 * abs(trace.stages["extrusion"].began)
