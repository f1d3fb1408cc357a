"""`stored/state-1.zip` is a state folder of schema 1, whose model and snapshot have none of the optional keys.

Its simulated line made 260 parts. A change of density became the new normal, and a vibration was acknowledged.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from koopline_edge.config.site import Site
from koopline_edge.daemon.intake import Intake
from koopline_edge.daemon.pipeline import Pipeline
from koopline_edge.store.models import ModelShelf


def test_a_stored_state_folder_opens_whole_and_runs_on(tmp_path):
    shutil.unpack_archive(Path(__file__).parent / "stored/state-1.zip", tmp_path)
    site = Site.model_validate({"model": tmp_path / "unused.koop", "state": tmp_path, "mqtt": {}})
    pipeline = Pipeline(site, ModelShelf(site).seed().current)
    pipeline.begin()
    alarms = pipeline.engine.status()["alarms"]
    assert [(alarm["acknowledged"], "Vibration" in alarm["text"]) for alarm in alarms["active"]] == [
        (True, True)
    ]
    assert alarms["new_normal"]["Density"] == pytest.approx(0.1)

    intake = Intake(site, pipeline.engine.line, pipeline.last_arrival)
    usual = {"Density": 1.3, "Viscosity": 300, "Speed": 10, "Current": 70, "Pressure": 405, "Jacket": 60}
    for number, noise in enumerate(np.random.default_rng(0).normal(size=60)):
        values = {
            name: value + 0.01 * noise * (name not in ("Density", "Viscosity"))
            for name, value in usual.items()
        }
        payload = {"part": f"Q{number}", "values": {**values, "Vibration": noise}}
        intake.message("koopline/extruder/in/die", json.dumps(payload).encode(), False)
    output = pipeline.step(intake.take(), intake.clock.read())
    assert sum(message.topic == "estimate/die" for message in output.messages) == 60
    assert pipeline.engine.status()["alarms"]["active"] == []
