"""The installer on kits that hold a one-file stand-in for Koopline. benchmarks/install.sh tries a real kit."""

import ensurepip
import os
import platform
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.data import ROOT


def make_kit(folder, version, service=""):
    shutil.copytree(ROOT / "deploy" / "kit", folder)
    (folder / "wheels").mkdir()
    pips = [
        *Path(ensurepip.__file__).parent.glob("_bundled/pip-*.whl"),
        *Path("/usr/share/python-wheels").glob("pip-*"),
    ]
    shutil.copy(pips[0], folder / "wheels")
    about = f"koopline-{version}.dist-info"
    with zipfile.ZipFile(folder / "wheels" / f"koopline-{version}-py3-none-any.whl", "w") as wheel:
        wheel.writestr("koopline_edge/daemon/service.py", f"{service}\ndef main(): print({version})")
        wheel.writestr(f"{about}/METADATA", f"Metadata-Version: 2.1\nName: koopline\nVersion: {version}\n")
        wheel.writestr(f"{about}/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr(
            f"{about}/entry_points.txt",
            "[console_scripts]\nkoopline-edge = koopline_edge.daemon.service:main",
        )
        wheel.writestr(f"{about}/RECORD", "")
    (folder / "requirements-{}.{}.txt".format(*sys.version_info)).write_text("koopline\n")
    (folder / "MACHINE").write_text(platform.machine())
    subprocess.run("sha256sum wheels/* *.* MACHINE > SHA256SUMS", shell=True, cwd=folder, check=True)
    return folder / "install.sh"


@pytest.fixture
def box(tmp_path):
    environment = {"PATH": os.environ["PATH"], "ROOT": str(tmp_path / "box"), "PYTHON": sys.executable}
    return lambda *command: subprocess.run(command, env=environment, capture_output=True, text=True)


def test_an_upgrade_keeps_settings_and_state_and_can_be_repeated_and_undone(tmp_path, box):
    def version():
        return box(tmp_path / "box/usr/local/bin/koopline-edge").stdout.strip()

    first, second = make_kit(tmp_path / "first", 1), make_kit(tmp_path / "second", 2)
    assert box("bash", first, "press").returncode == 0
    site, state = tmp_path / "box/etc/koopline/press/site.yaml", tmp_path / "box/var/lib/koopline/press"
    assert (version(), f"state: {state}\n" in site.read_text()) == ("1", True)
    assert "no earlier release" in box("bash", first, "--rollback").stderr
    site.write_text("edited")
    (state / "kept").touch()

    for _ in range(2):
        assert box("bash", second, "press").returncode == 0
        assert (version(), site.read_text(), (state / "kept").exists()) == ("2", "edited", True)
    broken = box("bash", make_kit(tmp_path / "broken", 3, "raise ImportError"))
    assert (broken.returncode, "Nothing was changed" in broken.stderr, version()) == (1, True, "2")
    assert box("bash", tmp_path / "box/opt/koopline/current/install.sh", "--rollback").returncode == 0
    assert version() == "1"


def test_a_damaged_kit_or_an_unusable_line_name_installs_nothing(tmp_path, box):
    installer = make_kit(tmp_path / "kit", 1)
    assert "Name a line" in box("bash", installer, "../etc").stderr
    next(installer.parent.glob("wheels/koopline*")).write_bytes(b"half a copy")
    assert "damaged or incomplete" in box("bash", installer, "press").stderr
    assert not (tmp_path / "box/opt/koopline/current").exists()
