import numpy as np
import pytest

from benchmarks.alarms.playing import play
from koopline_edge.engine import Engine
from koopline_edge.estimation.model import Model
from koopline_trainer.training import train
from tests.support.data import DATA
from tests.support.tennessee import ONSET, parts_of, plant_line

FOLDER = DATA / "tep"


@pytest.mark.skipif(
    not FOLDER.exists(),
    reason="Put Russell, Chiang and Braatz's Tennessee Eastman runs in $KOOPLINE_DATA/tep",
)
@pytest.mark.parametrize("valves", ["state", "control"])
def test_tennessee_eastman_faults_stay_in_alarm_and_normal_rows_do_not(valves):
    line = plant_line(valves)
    model = Model(train(parts_of(line, np.loadtxt(FOLDER / "d00_te.dat")), effort=0.05))
    assert play(Engine(model), parts_of(line, np.loadtxt(FOLDER / "d00.dat").T)).in_alarm.mean() <= 0.01
    # In 4, 5 and 7 a valve makes up for the fault and quality recovers, which must not pass for a planned change.
    for fault in ("04", "05", "07", "19"):
        in_alarm = play(Engine(model), parts_of(line, np.loadtxt(FOLDER / f"d{fault}_te.dat"))).in_alarm
        assert in_alarm[ONSET:].mean() >= 0.95 and not in_alarm[:ONSET].any()
