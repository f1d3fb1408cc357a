import json
import os
import signal
import socket
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

from koopline_edge.control import ask
from koopline_edge.errors import UserError
from koopline_edge.store.records import find_part
from tests.support.daemon import command
from tests.support.seals import STAGES, by_part_and_stage, send_all, stage_messages
from tests.support.waiting import wait_until


def last_state(plant):
    return [status["state"] for status in plant.payloads("status")][-1:]


@pytest.mark.parametrize("version", ["5", "3.1.1"])
def test_every_part_gets_an_estimate_at_every_stage(mosquitto, plant, new_daemon, version):
    daemon = new_daemon(mosquitto.port, mqtt={"version": version}).start()
    send_all(plant, stage_messages(50))
    estimates = plant.wait_for("estimate/", 150)
    assert len(by_part_and_stage(estimates)) == len({estimate["id"] for estimate in estimates}) == 150
    first = estimates[0]
    assert (first["part"], first["stage"], first["time"]) == ("P000000", "mixing", "2026-01-05T06:00:00.000Z")
    assert (first["status"], first["late"], first["alarms"]) == ("ok", False, [])
    viscosity = first["quality"]["CompoundViscosity"]
    assert 50 < viscosity["low"] < viscosity["value"] < viscosity["high"] < 70
    assert 0 <= viscosity["p_out"] < 0.1
    assert list(first["forecast"]) == ["Width", "Hardness", "Porosity"]
    story = find_part(daemon.state, "P000003")
    assert [STAGES[row["stage"]] for row in story["exits"]] == list(STAGES)
    assert len(story["readings"]) == 3


def test_malformed_messages_are_counted_and_skipped_with_a_bounded_log(mosquitto, plant, new_daemon):
    daemon = new_daemon(mosquitto.port).start()
    send_all(plant, [("in/mixing", b"{not json")] * 200 + [("in/nowhere", {})] + stage_messages(1))
    assert len(plant.wait_for("estimate/", 3)) == 3
    assert daemon.ask("status")["inputs"]["malformed"] == 201
    assert 1 <= daemon.log.count("malformed") <= 5


def test_messages_past_the_rate_limit_are_counted(mosquitto, plant, new_daemon):
    daemon = new_daemon(mosquitto.port, mqtt={"max_rate": 1}).start()
    send_all(plant, stage_messages(100))
    assert (
        daemon.wait_for_status(lambda status: status["inputs"]["messages"] == 300)["inputs"]["over_rate"]
        > 200
    )


def test_status_goes_from_online_to_stopped_or_by_the_will_to_offline(mosquitto, plant, new_daemon):
    daemon = new_daemon(mosquitto.port).start()
    wait_until(lambda: last_state(plant) == ["online"])
    shown = command("koopline-edge", "status", daemon.site_file, "--json")
    assert json.loads(shown.stdout)["state"] == "online"
    assert daemon.stop() == 0
    wait_until(lambda: last_state(plant) == ["stopped"])
    absent = command("koopline-edge", "status", daemon.site_file)
    assert (absent.returncode, "No daemon is running" in absent.stderr) == (1, True)
    daemon.start().kill()
    wait_until(lambda: last_state(plant) == ["offline"])


def test_a_second_daemon_on_the_same_folder_is_refused(mosquitto, new_daemon):
    daemon = new_daemon(mosquitto.port, "longer than a socket's path may be " * 4).start()
    second = command("koopline-edge", "run", daemon.site_file)
    assert (second.returncode, second.stderr.count("\n")) == (1, 1)
    assert "Another daemon is using" in second.stderr
    assert daemon.ask("status")["broker"]["connections"] == 1


def test_commands_work_from_a_folder_that_cannot_be_opened(monkeypatch, mosquitto, new_daemon):
    daemon = new_daemon(mosquitto.port).start()
    with TemporaryDirectory() as short:
        site_file = Path(short, "site.yaml")
        site_file.write_text(daemon.site_file.read_text())
        Path(short, "state").symlink_to(daemon.state)
        # Root may open any folder, so the test takes away the means instead.
        monkeypatch.delattr(os, "chdir")
        assert ask(site_file, "status")["state"] == "online"


def test_a_wrong_model_file_is_one_line_without_a_traceback(tmp_path):
    (tmp_path / "model.koop").write_text("not a zip")
    (tmp_path / "site.yaml").write_text("model: model.koop\nstate: state\nmqtt: {port: 1}\n")
    result = command("koopline-edge", "run", tmp_path / "site.yaml")
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "model.koop is damaged or not a model" in result.stderr


def test_a_stalled_daemon_fails_the_health_check_and_stops_feeding_the_watchdog(mosquitto, new_daemon):
    name = f"koopline-test-{os.getpid()}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind("\0" + name)
        systemd.settimeout(30)
        daemon = new_daemon(mosquitto.port, environment={"NOTIFY_SOCKET": "@" + name}).start()
        assert [systemd.recv(100), systemd.recv(100)] == [b"READY=1", b"WATCHDOG=1"]
    daemon.process.send_signal(signal.SIGSTOP)
    with pytest.raises(UserError, match="did not answer"):
        daemon.ask("status", seconds=0.3)


def test_commands_are_recorded_with_their_user_and_outcome(mosquitto, new_daemon):
    daemon = new_daemon(mosquitto.port).start()
    with pytest.raises(UserError, match="no command"):
        daemon.ask("explode", {"how": "now"})
    (entry,) = map(json.loads, command("koopline-edge", "audit", daemon.site_file).stdout.splitlines())
    assert (entry["action"], entry["arguments"]) == ("explode", {"how": "now"})
    assert entry["user"] and "no command" in entry["refused"]
    assert (daemon.state / "control.sock").stat().st_mode & 0o077 == daemon.state.stat().st_mode & 0o077 == 0
