"""Wide, long and per-tag files, alone or joined."""

from math import inf, nan

import numpy as np
import pytest

from koopline_edge.config.line import Line
from koopline_edge.errors import UserError
from koopline_trainer.history import read_history
from tests.support.history import assert_same_parts, parts_of, samples_of, small_line, stamps, written

NAMES = ("Speed", "Temp", "Width")
TIMES = [f"2024-03-14T10:00:{second:02}" for second in range(30)]
VALUES = np.random.default_rng(0).normal(50, 10, (30, 3)).round(2)
LONG = [
    (name, time, value)
    for time, row in zip(TIMES, VALUES, strict=True)
    for name, value in zip(NAMES, row, strict=True)
]


def text(header, rows):
    return "".join(
        ",".join(map(str, row)) + "\n" for row in ([header.split(",")] if header else []) + list(rows)
    )


def wide(columns=(0, 1, 2), rows=range(30)):
    return text(
        ",".join(["time", *(NAMES[column] for column in columns)]),
        ([TIMES[row], *VALUES[row, list(columns)]] for row in rows),
    )


def shuffled(rows):
    return [rows[place] for place in np.random.default_rng(1).permutation(len(rows))]


PAIRS = [[cell for value in row for cell in (time, value)] for time, row in zip(TIMES, VALUES, strict=True)]
EXPORTS = {
    "shuffled rows": [wide(rows=shuffled(range(30)))],
    "long": [text("TagName,Timestamp,Value", LONG)],
    "long and shuffled": [text("tag,time,value", shuffled(LONG))],
    "long with other names": [text("Messstelle,time,Zahl", LONG)],
    "long without a header": [text("", ([*row, 192, 7] for row in LONG))],
    "a time for each tag": [text("Time,Speed,Time,Temp,Time,Width", PAIRS)],
    "a time after each tag": [text("Width,Time,Temp,Time,Speed,Time", (row[::-1] for row in PAIRS))],
    "tags over time and value": ["Speed,,Temp,,Width,\n" + text("Time,Value,Time,Value,Time,Value", PAIRS)],
    "one file after another": [wide(rows=range(20, 30)), wide(rows=range(20))],
    "files that overlap": [wide(rows=range(20)), wide(rows=range(10, 30))],
    "a file for each column": [wide([2]), wide([0]), wide([1])],
    "long signals and a wide lab file": [
        text("tag,time,value", (row for row in LONG if row[0] != "Width")),
        wide([2]),
    ],
}


def two_stages(**keys):
    stages = [
        {"name": "press", "signals": {"Force": {}}},
        {"name": "oven", "signals": {"Heat": {}}, "quality": {"Gloss": {}}},
    ]
    return Line.model_validate({"name": "test", "part": "id", "stages": stages, **keys})


@pytest.mark.parametrize("form", EXPORTS)
def test_each_layout_gives_the_wide_files_result(tmp_path, form):
    expected = parts_of(small_line(), written(tmp_path, wide()))
    np.testing.assert_array_equal(np.hstack([expected.signals, expected.readings]), VALUES)
    assert_same_parts(parts_of(small_line(), written(tmp_path, *EXPORTS[form])), expected)


def test_rows_with_the_same_time_are_separate_parts_in_either_layout(tmp_path):
    for content in (
        text("time,Speed,Temp", [(TIMES[0], 1, 5), (TIMES[0], 2, 6)]),
        text(
            "tag,time,value",
            [(tag, TIMES[0], value) for tag, value in (("Speed", 1), ("Temp", 5), ("Speed", 2), ("Temp", 6))],
        ),
    ):
        assert parts_of(small_line(), written(tmp_path, content)).signals.tolist() == [[1, 5], [2, 6]]


