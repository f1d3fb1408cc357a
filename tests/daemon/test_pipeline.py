import json
import sqlite3
from collections import Counter
from itertools import islice
from unittest.mock import Mock

import numpy as np
import pytest

from koopline_edge.config.site import Site
from koopline_edge.daemon import intake as intakes
from koopline_edge.daemon import publisher as publishers
from koopline_edge.daemon.intake import ArrivalClock, Intake
from koopline_edge.daemon.pipeline import Pipeline
from koopline_edge.daemon.service import Daemon
from koopline_edge.daemon.spool import Spool
from koopline_edge.estimation import model as models
from koopline_edge.events import Command, JobResult, PartValues, Samples
from koopline_edge.store import store as stores
from koopline_edge.store.journal import decode_events
from koopline_edge.store.log import Log
from koopline_edge.store.models import ModelShelf
from koopline_edge.store.records import read_log
from koopline_edge.times import SECOND, now, parse_time
from tests.support.seals import stage_messages


@pytest.fixture
def start(tmp_path, seals_model):
    def started(**settings):
        site = Site.model_validate({"model": seals_model, "state": tmp_path, "mqtt": {}, **settings})
        pipeline = Pipeline(site, ModelShelf(site).seed().current)
        pipeline.begin()
        return pipeline, Intake(site, pipeline.engine.line, 0)

    return started


def batches(intake, messages):
    for topic, payload in messages:
        intake.message(f"koopline/seals/{topic}", json.dumps(payload).encode(), False)
    return intake.take()


def estimates(output):
    return [
        json.loads(message.payload) for message in output.messages if message.topic.startswith("estimate/")
    ]


def test_spooled_inputs_survive_a_restart_and_give_late_estimates_once_they_are_old(start):
    pipeline, intake = start()
    fresh = pipeline.step(batches(intake, stage_messages(500)), now())
    assert [estimate["late"] for estimate in estimates(fresh)] == [False] * 1000

    pipeline, _ = start()
    old = pipeline.step([], now() + 60 * SECOND)
    assert not pipeline.has_work
    assert [estimate["late"] for estimate in estimates(old)] == [True] * 500
    assert not [message for message in old.messages if message.topic.startswith("setpoint/")]


def setpoints_from(pipeline, intake, messages, waited=0):
    """Each job's result comes with the next message."""
    sent = []
    for message in messages:
        (events,) = batches(intake, [message])
        Spool(pipeline.store).put(events, intake.clock.read() - waited)
        output = pipeline.step([], intake.clock.read())
        for job in output.jobs:
            intake.add(JobResult(0, job.owner, job.key, job.work()))
        sent += [each for each in output.messages if each.topic.startswith("setpoint/")]
    return sent


def test_only_setpoints_that_went_out_count_as_sent_after_a_backlog_and_after_a_restart(start):
    pipeline, intake = start()
    messages = iter(stage_messages(120))
    sent = setpoints_from(pipeline, intake, islice(messages, 90))
    assert not setpoints_from(pipeline, intake, islice(messages, 150), waited=60 * SECOND)
    advice = pipeline.engine.status()["advice"]
    assert advice["counts"].get("line_sent", 0) + advice["counts"].get("part_sent", 0) == len(sent) > 0
    assert "late" in advice["silence"]

    pipeline, _ = start()
    assert pipeline.engine.status()["advice"] == advice
    assert setpoints_from(pipeline, intake, messages)
    assert start()[0].engine.status()["advice"] == pipeline.engine.status()["advice"]


def test_a_state_that_is_slow_to_save_is_not_saved_at_each_backlog(start, monkeypatch):
    pipeline, intake = start()
    monkeypatch.setattr("koopline_edge.daemon.pipeline._QUICK_SNAPSHOT", 0.0)
    pipeline.engine.snapshot = Mock(wraps=pipeline.engine.snapshot)
    monkeypatch.setattr(pipeline, "_snapshot_is_due", lambda: False)
    for number, message in enumerate(stage_messages(4)):
        setpoints_from(pipeline, intake, [message], waited=number % 2 * 60 * SECOND)
    assert not pipeline.engine.snapshot.called


def test_a_job_whose_result_waited_in_a_backlog_gives_no_advice(start):
    pipeline, intake = start()
    messages = iter(stage_messages(100))
    while pipeline.engine.status()["advice"]["silence"] != "A job is running.":
        setpoints_from(pipeline, intake, islice(messages, 1))
    assert not setpoints_from(pipeline, intake, islice(messages, 1), waited=60 * SECOND)
    assert not pipeline.engine.status()["advice"]["counts"]


def test_a_full_spool_sheds_and_counts_and_still_brings_each_tag_up_to_date(start):
    pipeline, intake = start(storage={"max_size": "1MB"})
    flood = batches(intake, [*stage_messages(2000), ("in/mixing", {"values": {"Humidity": 61}})])
    scored = len(estimates(pipeline.step(flood, now())))
    while pipeline.has_work:
        scored += len(estimates(pipeline.step([], now())))
    assert 0 < scored < 6000
    assert scored + pipeline.store.status()["inputs_lost"] == 6001

    inputs = pipeline.store.inputs
    position = inputs.end
    pipeline.step(batches(intake, [("in/mixing", {"values": {"RotorSpeed": 45}})]), now())
    caught_up = decode_events(pipeline.store.read(inputs, position).body)[0]
    assert isinstance(caught_up, Samples) and caught_up.initial
    assert caught_up.value.tolist() == [61]


