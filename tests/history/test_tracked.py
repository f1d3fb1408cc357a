"""A tracked line's exports, all the way to stage vectors."""

import numpy as np
import polars as pl
import pytest

from koopline_edge.config.line import Line
from koopline_trainer.history.drafting.draft import Known, draft_line
from tests.support.history import parts_of, written

START = 1_700_000_000
PARTS = 40
FORCE, HEAT, GLOSS = np.random.default_rng(0).normal(50, 5, (3, PARTS)).round(2)


def line_with(press, oven, **keys):
    stages = [
        {"name": "press", "track": press, "signals": {"PressForce": {}}},
        {"name": "oven", "track": oven, "signals": {"OvenHeat": {}}, "quality": {"Gloss": {}}},
    ]
    return Line.model_validate({"name": "test", "time": "time", "stages": stages, **keys})


def cell_log():
    """A part enters the press every 10 s, and leaves the oven 25 s after it left the press."""
    rows = [("PressCycleCount", -1, 0), ("OvenExitCount", -1, 0)]
    for part in range(PARTS):
        steps = [
            (0, "PressPartId", f"A{part}"),
            (3, "PressForce", FORCE[part]),
            (6, "PressCycleCount", part + 1),
        ]
        steps += [(28, "OvenHeat", HEAT[part]), (31, "OvenExitCount", part + 1)]
        rows += [(tag, 10 * part + second, value) for second, tag, value in steps]
    return pl.DataFrame(
        [(tag, START + time, str(value)) for tag, time, value in rows], ["tag", "time", "value"], orient="row"
    )


@pytest.mark.parametrize("wide", [False, True])
def test_parts_followed_by_id_and_counter_get_their_signals_and_lab_results(tmp_path, wide):
    log = cell_log().sample(fraction=1, shuffle=True, seed=0)
    if wide:
        log = log.pivot("tag", index="time").sort("time").fill_null(strategy="forward")
    lab = pl.DataFrame({"Serial": [f"A{part}" for part in range(PARTS)], "Gloss": GLOSS})
    line = line_with(
        {"id": "PressPartId", "done": "PressCycleCount"}, {"fifo": "OvenExitCount"}, part="Serial"
    )
    parts = parts_of(line, written(tmp_path, log.write_csv(), lab.write_csv()))
    assert parts.ids == lab["Serial"].to_list()
    np.testing.assert_array_equal(np.hstack([parts.signals, parts.readings]).T, [FORCE, HEAT, GLOSS])


def test_a_drafted_line_follows_the_parts_of_the_log_it_came_from(tmp_path):
    lab = pl.DataFrame({"time": START + 10 * np.arange(PARTS) + 31, "Gloss": GLOSS})
    paths = written(tmp_path, cell_log().write_csv(), lab.write_csv())
    parts = parts_of(draft_line(paths, Known()).line, paths)
    np.testing.assert_array_equal(np.hstack([parts.signals, parts.readings]).T, [FORCE, HEAT, GLOSS])


def test_a_draft_joins_a_lab_file_to_a_log_by_the_part_id(tmp_path):
    lab = pl.DataFrame({"Serial": [f"A{part}" for part in range(PARTS)], "Gloss": GLOSS})
    paths = written(tmp_path, cell_log().write_csv(), lab.write_csv())
    parts = parts_of(draft_line(paths, Known()).line, paths)
    np.testing.assert_array_equal(np.hstack([parts.signals, parts.readings]).T, [FORCE, HEAT, GLOSS])


def test_a_continuous_lines_rows_are_shifted_by_the_transport_delay(tmp_path):
    log = pl.DataFrame(
        {"time": START + np.arange(PARTS), "PressForce": FORCE, "OvenHeat": HEAT, "Gloss": GLOSS}
    )
    parts = parts_of(line_with({"every": "1s"}, {"after": "5s"}), written(tmp_path, log.write_csv()))
    rows = parts.time[:30, 0] // 1_000_000 - START
    assert rows[0] <= 1 and (np.diff(rows) == 1).all()
    found = np.hstack([parts.signals, parts.readings])[:30].T
    np.testing.assert_array_equal(found, [FORCE[rows], HEAT[rows + 5], GLOSS[rows + 5]])


def test_parallel_machines_own_tags_stand_in_for_the_signal(tmp_path):
    machines = [{"id": f"Id{name}", "tags": {"Force": f"Force{name}"}} for name in "AB"]
    stage = {"name": "press", "track": {"machines": machines}, "signals": {"Force": {}}}
    line = Line.model_validate({"name": "test", "time": "time", "stages": [stage]})
    log = "time,IdA,ForceA,IdB,ForceB\n0,0,,0,\n1,P1,7,,\n2,,,P2,8\n3,0,,,\n4,,,0,\n"
    parts = parts_of(line, written(tmp_path, log))
    assert (parts.ids, parts.signals.tolist()) == (["P1", "P2"], [[7], [8]])


@pytest.mark.parametrize("timed", [False, True])
def test_a_lab_file_may_name_its_samples_by_the_id_tag(tmp_path, timed):
    lab = pl.DataFrame({"PressPartId": [f"A{part}" for part in range(PARTS)], "Gloss": GLOSS})
    if timed:
        lab = lab.with_columns(time=START + 10 * np.arange(PARTS) + 95)
    line = line_with({"id": "PressPartId", "done": "PressCycleCount"}, {"fifo": "OvenExitCount"})
    parts = parts_of(line, written(tmp_path, lab.write_csv(), cell_log().write_csv()))
    np.testing.assert_array_equal(np.hstack([parts.signals, parts.readings]).T, [FORCE, HEAT, GLOSS])