def test_in_a_long_file_signals_latch_and_readings_do_not(tmp_path):
    rows = [("Speed", time, row) for row, time in enumerate(TIMES[:4])]
    rows += [("Temp", TIMES[0], 7), ("Temp", TIMES[3], "Bad"), ("Width", TIMES[1], 9)]
    parts = parts_of(small_line(), written(tmp_path, text("tag,time,value", rows)))
    np.testing.assert_array_equal(parts.signals[:, 1], [7, 7, 7, nan])
    np.testing.assert_array_equal(parts.readings[:, 0], [nan, 9, nan, nan])


def test_tags_with_times_of_their_own_need_tracking(tmp_path):
    rows = [(NAMES[row % 2], time, row) for row, time in enumerate(TIMES)]
    with pytest.raises(UserError, match=r"each tag has its own times.*`track: \{every: 10s\}`"):
        parts_of(small_line(), written(tmp_path, text("tag,time,value", rows)))


@pytest.mark.parametrize(
    ("good", "bad", "listed"),
    [
        ("Good", "Bad", []),
        ("Good_LocalOverride", "Uncertain", []),
        (192, 0, []),
        (0, 2147483648, []),
        (3, 1, [3]),
    ],
)
def test_a_value_of_bad_quality_is_unusable(tmp_path, good, bad, listed):
    rows = [("Speed", TIMES[0], 1, good), ("Speed", TIMES[1], 2, bad), ("Temp", TIMES[0], 3, good)]
    line = small_line(track={"every": "1s"}, history={"good": listed})
    paths = written(tmp_path, text("tag,time,value,quality", rows))
    assert samples_of(line, paths, "Speed") == [(TIMES[0], 1), (TIMES[1], inf)]


def test_quality_codes_that_historians_use_both_ways_need_the_setting(tmp_path):
    paths = written(
        tmp_path, text("tag,time,value,quality", [("Speed", TIMES[0], 1, 0), ("Temp", TIMES[0], 2, 1)])
    )
    with pytest.raises(UserError, match=r"quality codes 0, 1.*good: \["):
        parts_of(small_line(), paths)


def test_a_quality_column_beside_a_wide_files_tag_is_heeded(tmp_path):
    content = text("time,Speed,Speed.Quality,Temp", [(TIMES[0], 1, "Good", 3), (TIMES[1], 2, "Bad", 4)])
    np.testing.assert_array_equal(
        parts_of(small_line(), written(tmp_path, content)).signals, [[1, 3], [nan, 4]]
    )


def test_a_lab_sample_goes_to_the_part_at_its_time_and_one_outside_the_run_is_counted(tmp_path):
    paths = written(tmp_path, wide([0, 1]), text("Sampled,Width", [(TIMES[4] + ".4", 7), ("2024-03-15", 8)]))
    readings = parts_of(small_line(), paths).readings[:, 0]
    assert (readings[4], np.isfinite(readings).sum()) == (7, 1)
    assert "left out 1 rows" in read_history(small_line(), paths, need_quality=True).notes[-1]


def test_files_join_on_the_part_and_each_stage_keeps_its_time(tmp_path):
    press = text("id,time,Force", [("B", TIMES[1], 2), ("A", TIMES[0], 1), ("C", TIMES[2], 3)])
    oven = text("id,time,Heat", [("B", TIMES[3], 20), ("A", TIMES[4], 10)])
    parts = parts_of(
        two_stages(time="time"), written(tmp_path, "id,Gloss\nB,5\nZ,1\nA,4\nB,6\n", oven, press)
    )
    assert parts.ids == ["A", "B", "C"]
    assert stamps(parts.time[:2].ravel()) == [TIMES[0], TIMES[4], TIMES[1], TIMES[3]]
    np.testing.assert_array_equal(
        np.hstack([parts.signals, parts.readings]), [[1, 10, 4], [2, 20, 6], [3, nan, nan]]
    )


