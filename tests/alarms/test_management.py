import json

import numpy as np
import pytest

from koopline_edge.engine import Engine
from koopline_edge.estimation.model import Model
from koopline_edge.events import JobResult
from koopline_trainer.simulator import Fault, demo_line, history
from koopline_trainer.training import train
from tests.alarms.bench import Bench, lead, made, shifted
from tests.support.client import Client
from tests.support.daemon import DaemonProcess, command
from tests.support.seals import LINE, send_all, stage_messages
from tests.support.waiting import wait_until

STIFF_POLYMER = Fault("PolymerViscosity", "step", 50, 14)


@pytest.fixture
def comes_and_goes():
    return made(600, *(Fault("HeaterLoad", "step", start, 5, end=start + 50) for start in (50, 250, 450)))


def marks(bench):
    return [(alarm["state"], alarm["acknowledged"], alarm["shelved"]) for alarm in bench.told("process")]


def test_an_acknowledged_alarm_stays_active_until_its_cause_goes(bench, comes_and_goes):
    (alarm,) = bench.play(comes_and_goes, slice(80)).active
    assert bench.command("acknowledge", alarm=alarm["alarm"]) is None
    assert bench.command("acknowledge", alarm=alarm["alarm"]) is None
    assert (bench.active[0]["acknowledged"], bench.active[0]["by"]) == (True, "ann")
    bench.play(comes_and_goes, slice(80, 280))
    assert marks(bench) == [
        ("active", False, False),
        ("active", True, False),
        ("cleared", True, False),
        ("active", False, False),
    ]
    assert len({told["alarm"] for told in bench.told()}) == 2
    assert all(message.retain == (message.topic == "alarms") for message in bench.messages)


def test_an_alarm_that_cleared_unseen_can_still_be_acknowledged(bench, comes_and_goes):
    bench.play(comes_and_goes, slice(200))
    assert "has cleared" in bench.command("shelve", alarm="a1", seconds=60)
    assert bench.command("acknowledge", alarm="a1") is None
    assert marks(bench)[1:] == [("cleared", False, False), ("cleared", True, False)]


def test_a_shelf_holds_the_cause_for_its_time_and_no_longer(bench, comes_and_goes):
    bench.play(comes_and_goes, slice(80)).command("shelve", alarm="a1", seconds=400)
    bench.restart()
    bench.play(comes_and_goes, slice(80, None))
    assert [(alarm["change"], alarm["shelved"]) for alarm in bench.told("process")] == [
        ("raised", False),
        ("shelved", True),
        ("cleared", True),
        ("raised", True),
        ("unshelved", False),
        ("cleared", False),
        ("raised", False),
        ("cleared", False),
    ]
    assert bench.told()[4]["time"] == bench.told()[1]["shelved_until"]


def test_a_shelved_alarm_can_be_brought_back_early(bench, comes_and_goes):
    bench.play(comes_and_goes, slice(80)).command("shelve", alarm="a1", seconds=3600)
    assert bench.command("unshelve", alarm="a1") is None
    assert marks(bench)[-1] == ("active", False, False)


@pytest.mark.parametrize(
    ("action", "arguments", "reason"),
    [
        ("acknowledge", {"alarm": "a9"}, "Active now: replay-a1"),
        ("acknowledge", {}, "There is no alarm"),
        ("acknowledge", {"alarm": ["a1"]}, "There is no alarm"),
        ("unshelve", {"alarm": "a1"}, "cannot be unshelved"),
        *(
            ("shelve", {"alarm": "a1", "seconds": bad}, "at most 28800 s")
            for bad in (None, "1h", 0, 1e9, np.nan)
        ),
    ],
)
def test_a_command_that_cannot_be_done_is_refused_and_changes_nothing(
    bench, comes_and_goes, action, arguments, reason
):
    before = bench.play(comes_and_goes, slice(60)).engine.alarms.snapshot()["register"]
    assert reason in bench.command(action, **arguments)
    assert bench.engine.alarms.snapshot()["register"] == before and not before["shelves"]


def test_a_quality_alarm_waits_for_its_trace_even_over_a_restart(model):
    bench = Bench(model, inline_jobs=False).play(made(80, STIFF_POLYMER))
    assert not bench.told("quality")
    bench.restart()
    (job,) = (job for job in bench.jobs if job.owner == "alarms")
    for _ in range(2):
        bench.feed(JobResult(bench.clock, job.owner, job.key, job.work()))
    (alarm,) = bench.told("quality")
    assert lead(alarm) == "PolymerViscosity" and "Most likely cause" in alarm["text"]