def test_a_backlog_of_small_batches_drains_while_more_keep_coming(start):
    pipeline, intake = start()
    small = [batch for message in stage_messages(110) for batch in batches(intake, [message])]
    scored = len(estimates(pipeline.step(small[:320], now())))
    for batch in small[320:]:
        scored += len(estimates(pipeline.step([batch], now())))
    assert (scored, pipeline.has_work) == (330, False)


def impossible_row():
    """No decoder would make a row for a stage that does not exist."""
    stamp = np.array([now()])
    return PartValues(stamp, stamp, np.array([9]), ["X"], {9: np.zeros((1, 1))})


def test_a_batch_that_breaks_the_engine_is_kept_aside_and_the_line_goes_on(start, tmp_path):
    pipeline, intake = start()
    messages = stage_messages(3)
    pipeline.step(batches(intake, messages[:4]), now())
    scrap = Command(now(), "scrap", {"part": "X"}, "operator")
    ((command, refusal),) = pipeline.step([[impossible_row(), scrap]], now()).commands
    assert command == scrap and "Give it again" in refusal
    after = estimates(pipeline.step(batches(intake, messages[4:]), now()))
    assert [estimate["status"] for estimate in after] == ["ok"] * 5
    (kept,) = tmp_path.glob("failed-batch-*")
    assert (pipeline.failed_batches, decode_events(kept.read_bytes())[0].part) == (1, ["X"])
    assert [entry["refused"] for _, entry in read_log(tmp_path, "audit")] == [refusal]
    assert start()[0].engine.status()["estimates"] == pipeline.engine.status()["estimates"]


def test_inputs_that_the_disk_does_not_give_back_at_first_are_waited_for(start, monkeypatch):
    pipeline, intake = start()
    pipeline.step(batches(intake, stage_messages(500)), now())
    pipeline, _ = start()
    with monkeypatch.context() as patch:
        patch.setattr(Log, "on_disk", failing_read)
        assert not estimates(pipeline.step([], now())) and not pipeline.has_work
    assert len(estimates(pipeline.step([], now()))) == 500


def test_an_entry_that_stays_unreadable_is_counted_and_those_after_it_go_ahead(start, monkeypatch):
    pipeline, intake = start()
    pipeline.step(batches(intake, stage_messages(1000)), now())
    pipeline, _ = start()
    inputs, read = pipeline.store.inputs, Log.on_disk
    bad = pipeline.store.read(inputs, inputs.cursor)
    monkeypatch.setattr(
        Log,
        "on_disk",
        lambda log, database, at: failing_read() if at == bad.position else read(log, database, at),
    )
    monkeypatch.setattr(stores, "_UNREADABLE_SECONDS", 0)
    assert len(estimates(pipeline.step([], now()))) >= 990
    assert pipeline.store.status()["unreadable_bytes"] == bad.size


def failing_read(*arguments):
    raise sqlite3.OperationalError("disk I/O error")


def test_a_setpoint_expires_by_the_box_s_clock_when_arrivals_run_ahead_of_it(start):
    pipeline, intake = start(advice={"expires": 60})
    intake.clock.last = now() + 3600 * SECOND
    sent = []
    for message in stage_messages(400):
        output = pipeline.step(batches(intake, [message]), intake.clock.read())
        for job in output.jobs:
            intake.add(JobResult(0, job.owner, job.key, job.work()))
        if sent := [each for each in output.messages if each.topic.startswith("setpoint/")]:
            break
        assert not any(estimate["late"] for estimate in estimates(output))
    left = parse_time(json.loads(sent[0].payload)["expires"]) - now()
    assert 0 < left < 1800 * SECOND
    assert sent[0].expires - intake.clock.read() == pytest.approx(left / 2, abs=SECOND)


@pytest.mark.parametrize(
    ("set_back_before", "box_moves", "is_sent"),
    [(3600, 0, True), (3600, 3000, False), (3600, 3601, False), (0, -3600, False)],
    ids=["at once", "down past its life", "down until the clocks meet", "set back since"],
)
def test_a_restart_with_the_clock_set_back_sends_a_queued_setpoint_only_within_its_life(
    start, monkeypatch, set_back_before, box_moves, is_sent
):
    pipeline, intake = start()
    intake.clock.last = now() + set_back_before * SECOND
    next(filter(None, (setpoints_from(pipeline, intake, [message]) for message in stage_messages(400))))
    for module in (intakes, publishers):
        monkeypatch.setattr(module, "now", lambda: now() + box_moves * SECOND)
    pipeline, _ = start()
    connection = Mock(room=1, sent=0, confirmed=0, refusals=[])
    publisher = publishers.Publisher(pipeline.store, connection, "", Counter())
    publisher.send(ArrivalClock(pipeline.last_arrival).read())
    kinds = {call.args[0].partition("/")[0] for call in connection.publish.call_args_list}
    assert "estimate" in kinds and ("setpoint" in kinds) == is_sent


def test_a_first_start_loads_the_model_once(tmp_path, seals_model, monkeypatch):
    monkeypatch.setattr(models, "Network", load := Mock(wraps=models.Network))
    Daemon(Site.model_validate({"model": seals_model, "state": tmp_path, "mqtt": {}}))
    assert load.call_count == 1


def test_arrivals_never_go_back_when_the_clock_is_set_back(monkeypatch):
    clock = ArrivalClock(0)
    before = clock.read()
    monkeypatch.setattr(intakes, "now", lambda: before - 3600 * SECOND)
    readings = [clock.read() for _ in range(1000)]
    assert readings[0] >= before
    assert np.all(np.diff(readings) >= 0)