def test_a_row_for_each_stage_makes_one_part_and_an_id_used_again_another(tmp_path):
    cells = [(1, "", ""), ("", 10, ""), (2, "", ""), ("", 20, ""), ("", "", 7)]
    content = text(
        "id,time,Force,Heat,Gloss", [("A", time, *row) for time, row in zip(TIMES, cells, strict=False)]
    )
    parts = parts_of(two_stages(time="time"), written(tmp_path, content))
    np.testing.assert_array_equal(np.hstack([parts.signals, parts.readings]), [[1, 10, nan], [2, 20, 7]])


def test_a_reading_of_an_id_used_twice_goes_by_its_time_or_not_at_all(tmp_path):
    rows = [("A", TIMES[0], 1, 1), ("B", TIMES[1], 2, 2), ("A", TIMES[9], 3, 3)]
    log, line = text("id,time,Force,Heat", rows), two_stages(time="time")
    timed = parts_of(line, written(tmp_path, log, text("id,time,Gloss", [("A", TIMES[12], 7)])))
    np.testing.assert_array_equal(timed.readings[:, 0], [nan, nan, 7])
    untimed = parts_of(line, written(tmp_path, log, "id,Gloss\nA,7\nB,8\n"))
    np.testing.assert_array_equal(untimed.readings[:, 0], [nan, 8, nan])


def test_a_long_file_may_name_parts_in_place_of_times(tmp_path):
    content = "id,parameter,value\nA,Force,1\nB,Force,2\nB,Heat,20\nA,Heat,10\nB,Gloss,5\n"
    parts = parts_of(two_stages(), written(tmp_path, content))
    np.testing.assert_array_equal(np.hstack([parts.signals, parts.readings]), [[1, 10, nan], [2, 20, 5]])


@pytest.mark.parametrize(
    ("lab", "message"), [("id,Gloss\nX,1\n", "cover the same period"), ("n,Gloss\n1,1\n", "cannot be joined")]
)
def test_a_file_that_matches_no_part_is_refused(tmp_path, lab, message):
    with pytest.raises(UserError, match=f"export1.csv.*{message}"):
        parts_of(two_stages(), written(tmp_path, "id,Force,Heat\nA,1,2\nB,3,4\n", lab))


def test_a_file_of_slow_signals_latches_beside_a_faster_one(tmp_path):
    fast = text("tag,time,value", (row for row in LONG if row[0] == "Speed"))
    parts = parts_of(small_line(), written(tmp_path, wide([1], rows=[0, 10]), fast))
    np.testing.assert_array_equal(parts.signals[:, 1], np.repeat([VALUES[0, 1], VALUES[10, 1], nan], 10))


@pytest.mark.parametrize("spelling", ["Temp.", "\uff34\uff45\uff4d\uff50", "TEMP ."])
@pytest.mark.parametrize("every", [1, 4])
@pytest.mark.parametrize("key", ["time", "part"])
def test_a_long_file_may_spell_a_tag_in_several_ways(tmp_path, spelling, every, key):
    line = small_line() if key == "time" else small_line(time=None, part="part")
    clean = sorted(LONG, key=lambda row: row[0] != "Temp")
    retyped = [
        (spelling if row[0] == "Temp" and n % every == 0 else row[0], *row[1:]) for n, row in enumerate(clean)
    ]
    found, expected = written(tmp_path, *(text(f"tag,{key},value", rows) for rows in (retyped, clean)))
    assert_same_parts(parts_of(line, [found]), parts_of(line, [expected]))


def test_a_tag_that_may_be_another_spelling_or_another_tag_is_passed_over_with_a_note(tmp_path):
    rows = [*LONG, ("Te_mp", TIMES[3], 0), ("Pressure", TIMES[3], 0)]
    found, expected = written(tmp_path, text("tag,time,value", rows), text("tag,time,value", LONG))
    assert_same_parts(parts_of(small_line(), [found]), parts_of(small_line(), [expected]))
    notes = read_history(small_line(), [found], need_quality=False).notes
    assert notes == [
        f"{found}: passed over Te_mp (much like Temp). To read a tag, spell it as the line file does."
    ]
