"""Spellings of time, time zones and daylight-saving changes."""

import numpy as np
import pytest

from koopline_edge.errors import UserError
from koopline_trainer.history import read_history
from tests.support.history import parts_of, samples_of, small_line, stamps, written

EVERY_SECOND = {"every": "1s"}
# Berlin's clocks went from 03:00 back to 02:00 that night.
AUTUMN = [
    f"2024-10-27 {clock}"
    for clock in ["01:40", "02:00", "02:20", "02:40", "02:00", "02:20", "02:40", "03:00"]
]
AUTUMN_IN_UTC = stamps(np.datetime64("2024-10-26T23:40") + 20 * np.arange(8))


def log(times):
    return "time,Speed,Temp\n" + "".join(f'"{time}",{row},0\n' for row, time in enumerate(times))


def read_times(folder, times, unit="s", **keys):
    return stamps(parts_of(small_line(**keys), written(folder, log(times))).time[:, 0], unit)


@pytest.mark.parametrize(
    "spelling",
    [
        "2024-03-14T13:05:09.250",
        "2024-03-14T13:05:09.250000000Z",
        "2024-03-14 14:05:09.25+01:00",
        "2024-03-14 08:05:09,250 -0500",
        "2024/03/14 13:05:09.250 UTC",
        "14.03.2024 13:05:09,250",
        "14/03/24 13:05:09:250",
        "3/14/2024 1:05:09.250 PM",
        "14-Mar-24 13:05:09.25",
        "Thursday, March 14, 2024 1:05:09.25 pm",
        "1710421509.25",
        "1710421509250",
        "1710421509250000000",
        "45365.54524594907",
    ],
)
def test_each_spelling_gives_the_same_moment(tmp_path, spelling):
    assert read_times(tmp_path, [spelling], "ms") == ["2024-03-14T13:05:09.250"]


def test_spellings_may_change_from_row_to_row(tmp_path):
    times = read_times(tmp_path, ["2024-03-14", "2024-03-14 00:01", "14.03.2024 00:02:03", "20240314T000304"])
    assert [time[11:] for time in times] == ["00:00:00", "00:01:00", "00:02:03", "00:03:04"]


@pytest.mark.parametrize(("order", "day"), [("day-first", "2024-02-01"), ("month-first", "2024-01-02")])
def test_a_date_that_reads_two_ways_needs_the_setting(tmp_path, order, day):
    with pytest.raises(
        UserError, match=r"01/02/2024 10:00 could be day-first or month-first.*dates: day-first"
    ):
        read_times(tmp_path, ["01/02/2024 10:00"])
    assert read_times(tmp_path, ["01/02/2024 10:00"], "D", history={"dates": order}) == [day]


def test_one_date_far_down_the_file_settles_the_order(tmp_path):
    times = read_times(tmp_path, ["01/02/2024 10:00"] * 9000 + ["13/02/2024 10:00"], "D")
    assert {*times} == {"2024-02-01", "2024-02-13"}


def test_an_offset_outranks_the_lines_zone(tmp_path):
    times = read_times(tmp_path, ["2024-07-01 12:00", "2024-07-01 12:00Z"], timezone="Europe/Berlin")
    assert times == ["2024-07-01T10:00:00", "2024-07-01T12:00:00"]


@pytest.mark.parametrize("step", [1, -1])
def test_the_repeated_hour_is_told_by_the_order_of_rows(tmp_path, step):
    parts = parts_of(small_line(timezone="Europe/Berlin"), written(tmp_path, log(AUTUMN[::step])))
    assert stamps(parts.time[:, 0]) == AUTUMN_IN_UTC
    assert parts.signals[:, 0].tolist() == list(range(8))[::step]


def test_hourly_rows_show_the_repeated_hour_as_one_stamp_twice(tmp_path):
    times = read_times(
        tmp_path, [f"2024-10-27 0{hour}:00" for hour in (1, 2, 2, 3)], "h", timezone="Europe/Berlin"
    )
    assert times == ["2024-10-26T23", "2024-10-27T00", "2024-10-27T01", "2024-10-27T02"]


@pytest.mark.parametrize("by_tag", [True, False])
def test_a_long_file_passes_the_repeated_hour_in_either_order(tmp_path, by_tag):
    rows = [f"{tag},{time},{row}\n" for row, time in enumerate(AUTUMN) for tag in ("Speed", "Temp")]
    paths = written(tmp_path, "tag,time,value\n" + "".join(rows[::2] + rows[1::2] if by_tag else rows))
    line = small_line(timezone="Europe/Berlin", track=EVERY_SECOND)
    assert samples_of(line, paths, "Temp") == list(zip(AUTUMN_IN_UTC, range(8), strict=True))


def test_rows_that_could_be_of_either_pass_are_left_out_and_counted(tmp_path):
    line, paths = small_line(timezone="Europe/Berlin"), written(tmp_path, log(sorted(AUTUMN)))
    assert stamps(parts_of(line, paths).time[:, 0]) == [AUTUMN_IN_UTC[0], AUTUMN_IN_UTC[-1]]
    assert (
        "left out 6 rows in the hour that clocks repeat"
        in read_history(line, paths, need_quality=False).notes[0]
    )


def test_a_local_clock_is_not_taken_for_utc(tmp_path):
    with pytest.raises(UserError, match=r"row 6: .*summer time.*`timezone: Europe/Berlin`"):
        read_times(tmp_path, AUTUMN)


def test_a_time_that_the_zone_skipped_shows_that_the_zone_is_wrong(tmp_path):
    with pytest.raises(
        UserError, match=r"row 3: '2024-03-31 02:30' never showed on a clock in Europe/Berlin"
    ):
        read_times(tmp_path, ["2024-03-31 01:30", "2024-03-31 02:30"], timezone="Europe/Berlin")


def test_times_of_day_alone_may_not_pass_midnight(tmp_path):
    assert read_times(tmp_path, ["23:58:00", "23:59:30"]) == ["1970-01-01T23:58:00", "1970-01-01T23:59:30"]
    with pytest.raises(UserError, match="seems to pass midnight"):
        read_times(tmp_path, ["23:59:00", "00:01:00"])


def test_a_stray_stamp_years_away_is_left_out_of_a_tracked_history(tmp_path):
    times = [f"2024-03-14T10:00:{second:02}" for second in range(40)]
    paths = written(tmp_path, log([*times, "2099-01-01", "1970-01-01"]))
    assert [time for time, _ in samples_of(small_line(track=EVERY_SECOND), paths, "Speed")] == times


@pytest.mark.parametrize(
    "stamp",
    [
        "DT#2026-12-14-11:48:00",
        "Mon Dec 14 11:48:00 2026",
        "2026-12-14 12:48:00 +0100 CET",
        "2026年12月14日 11:48:00",
        "14.12.2026 11.48.00",
        "14.12.2026 11.48",
        "2026-12-14_11-48-00",
        "14-Dez-2026 11:48",
    ],
)
def test_rarer_spellings_are_found_and_read(tmp_path, stamp):
    paths = written(tmp_path, f"Press log\nlogged,Speed,Temp\n{stamp},1,2\n")
    assert stamps(parts_of(small_line(), paths).time[:, 0]) == ["2026-12-14T11:48:00"]
