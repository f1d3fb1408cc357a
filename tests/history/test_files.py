"""Files as people save them give the clean file's result, or a message that names the cause."""

import re
from datetime import datetime

import numpy as np
import polars as pl
import pytest
import xlsxwriter

from koopline_edge.config.history import HistorySettings
from koopline_edge.errors import UserError
from koopline_edge.events import label_code
from koopline_trainer.history import grids, read_history
from koopline_trainer.history.tables import read_table
from tests.support.history import assert_same_parts, parts_of, small_line, stamps, written

HEADER = "time,Speed,Temp,Width\n"
ROWS = [
    "2024-03-14 11:59:00,1203.5,-2.25,13.125\n",
    "2024-03-14 12:00:00,1187,0.5,\n",
    "2024-03-14 13:01:00,998.25,3,12.875\n",
]
BODY = "".join(ROWS)
CLEAN = HEADER + BODY
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
SAVED_AS = {
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1203", "1.203").replace("1187", "1.187"),
    "thousands spaces": EUROPEAN.replace("1203", "1\u202f203"),
    "thousands commas": CLEAN.replace("1203.5", '"1,203.5"').replace("1187", '"1,187"'),
    "quoted decimal commas": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "tabs": CLEAN.replace(",", "\t"),
    "padded cells": CLEAN.replace(",", " , "),
    "UTF-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 unmarked": CLEAN.encode("utf-16-le"),
    "byte order mark": CLEAN.encode("utf-8-sig"),
    "Windows units": CLEAN.replace("Temp", "Temp (°C)").encode("cp1252"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "titles": "Press report, line 3\nExported:,2024-03-15\n\n" + CLEAN,
    "separator line": "sep=;\n" + EUROPEAN,
    "units": HEADER + ",rpm,°C,mm\n" + BODY,
    "units in cells": HEADER + re.sub(r"(,[^,]+)(,[^,]*\n)", r"\1 °C\2", BODY),
    "totals": CLEAN + "\nAverage,1129.6,0.42,13\nEnd of report\n",
    "header on each page": HEADER + HEADER.join(ROWS),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "other case": HEADER.upper() + BODY,
    "other spacing": HEADER.replace("Speed", "Spe ed").replace("Width", "_Width") + BODY,
    "newest first": HEADER + "".join(ROWS[::-1]),
    "typeset minus": CLEAN.replace("-2.25", "−2.25"),
    "date and time apart": "Date," + HEADER + BODY.replace(" ", ","),
}


@pytest.fixture
def clean(tmp_path):
    return parts_of(small_line(), written(tmp_path, CLEAN))


def test_a_clean_file_is_read_exactly(clean):
    assert clean.ids == ["1", "2", "3"]
    assert stamps(clean.time[:, 0]) == ["2024-03-14T11:59:00", "2024-03-14T12:00:00", "2024-03-14T13:01:00"]
    assert clean.signals.tolist() == [[1203.5, -2.25], [1187, 0.5], [998.25, 3]]
    np.testing.assert_array_equal(clean.readings[:, 0], [13.125, np.nan, 12.875])


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_as_people_save_it_gives_the_clean_result(tmp_path, clean, form):
    assert_same_parts(parts_of(small_line(), written(tmp_path, SAVED_AS[form])), clean)


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_parquet_gives_the_clean_result(tmp_path, clean, zone):
    table = pl.read_csv(CLEAN.encode(), try_parse_dates=True).with_columns(
        pl.col("Temp").cast(pl.Float32), wait=pl.duration(seconds=1), kind=pl.lit("a", pl.Categorical)
    )
    if zone:
        table = table.with_columns(pl.col("time").dt.convert_time_zone(zone))
    table.write_parquet(tmp_path / "log[1].parquet")
    assert_same_parts(parts_of(small_line(), [tmp_path / "log[1].parquet"]), clean)


def test_a_workbook_with_a_cover_sheet_and_a_title_gives_the_clean_result(tmp_path, clean):
    with xlsxwriter.Workbook(tmp_path / "log.xlsx", {"default_date_format": "dd/mm/yy hh:mm"}) as book:
        book.add_worksheet("Cover").write_column(0, 0, ["Monthly report", "Line 3"])
        sheet = book.add_worksheet("Data")
        sheet.write(0, 0, "Press log")
        sheet.write_row(2, 1, HEADER.strip().split(","))
        for number, row in enumerate(pl.read_csv(CLEAN.encode(), try_parse_dates=True).rows()):
            sheet.write_row(3 + number, 1, row)
    assert_same_parts(parts_of(small_line(), [tmp_path / "log.xlsx"]), clean)


def test_a_workbook_keeps_every_digit(tmp_path):
    pl.DataFrame({"leak": [1.25e-12, 0.1234567890123], "ok": [True, False]}).write_excel(
        tmp_path / "log.xlsx"
    )
    assert read_table(tmp_path / "log.xlsx").rows() == [(1.25e-12, 1), (0.1234567890123, 0)]


def test_where_a_file_is_cut_into_chunks_changes_nothing(tmp_path, monkeypatch):
    rows = [f'{1_700_000_000 + row},{row},"{row},5","a\n""b""",1\n' for row in range(600)]
    paths = written(tmp_path, "time,Speed,Temp,Remark,Width\n" + "".join(rows))
    monkeypatch.setattr(grids, "_FIRST_CHUNK_CHARACTERS", 100)
    monkeypatch.setattr(grids, "_CHUNK_CHARACTERS", 1001)
    assert parts_of(small_line(), paths).signals.tolist() == [[row, row + 0.5] for row in range(600)]


@pytest.mark.parametrize(
    "cell", ["Bad", "I/O Timeout", "Calc Failed", "#DIV/0!", "NaN", "1e30", "12 Bad", ""]
)
def test_a_cell_that_is_no_number_is_missing_and_its_row_stays(tmp_path, cell):
    parts = parts_of(small_line(time=None), written(tmp_path, f"Speed,Temp\n{cell},1\n2.5,3\n4,5\n"))
    np.testing.assert_array_equal(parts.signals, [[np.nan, 1], [2.5, 3], [4, 5]])


def test_true_and_false_are_one_and_zero(tmp_path):
    parts = parts_of(small_line(time=None), written(tmp_path, "Speed,Temp\nTrue,OFF\nFALSE,on\n"))
    assert parts.signals.tolist() == [[1, 0], [0, 1]]


def test_ids_and_categories_are_spelt_as_on_the_live_line(tmp_path):
    line = small_line(time=None, part="id", signals={"Lot": {"categorical": True}})
    parts = parts_of(line, written(tmp_path, "id,Lot,Width\n007,25.0,1\n8.0, Acme ,2\n9,Bad,3\n"))
    assert parts.ids == ["007", "8", "9"]
    np.testing.assert_array_equal(parts.signals[:, 0], [label_code("25"), label_code("Acme"), np.nan])


def test_a_category_named_like_a_total_is_kept(tmp_path):
    table = read_table(written(tmp_path, "skill,score\nAverage,1\nHigh,2\nAverage,3\nTotal,6\n")[0])
    assert table.rows() == [("Average", 1), ("High", 2), ("Average", 3)]


def test_a_table_has_typed_columns(tmp_path):
    table = read_table(written(tmp_path, "day;kind;size\n14.03.2024;a;1,5\n15.03.2024;n/a;Bad\n")[0])
    assert table.rows() == [(datetime(2024, 3, 14), "a", 1.5), (datetime(2024, 3, 15), None, None)]


def test_aligned_columns_without_a_header_are_numbered(tmp_path):
    table = read_table(written(tmp_path, "   2.5e-01   3.7e+03\n   1.0e+00  -4.0e+00\n")[0])
    assert table.to_dict(as_series=False) == {"column_1": [0.25, 1], "column_2": [3700, -4]}


@pytest.mark.parametrize(("mark", "speed"), [("point", 1234), ("comma", 1.234)])
def test_a_number_that_reads_two_ways_needs_the_setting(tmp_path, mark, speed):
    paths = written(tmp_path, "Speed;Temp\n1,234;5\n2,345;6\n")
    with pytest.raises(UserError, match=r"column Speed: in 1,234 .*decimal: point"):
        parts_of(small_line(time=None), paths)
    assert parts_of(small_line(time=None, history={"decimal": mark}), paths).signals[0, 0] == speed


def test_another_encoding_can_be_named(tmp_path):
    line = small_line(time=None, signals=["温度"], history={"encoding": "shift_jis"})
    assert parts_of(line, written(tmp_path, "温度,Width\n1.5,2\n".encode("shift_jis"))).signals.tolist() == [
        [1.5]
    ]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "has no rows of data"),
        (HEADER, "has no rows of data"),
        (bytes(range(256)) * 4, "is not CSV, xlsx or Parquet"),
        (b"PK\x03\x04 cut short", "cannot be read as CSV, xlsx or Parquet"),
        (b"PAR1 cut short", "cannot be read as CSV, xlsx or Parquet"),
        (CLEAN.replace("0.5", "0,5,1"), "row 3 has more cells than the header"),
        (CLEAN.replace("0.5", '"0.5'), "quote that is never closed"),
        (CLEAN.replace("Speed", "Sped"), "no column or tag is named Speed. The nearest is Sped"),
        (CLEAN.replace("Width", "Wide"), "Add the file with the readings"),
        ("Speed,Temp,Width\n1,2,3\n", "Name the time column"),
        (CLEAN.replace("Width", "Width,Temp"), "several columns named Temp"),
        (CLEAN.replace("2024-03-14 12", "2024-13-14 12"), "row 3: '2024-13-14 12:00:00' is not a time"),
        (HEADER + "2024-03-14,fast,1,2\n2024-03-15,slow,1,2\n", "Speed holds text .* `categorical: true`"),
        (HEADER + "2024-03-14,1,1,\n", "no quality index has a reading"),
    ],
)
def test_a_wrong_file_gets_a_message_with_its_name_and_the_cause(tmp_path, content, message):
    with pytest.raises(UserError, match=f"export0.csv.*{message}"):
        read_history(small_line(), written(tmp_path, content), need_quality=True)


