"""A history of rows has the same running, enable and setpoint tags as the live line."""

import numpy as np
import polars as pl
import pytest

from koopline_edge.errors import UserError
from koopline_edge.tracking import Tracker
from koopline_trainer.history import read_history
from tests.support.history import parts_of, small_line, written

ROWS = pl.DataFrame(
    {
        "time": 1_700_000_000 + np.arange(5),
        "Speed": [10.1, 0, 0, 11.9, 12.1],
        "SpeedSP": [10, 10, 10, 12, 12],
        "Run": [1, 0, None, 1, 1],
        "Enable": [1, 1, 1, 1, 0],
    }
)
KEYS = {"signals": {"Speed": {"setpoint": "SpeedSP"}}, "running": "Run", "enable": "Enable"}


@pytest.mark.parametrize(
    ("rows", "time"),
    [(ROWS, "time"), (ROWS.drop("time"), None), (ROWS.unpivot(index="time").drop_nulls(), "time")],
    ids=["wide", "untimed", "long"],
)
def test_stops_make_no_parts_and_each_part_meets_its_own_setpoint_and_enable(tmp_path, rows, time):
    line = small_line(time=time, **KEYS)
    history = read_history(line, written(tmp_path, rows.write_csv()), need_quality=False)
    (exits,) = Tracker(line).process(list(history.events())).exits
    assert exits.signals.ravel().tolist() == [10.1, 11.9, 12.1]
    assert (exits.setpoints.ravel().tolist(), exits.enabled.tolist()) == ([10, 12, 12], [True, True, False])


def test_a_row_that_names_its_part_counts_during_a_stop(tmp_path):
    paths = written(tmp_path, ROWS.with_row_index("id").write_csv())
    assert len(parts_of(small_line(part="id", **KEYS), paths)) == 5


def test_a_line_that_never_ran_is_refused(tmp_path):
    with pytest.raises(UserError, match="Run says that the line never ran"):
        parts_of(small_line(**KEYS), written(tmp_path, ROWS.with_columns(Run=0).write_csv()))
