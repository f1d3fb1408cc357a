"""The daemon's own export is a history for any line."""

from math import nan

import numpy as np
import pytest

from koopline_edge.config.line import Line
from koopline_edge.errors import UserError
from koopline_edge.events import label_code
from koopline_trainer.history import read_history
from tests.support.history import parts_of, small_line, written

HEADER = "koopline_part,koopline_time,koopline_advised,Speed,Temp,Width\n"
TRACKS = [
    (None, None),
    ({"every": "1s"}, {"after": "45s"}),
    ({"id": "Id", "done": "Count"}, {"fifo": "Exit"}),
]


def records(*rows):
    return HEADER + "".join(
        f"{part},2024-03-14T10:00:{second:02}.000000Z,,{values}\n" for part, second, values in rows
    )


def line_tracked_by(press, oven):
    stages = [
        {"name": "press", "track": press, "signals": {"Speed": {}}},
        {"name": "oven", "track": oven, "signals": {"Temp": {}}, "quality": {"Width": {}}},
    ]
    return Line.model_validate({"name": "test", "time": "time", "part": "serial", "stages": stages})


def table(parts):
    return np.hstack([parts.signals, parts.readings])


@pytest.mark.parametrize("tracks", TRACKS)
def test_each_row_is_a_part_however_the_line_is_tracked(tmp_path, tracks):
    line = line_tracked_by(*tracks)
    paths = written(tmp_path, records(("A", 0, "1,2,3"), ("B", 1, "4,,"), ("A", 2, "7,8,9")))
    parts = parts_of(line, paths)
    assert (parts.ids, read_history(line, paths, need_quality=True).notes) == (["A", "B", "A"], [])
    np.testing.assert_array_equal(table(parts), [[1, 2, 3], [4, nan, nan], [7, 8, 9]])


def test_equal_readings_of_recorded_parts_all_count(tmp_path):
    rows = [(f"P{row}", row, f"{row},0,{1.37 * (row // 5) ** 2}") for row in range(60)]
    assert np.isfinite(parts_of(small_line(), written(tmp_path, records(*rows))).readings).all()


def test_the_apostrophe_that_guards_a_spreadsheet_is_taken_off(tmp_path):
    line = small_line(signals={"Speed": {"categorical": True}, "-Temp": {}})
    parts = parts_of(line, written(tmp_path, records(("'=A", 0, "'-x,-2,3")).replace("Temp", "'-Temp")))
    assert (parts.ids, parts.signals.tolist()) == (["=A"], [[label_code("-x"), -2]])


def test_overlapping_exports_give_each_part_once_with_its_latest_reading(tmp_path):
    early, late = records(("A", 0, "1,2,3"), ("B", 1, "4,5,")), records(("B", 1, "4,5,6"), ("C", 2, "7,8,"))
    parts = parts_of(small_line(), written(tmp_path, late, early))
    np.testing.assert_array_equal(table(parts), [[1, 2, 3], [4, 5, 6], [7, 8, nan]])


@pytest.mark.parametrize("tracks", TRACKS)
def test_a_lab_file_adds_readings_to_recorded_parts(tmp_path, tracks):
    paths = written(tmp_path, records(("A", 0, "1,2,"), ("B", 1, "4,5,")), "serial,Width\nB,6\n")
    np.testing.assert_array_equal(parts_of(line_tracked_by(*tracks), paths).readings[:, 0], [nan, 6])


def test_records_follow_the_plants_own_history_and_give_way_where_both_have_a_part(tmp_path):
    own = "serial,time,Speed,Temp\nA,2024-03-14 10:00:00,1,2\nB,2024-03-14 10:00:01,4,5\n"
    paths = written(
        tmp_path, records(("B", 1, "4,5,"), ("C", 2, "7,8,")), own, "serial,Width\nA,3\nB,6\nC,9\n"
    )
    parts = parts_of(line_tracked_by(None, None), paths)
    assert (parts.ids, table(parts).tolist()) == (["A", "B", "C"], [[1, 2, 3], [4, 5, 6], [7, 8, 9]])


def test_records_follow_a_tracked_lines_log(tmp_path):
    log = "time,Id,Speed,Temp\n0,A,1,2\n5,0,,\n"
    parts = parts_of(small_line(track={"id": "Id"}), written(tmp_path, log, records(("B", 1, "4,5,6"))))
    np.testing.assert_array_equal(table(parts), [[1, 2, nan], [4, 5, 6]])


def test_a_signal_that_the_records_lack_is_named(tmp_path):
    with pytest.raises(UserError, match="no column or tag is named Force"):
        parts_of(small_line(signals=["Speed", "Force"]), written(tmp_path, records(("A", 0, "1,2,3"))))
