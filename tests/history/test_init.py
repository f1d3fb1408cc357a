"""`koopline init` drafts a line file that reads the files it was drafted from."""

import numpy as np
import polars as pl
import pytest

from koopline_edge.config.line import Line
from koopline_edge.config.loading import load
from koopline_edge.errors import UserError
from koopline_trainer.commands.init import init
from koopline_trainer.history import read_history
from tests.support.history import written

ROWS = 3000
TIME = np.datetime64("2024-03-14T00:00:00.000") + 1000 * np.arange(ROWS)


def drafted(folder, *tables, **options):
    paths = written(folder, *(pl.DataFrame(table, nan_to_null=True).write_csv() for table in tables))
    init(paths, folder / "line.yaml", **options)
    line = load(folder / "line.yaml", Line)
    assert next(read_history(line, paths, need_quality=True).events())
    return line, (folder / "line.yaml").read_text()


def drifts(seed, count):
    random = np.random.default_rng(seed)
    return (
        0.1 * random.normal(size=(count, ROWS)).cumsum(axis=1) + 0.1 * random.normal(size=(count, ROWS)) + 50
    ).round(3)


def test_time_part_stages_and_roles_are_guessed_and_marked(tmp_path):
    speed, humidity, pressure, width, heat, result = drifts(0, 6)
    line, text = drafted(
        tmp_path,
        {
            "Timestamp": TIME,
            "SerialNo": [f"A{row}" for row in range(ROWS)],
            "Recipe": ["x", "y"] * (ROWS // 2),
            "ScrewSpeed (rpm)": speed,
            "Humidity": humidity,
            "Pressure": pressure,
            "Width": np.where(np.arange(ROWS) % 9, width, 0),
            "OvenTemp": heat,
            "OvenTempSP": heat.round(),
            "K7": np.where(np.arange(ROWS) % 1500 == 1200, result, np.nan),
        },
    )
    assert (line.time, line.part, line.product) == ("Timestamp", "SerialNo", "Recipe")
    assert [[*stage.quality] for stage in line.stages] == [["Width"], ["K7"]]
    assert [signal.role for signal in line.signals.values()] == [
        "noise",
        "control",
        "noise",
        "state",
        "control",
    ]
    assert (line.signals["OvenTemp"].setpoint, line.signals["ScrewSpeed (rpm)"].unit) == ("OvenTempSP", "rpm")
    assert line.quality["Width"].missing == [0]
    assert all(
        "# guess" in row for row in text.splitlines() if row.startswith(("time:", "part:", "  - ", "      "))
    )


def test_columns_that_would_spoil_a_model_are_left_out_with_the_reason(tmp_path):
    force, width = drifts(0, 2)
    columns = {
        "Force": force,
        "Again": force,
        "Fixed": [1] * ROWS,
        "Row": range(ROWS),
        "W2": (width / 25.4).round(5),
    }
    line, text = drafted(tmp_path, {**columns, "Width": width})
    assert ([*line.signals], [*line.quality]) == (["Force"], ["Width"])
    for reason in (
        "Again is a duplicate of Force",
        "Fixed is constant",
        "Row only counts up",
        "W2 repeats the quality index Width",
    ):
        assert reason in text


def test_a_transport_delay_is_proposed_where_the_data_shows_it(tmp_path):
    force, width, heat, gloss = drifts(0, 4)
    line, _ = drafted(
        tmp_path,
        {
            "time": TIME,
            "Force": force,
            "Width": width,
            "Heat": heat,
            "Gloss": gloss + 0.5 * np.roll(force, 45),
        },
    )
    assert (line.stages[0].track.every, line.stages[1].track.after) == (1, 45)


@pytest.mark.parametrize("seed", range(6))
def test_no_delay_is_proposed_for_columns_that_only_drift_or_already_line_up(tmp_path, seed):
    force, width, heat, gloss = drifts(seed, 4)
    line, text = drafted(
        tmp_path,
        {"time": TIME, "Force": force, "Width": width, "Heat": heat, "Gloss": gloss + seed % 2 * force},
    )
    assert [stage.track for stage in line.stages] == [None, None]
    assert "the data shows no transport delay" in text


def long_log(columns):
    logs = [
        pl.DataFrame(
            {"tag": name, "time": TIME[:: ROWS // len(values)] + shift, "value": list(map(str, values))}
        )
        for shift, (name, values) in enumerate(columns.items())
    ]
    return pl.concat(logs)


def test_a_log_of_tags_with_their_own_times_is_tracked_at_its_pace(tmp_path):
    line, _ = drafted(tmp_path, long_log(dict(zip(["Force", "Heat", "Gloss"], drifts(0, 3), strict=True))))
    assert (line.stages[0].track.every, [*line.quality]) == (1, ["Gloss"])


def test_id_and_counter_tags_make_the_stages_of_a_tracked_line(tmp_path):
    force, heat, gloss = drifts(0, 3)
    tags = {
        "PressPartId": [f"A{part}" for part in range(300)],
        "PressCycleCount": range(300),
        "OvenExitCount": range(300),
    }
    line, _ = drafted(
        tmp_path, long_log({**tags, "OvenHeat": heat, "PressForce": force, "Gloss": gloss[:30]})
    )
    press, oven = line.stages
    assert (press.track.id, press.track.done, oven.track.fifo) == (
        "PressPartId",
        "PressCycleCount",
        "OvenExitCount",
    )
    assert ([*press.signals], [*oven.signals], [*oven.quality]) == (["PressForce"], ["OvenHeat"], ["Gloss"])


def test_names_stay_text_whatever_they_hold(tmp_path):
    names = ["NO", "0103", "a: b # c", "% {x}", "it's", "tab\there", "Größe", "long " * 35 + "name"]
    line, _ = drafted(tmp_path, dict(zip([*names, "y"], drifts(0, 9), strict=True)), quality=["y"])
    assert (sorted(line.signals), [*line.quality]) == (sorted(names), ["y"])


def test_settings_given_for_the_files_go_into_the_draft(tmp_path):
    table = {"time": ["01/02/2024", "02/02/2024", "03/02/2024"], "Force": [1, 3, 2], "Width": [5, 4, 9]}
    line, _ = drafted(tmp_path, table, dates="day-first", timezone="Europe/Berlin")
    assert (line.history.dates, line.timezone) == ("day-first", "Europe/Berlin")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"timezone": "Berlin"}, "--timezone: Berlin is not"),
        ({"quality": ["Z"]}, "no values for Z"),
        ({"time": "t"}, "no column t"),
    ],
)
def test_a_wrong_option_is_named(tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        drafted(tmp_path, {"Force": [1, 3, 2], "Width": [5, 4, 9]}, **options)


def test_neither_a_line_file_nor_a_history_is_overwritten(tmp_path):
    history, other = written(tmp_path, "Force,Width\n1,2\n3,5\n", "mine")
    with pytest.raises(UserError, match="--force"):
        init([history], other)
    with pytest.raises(UserError, match="would overwrite"):
        init([history], history, force=True)
    assert other.read_text() == "mine"


@pytest.mark.parametrize(
    ("signals", "stages"),
    [
        (["Press_Force", "Press_Stroke", "Oven_Heat", "Oven_Fan"], ["press", "oven"]),
        (["Stroke_mean", "Stroke_max", "Heat_mean", "Heat_sd"], ["process"]),
        (["Temp_In", "Temp_Out", "Pressure_In", "Pressure_Out"], ["process"]),
    ],
)
def test_names_that_begin_alike_make_a_stage_only_if_they_name_a_machine(tmp_path, signals, stages):
    line, _ = drafted(tmp_path, dict(zip([*signals, "Width"], drifts(0, 5), strict=True)))
    assert [stage.name for stage in line.stages] == stages


def test_a_gauge_that_reads_every_second_part_is_no_input(tmp_path):
    force, heat, k7 = drifts(0, 3)
    line, _ = drafted(
        tmp_path, {"Force": force, "K7": np.where(np.arange(ROWS) % 2, k7, np.nan), "Heat": heat}
    )
    assert list(line.quality) == ["K7"]


def test_a_row_that_holds_another_part_at_each_station_is_followed_by_its_ids(tmp_path):
    force, heat, width = drifts(0, 3)
    press, oven = ([f"A{row - lag}" for row in range(ROWS)] for lag in (0, 3))
    columns = {"PressPart": press, "PressForce": force, "OvenPart": oven, "OvenHeat": heat, "Width": width}
    line, _ = drafted(tmp_path, {"time": TIME, **columns})
    assert [stage.track.id for stage in line.stages] == ["PressPart", "OvenPart"]


def test_a_tag_that_a_long_file_spells_in_several_ways_is_drafted_once(tmp_path):
    tags = np.repeat(["Speed", "Temp", "Width"], ROWS).astype(object)
    tags[0], tags[ROWS : 2 * ROWS : 3] = "\uff33peed", "Temp."
    line, text = drafted(
        tmp_path, {"tag": tags.tolist(), "time": np.tile(TIME, 3), "value": drifts(0, 3).ravel()}
    )
    assert [*line.signals, *line.quality] == ["Speed", "Temp", "Width"] and "\uff33" not in text
