import os
import signal
import subprocess
import sys

import psutil

from tests.support.daemon import command
from tests.support.page import PageClient


def test_the_demo_traces_its_fault_and_brings_quality_back(tmp_path):
    demo = command(
        "koopline", "demo", "--once", env={**os.environ, "TMPDIR": str(tmp_path), "COLUMNS": "400"}
    )
    assert (demo.returncode, demo.stderr) == (0, "")
    healthy, _, rest = demo.stdout.partition("\n4. ")
    assert "P000010" in healthy
    first_alarm = next(line for line in rest.splitlines() if line.startswith("ALARM"))
    assert "CoreTemperature at curing" in first_alarm
    assert "ADVICE" in rest and "Quality is back" in rest
    assert not list(tmp_path.glob("koopline-demo-*"))


def test_the_pages_panel_drives_the_line_and_ctrl_c_leaves_no_process_file_or_traceback(tmp_path):
    with subprocess.Popen(
        [sys.executable, "-m", "koopline_trainer", "demo"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env={**os.environ, "TMPDIR": str(tmp_path)},
        start_new_session=True,
    ) as demo:

        def told(start):
            line = next((line for line in demo.stdout if line.startswith(start)), None)
            assert line, demo.stderr.read()
            return line

        page = PageClient(*told("The page: ").split()[-1].split("#token="))
        assert b"Koopline" in page.get("/").body
        told("P000030")
        page.post("/api/panel", {"name": "fault"})
        told("A magnetron weakens")
        told("ALARM")
        page.post("/api/panel", {"name": "follow", "on": True})
        told("ADVICE")
        children = psutil.Process(demo.pid).children()
        os.killpg(demo.pid, signal.SIGINT)
        _, errors = demo.communicate(timeout=60)
    assert (demo.returncode, errors) == (0, "")
    assert children and not any(child.is_running() for child in children)
    assert not list(tmp_path.glob("koopline-demo-*"))