def test_an_alarm_whose_trace_failed_goes_out_even_if_it_has_ended(model):
    bench = Bench(model, inline_jobs=False).play(made(200, Fault("PolymerViscosity", "step", 50, 14, end=80)))
    (job,) = (job for job in bench.jobs if job.owner == "alarms")
    bench.feed(JobResult(bench.clock, job.owner, job.key, None))
    assert [alarm["state"] for alarm in bench.told("quality")] == ["active", "cleared"]
    assert "could not be traced" in bench.told("quality")[0]["text"]


@pytest.mark.parametrize("cut", [1, 13])
def test_neither_cutting_a_batch_nor_restarting_changes_an_alarm(model, cut):
    simulation_faults = (Fault("PolymerViscosity", "step", 40, 14, end=70), Fault("HeaterLoad", "stuck", 130))
    parts = shifted(made(200, *simulation_faults), slice(90, 120), Humidity=np.nan)
    parts.readings[100:170] = np.nan
    parts.time[:] = parts.time[:, :1]
    parts.time[180:] += 100_000_000
    whole, pieces = Bench(model).play(parts), Bench(model)
    for start in range(0, len(parts), cut):
        pieces.play(parts, slice(start, start + cut))
        if start % 13 == 0:
            pieces.restart()
    assert {alarm["kind"] for alarm in whole.told()} == {"quality", "process", "system"}
    keys = ("id", "alarm", "change", "time", "part", "text")
    assert [[alarm[key] for key in keys] for alarm in pieces.told()] == [
        [alarm[key] for key in keys] for alarm in whole.told()
    ]
    for topic in ("estimate/mixing", "estimate/curing"):
        assert [e["alarms"] for e in pieces.payloads(topic)] == [e["alarms"] for e in whole.payloads(topic)]


def swap(bench, model):
    """The new engine has followed the same parts, as one does while it warms up."""
    previous, state = bench.engine.alarms, bench.engine.snapshot()
    bench.engine = Engine(model)
    bench.engine.tracker.restore(state["line"]["tracker"])
    bench.engine.alarms.take_over(previous, state["line"]["next_order"], bench.clock)
    bench.messages += bench.engine.resume().messages


def test_alarms_carry_over_to_a_new_model_and_clear_if_it_finds_nothing(model):
    new_heater = Fault("HeaterLoad", "step", 0, 5)
    retrained = Model(train(history(demo_line(), 1500, 2, [new_heater]).parts, effort=0.05))
    scatter = np.random.default_rng(0).choice([-2.5, 2.5], 150)
    parts = shifted(
        made(400, new_heater, Fault("MixerPower", "stuck", 100)), slice(50, 200), Hardness=scatter
    )
    parts.time[:] = parts.time[:, :1]
    bench = Bench(model).play(parts, slice(200))
    (stuck,) = (alarm["alarm"] for alarm in bench.active if "stuck" in alarm["text"])
    bench.command("acknowledge", alarm=stuck)
    assert len(bench.active) == 3
    swap(bench, retrained)
    assert bench.told("system")[-1]["by"] == "new model" and len(bench.active) == 2
    bench.play(parts, slice(200, None))
    assert [(alarm["alarm"], alarm["acknowledged"]) for alarm in bench.active] == [(stuck, True)]


def test_an_operator_attends_to_the_daemons_alarm_and_explains_its_part(seals_model, mosquitto, tmp_path):
    with (
        Client(mosquitto.port, LINE) as client,
        DaemonProcess(tmp_path / "box", seals_model, mosquitto.port, alarms={"silent_after": "1h"}) as daemon,
    ):

        def latest():
            return [alarm for alarm in client.payloads("alarm") if alarm.get("kind") == "quality"]

        send_all(client, stage_messages(70, faults=[STIFF_POLYMER]))
        alarm = wait_until(latest, 60, lambda: "a quality alarm")[0]
        client.wait_for("estimate/curing", 70)
        assert command("koopline-edge", "acknowledge", daemon.site_file, alarm["alarm"]).returncode == 0
        assert (
            command("koopline-edge", "shelve", daemon.site_file, alarm["alarm"], "--for", "10min").returncode
            == 0
        )
        wait_until(lambda: latest()[-1]["shelved"], 60, lambda: "the alarm to be shelved")
        assert "acknowledged" in [told["change"] for told in latest()]
        refused = command("koopline-edge", "shelve", daemon.site_file, alarm["alarm"], "--for", "soon")
        assert refused.returncode == 1 and "such as" in refused.stderr
        explained = command("koopline-edge", "explain", daemon.site_file, alarm["part"], "--json")
        trace = next(
            trace for trace in json.loads(explained.stdout)["traces"] if trace["index"] == alarm["quality"][0]
        )
        assert lead(trace["finding"]) == lead(alarm) == "PolymerViscosity"
    stopped = command("koopline-edge", "explain", alarm["part"], cwd=daemon.site_file.parent)
    assert "Suspects: PolymerViscosity at mixing" in stopped.stdout
