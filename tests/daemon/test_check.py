import threading
import zipfile
from types import SimpleNamespace

import pytest

from koopline_edge.checks.box import check_expiry, check_software
from koopline_edge.checks.plant import _beside_training
from koopline_edge.connectors.opcua.certificates import write_identity
from koopline_edge.discovery.probe import Finding
from koopline_trainer.simulator import demo_line
from koopline_trainer.simulator.players.opcua import site_source
from tests.support.broker import Mosquitto
from tests.support.chaos import TAG, Plc
from tests.support.daemon import command
from tests.support.history import small_line
from tests.support.seals import send_all, stage_messages


def check(daemon, *options):
    result = command("koopline-edge", "check", daemon.site_file, *options)
    assert result.stderr == ""
    rows = [
        (line[:5].strip(), *line[6:].split(": ", 1)) for line in result.stdout.split("\n\n")[0].splitlines()
    ]
    return result.returncode, {subject: (verdict, text) for verdict, subject, text in rows}


def test_a_tag_in_the_wrong_unit_is_the_one_failure_of_a_sound_site(mosquitto, plant, new_daemon):
    messages, checked = stage_messages(1), threading.Event()
    messages[0][1]["values"]["DumpTemperature"] = 284

    def produce():
        while not checked.wait(0.1):
            send_all(plant, messages)

    with Plc() as plc:
        source = site_source(demo_line().line, plc.url)
        source["tags"] = {TAG: source["tags"][TAG]}
        threading.Thread(target=produce, daemon=True).start()
        code, findings = check(new_daemon(mosquitto.port, sources=[source]), "--seconds", 30)
        checked.set()
    assert (code, [subject for subject, (verdict, _) in findings.items() if verdict == "FAIL"]) == (
        1,
        ["DumpTemperature"],
    )
    assert "284 is far from" in findings["DumpTemperature"][1]
    assert "°F for °C" in findings["DumpTemperature"][1]
    assert findings.keys() >= demo_line().line.signals.keys()
    assert (findings[f"the clock of {plc.url}"][0], findings["the messages' clock"][0]) == ("ok", "LOOK")
    assert findings["provider"][1].startswith("cpu")


def test_missing_rights_are_found_and_the_support_archive_holds_no_secret(tmp_path, new_daemon):
    (tmp_path / "rights").write_text("user box\ntopic read koopline/#\n")
    (tmp_path / "password").write_text("staple-battery\n")
    with Mosquitto(tmp_path, f"acl_file {tmp_path}/rights") as broker:
        daemon = new_daemon(
            broker.port, mqtt={"username": "box", "password": {"file": f"{tmp_path}/password"}}
        )
        daemon.site_file.write_text(daemon.site_file.read_text() + "# it is staple-battery\n")
        code, findings = check(daemon, "--seconds", 0.1, "--support", tmp_path / "support.zip")
    assert (code, findings["broker"][0], findings["broker rights"][0]) == (1, "ok", "FAIL")
    with zipfile.ZipFile(tmp_path / "support.zip") as archive:
        assert {"check.txt", "site.json", "model.json", "status.json.missing"} <= set(archive.namelist())
        assert not any(b"staple-battery" in archive.read(name) for name in archive.namelist())


@pytest.mark.parametrize(
    ("release", "packages", "expected"),
    [
        (
            "# R36 (release), REVISION: 4.3",
            {"onnxruntime": "1", "onnxruntime-gpu": "1", "numpy": "2.0"},
            [False, False],
        ),
        ("# R35 (release), REVISION: 5.0", {"onnxruntime": "1"}, [True, False]),
        ("# R38 (release), REVISION: 2.0", {"onnxruntime": "1"}, [True, None]),
        ("# R38 (release), REVISION: 2.0", {"onnxruntime-gpu": "1"}, [True, True]),
    ],
)
def test_conflicting_wheels_and_unsuitable_jetpacks_are_named(tmp_path, release, packages, expected):
    (tmp_path / "release").write_text(release)
    assert [finding.ok for finding in check_software(packages, tmp_path / "release")][1:] == expected


@pytest.mark.parametrize(("days", "verdict"), [(5, None), (400, True)])
def test_a_certificate_near_its_end_is_pointed_out(tmp_path, days, verdict):
    certificate = write_identity(tmp_path / "box.pem", tmp_path / "box.key", "box", days)
    assert check_expiry("box", certificate).ok is verdict


@pytest.mark.parametrize(
    ("aggregate", "verdicts"), [("last", [False, False]), ("max", [True, False]), ("std", [True, True])]
)
def test_a_tag_is_held_only_to_the_range_that_its_aggregate_implies(aggregate, verdicts):
    model = SimpleNamespace(
        line=small_line(signals={"Force": {"aggregate": aggregate}}),
        usual=SimpleNamespace(low=[90], mean=[100], high=[110]),
    )
    assert [_beside_training(Finding("Force", True, "", value), model).ok for value in (0, 999)] == verdicts