def test_a_file_that_is_not_there_is_named(tmp_path):
    with pytest.raises(UserError, match=r"absent\.csv: No such file"):
        read_table(tmp_path / "absent.csv")


def test_a_workbooks_numbers_are_told_from_texts_with_a_point_between_thousands(tmp_path):
    with xlsxwriter.Workbook(tmp_path / "log.xlsx") as book:
        book.add_worksheet().write_column(0, 0, ["force", "4.212,7", "4.189", 1.234, "12,5"])
    table = read_table(tmp_path / "log.xlsx", HistorySettings(decimal="comma"))
    assert table["force"].to_list() == [4212.7, 4189, 1.234, 12.5]


def test_a_tag_typed_in_another_case_on_some_rows_is_the_same_tag(tmp_path):
    rows = "time,tag,value\n1,Speed,5\n1,Temp,7\n2,SPEED,6\n2,Temp,8\n"
    assert parts_of(small_line(), written(tmp_path, rows)).signals.tolist() == [[5, 7], [6, 8]]


def test_a_category_is_the_same_however_its_spaces_and_accents_are_stored():
    assert label_code("Mu\u0308ller\xa0AG") == label_code("Müller AG") != label_code("Muller AG")


@pytest.mark.parametrize(
    ("column", "first"), [("Date", "2026-03-01T00:00:00"), ("time", "1970-01-01T12:48:02")]
)
def test_whole_numbers_are_a_spreadsheets_days_in_a_column_named_as_a_date(tmp_path, column, first):
    paths = written(tmp_path, f"{column},Speed,Temp\n46082,1,2\n46083,3,4\n")
    assert stamps(parts_of(small_line(time=column), paths).time[:, 0])[0] == first


@pytest.mark.parametrize(
    ("levels", "expected"),
    [
        (["-", "+", "0"], [-1, 1, 0]),
        (["on", "off", "Bad"], [1, 0, None]),
        (["on", "off", "max"], ["on", "off", "max"]),
        (["1 A", "1 B", "2 A"], ["1 A", "1 B", "2 A"]),
    ],
)
def test_a_factors_levels_are_numbers_only_if_all_of_them_are(tmp_path, levels, expected):
    rows = "".join(f"{level},{run}\n" for run, level in enumerate(levels * 4))
    assert read_table(written(tmp_path, "mode,yield\n" + rows)[0])["mode"].to_list() == expected * 4
