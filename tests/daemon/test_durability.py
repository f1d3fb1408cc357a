import signal
import time

import pytest

from tests.support.broker import Mosquitto
from tests.support.chaos import run_chaos
from tests.support.client import Client
from tests.support.relay import Relay
from tests.support.seals import LINE, by_part_and_stage, numbers, send_all, stage_messages
from tests.support.system_calls import intercepted
from tests.support.waiting import wait_until


def estimates_of(plant, count):
    wait_until(lambda: len(by_part_and_stage(plant.payloads("estimate/"))) >= count, 90, f"{count} estimates")
    return by_part_and_stage(plant.payloads("estimate/"))


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_parts_in_flight_and_feedback_survive_a_restart(mosquitto, plant, new_daemon, how):
    messages = stage_messages(100)
    undisturbed = new_daemon(mosquitto.port, "undisturbed").start()
    send_all(plant, messages)
    expected = estimates_of(plant, 300)
    undisturbed.stop()
    plant.received.clear()

    daemon = new_daemon(mosquitto.port).start()
    send_all(plant, messages[:151])
    estimates_of(plant, 151)
    daemon.stop(how)
    # The broker keeps these for the daemon, and some of them it has had before.
    send_all(plant, messages[140:])
    daemon.start()
    estimates = estimates_of(plant, 300)
    assert len({estimate["id"] for estimate in plant.payloads("estimate/")}) == 300
    for key, estimate in estimates.items():
        assert numbers(estimate) == pytest.approx(numbers(expected[key]), rel=1e-4)


def test_unsent_results_survive_a_kill_and_a_start_without_a_broker_and_drain_in_order(
    mosquitto, plant, new_daemon
):
    with Relay(mosquitto.port) as relay:
        daemon = new_daemon(relay.port).start()
        relay.swallow_uploads = True
        messages = stage_messages(100)
        send_all(plant, messages)
        daemon.wait_for_status(lambda status: status["scored"] == 300)
        daemon.kill()
        relay.refuse = True
        assert daemon.start(connected=False).ask("status")["store"]["unsent_bytes"] > 0
        assert plant.count("estimate/") == 0
        relay.refuse = relay.swallow_uploads = False
        estimates = plant.wait_for("estimate/", 300)
        daemon.wait_for_status(lambda status: status["store"]["unsent_bytes"] == 0)
    sent = [(payload["part"], topic.removeprefix("in/")) for topic, payload in messages]
    assert [(estimate["part"], estimate["stage"]) for estimate in estimates] == sent


def test_a_full_disk_leaves_estimates_flowing_and_shows_in_the_status(tmp_path, mosquitto, plant, new_daemon):
    flag = tmp_path / "full"
    daemon = new_daemon(
        mosquitto.port, environment=intercepted(tmp_path, DISK_FULL_WHILE_EXISTS=flag)
    ).start()
    messages = stage_messages(20)
    flag.touch()
    send_all(plant, messages[:31])
    estimates_of(plant, 31)
    assert "full" in daemon.ask("status")["store"]["failure"]
    flag.unlink()
    daemon.wait_for_status(lambda status: status["store"]["failure"] is None)
    daemon.kill()
    daemon.start()
    send_all(plant, messages[31:])
    assert {estimate["status"] for estimate in estimates_of(plant, 60).values()} == {"ok"}


def test_a_burst_on_a_slow_disk_is_spooled_and_nothing_is_lost(tmp_path, mosquitto, new_daemon):
    daemon = new_daemon(mosquitto.port, environment=intercepted(tmp_path, SYNC_MILLISECONDS=10)).start()
    with Client(mosquitto.port, LINE, topics=[]) as machines:
        send_all(machines, stage_messages(5000))
    status = daemon.wait_for_status(
        lambda status: status["scored"] == 15_000 and not status["store"]["unsent_bytes"]
    )
    assert status["store"]["inputs_lost"] == status["store"]["messages_lost"] == 0
    assert "dropped" not in mosquitto.log.read_text()


def test_a_damaged_database_is_set_aside_and_the_line_is_served(mosquitto, plant, new_daemon):
    daemon = new_daemon(mosquitto.port).start()
    daemon.stop()
    (daemon.state / "state.sqlite").write_bytes(b"damaged" * 1000)
    aside = daemon.start().ask("status")["store"]["damaged_database"]
    assert (daemon.state / aside / "state.sqlite").read_bytes() == b"damaged" * 1000
    send_all(plant, stage_messages(1))
    assert len(estimates_of(plant, 3)) == 3


def test_the_daemon_reconnects_to_a_broker_that_has_forgotten_it(tmp_path, new_daemon):
    with Mosquitto(tmp_path) as broker:
        daemon = new_daemon(broker.port).start()
        broker.stop()
        broker.start()
        daemon.wait_for_status(lambda status: status["broker"]["connections"] == 2)
        with Client(broker.port, LINE) as plant:
            send_all(plant, stage_messages(1))
            assert len(estimates_of(plant, 3)) == 3


def test_kills_restarts_and_cuts_lose_no_part_and_change_no_estimate(tmp_path, seals_model):
    outcome = run_chaos(tmp_path, seals_model, parts=1500, disruptions=8, seed=0)
    assert (outcome.missing, outcome.conflicting, outcome.expired_setpoints) == (0, 0, 0)
    assert outcome.estimates == 4500


def test_a_broker_outage_counts_against_no_part_s_deadline(mosquitto, plant, new_daemon):
    (topic, payload), *_ = stage_messages(1)
    (first, value), *others = payload["values"].items()
    with Relay(mosquitto.port) as relay:
        daemon = new_daemon(relay.port).start()
        plant.send(topic, {**payload, "values": {first: value}})
        daemon.wait_for_status(lambda status: status["tracking"]["in_flight"] == 1)
        relay.refuse = True
        relay.cut()
        plant.send(topic, {**payload, "values": dict(others)})
        # Longer than a part waits for its signals.
        time.sleep(6)
        relay.refuse = False
        assert [estimate["status"] for estimate in plant.wait_for("estimate/")] == ["ok"]


@pytest.mark.parametrize("version", ["5", "3.1.1"])
def test_a_huge_message_is_refused_once_and_the_next_is_served(mosquitto, plant, new_daemon, version):
    daemon = new_daemon(mosquitto.port, mqtt={"version": version}).start()
    send_all(plant, [("in/mixing", "x" * 17_000_000), *stage_messages(1)])
    estimates_of(plant, 3)
    status = daemon.ask("status")
    assert (status["inputs"]["malformed"], status["broker"]["connections"]) == (1, 1)


def test_a_link_that_drops_again_at_once_is_not_waited_for(mosquitto, plant, new_daemon):
    (topic, payload), *_ = stage_messages(1)
    with Relay(mosquitto.port) as relay:
        daemon = new_daemon(relay.port).start()
        relay.cut()
        daemon.wait_for_status(lambda status: status["broker"]["connections"] == 2)
        plant.send(topic, {**payload, "values": dict([*payload["values"].items()][:1])})
        daemon.wait_for_status(lambda status: status["tracking"]["in_flight"] == 1)
        relay.refuse = True
        relay.cut()
        status = daemon.wait_for_status(lambda status: status["scored"])
    assert status["estimates"]["stages"]["mixing"]["degraded"] == 1
