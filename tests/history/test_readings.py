"""Values that a historian held or interpolated are not readings, and a coarse gauge's repeats are."""

import numpy as np
import pytest

from koopline_edge.times import SECOND
from koopline_trainer.history.readings import held, interpolated
from tests.support.history import parts_of, small_line, written

ROWS = 3000
TIME = np.arange(ROWS) * SECOND


def gauge(seed, size=ROWS, sd=1.0, decimals=2):
    return np.random.default_rng(seed).normal(50, sd, size).round(decimals)


def left_out(values, time=TIME):
    return held(values, time) | interpolated(values, time)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("sd", "decimals"), [(0.25, 0), (1, 0), (3, 0), (1, 1), (1, 2), (1, 6), (1, 15)])
def test_an_honest_gauge_loses_no_reading_however_coarse(seed, sd, decimals):
    assert not left_out(gauge(seed, sd=sd, decimals=decimals)).any()


def test_a_count_of_defects_that_is_mostly_zero_loses_no_reading():
    random = np.random.default_rng(0)
    assert not left_out(np.where(random.random(ROWS) < 0.95, 0.0, random.integers(1, 40, ROWS))).any()


@pytest.mark.parametrize(
    "values",
    [
        np.arange(ROWS) * 0.1,
        np.sin(np.arange(ROWS) / 90).round(4),
        np.arange(ROWS) % 7 * 2.0 + np.arange(ROWS) % 5 * 0.3,
    ],
)
def test_a_smooth_or_patterned_index_loses_no_reading(values):
    assert not interpolated(values, TIME).any()


@pytest.mark.parametrize(("hold", "decimals"), [(2, 2), (60, 2), (1000, 2), (60, 0)])
def test_a_lab_value_held_until_the_next_counts_once(hold, decimals):
    values = np.repeat(gauge(0, ROWS // hold, decimals=decimals), hold)
    np.testing.assert_array_equal(~left_out(values), np.diff(values, prepend=0) != 0)


def test_lab_values_held_for_uneven_spells_count_once():
    spells = np.random.default_rng(0).integers(1, 40, ROWS)
    values = np.repeat(gauge(0), spells)[:ROWS]
    np.testing.assert_array_equal(~left_out(values), np.diff(values, prepend=0) != 0)


def test_a_gauge_that_sticks_once_loses_only_that_spell():
    values = gauge(0)
    values[1000:1030] = values[1000]
    assert np.flatnonzero(left_out(values)).tolist() == list(range(1001, 1030))


@pytest.mark.parametrize(("gap", "decimals"), [(2, 15), (10, 3), (10, 15), (50, 4)])
def test_values_between_two_lab_results_are_not_readings(gap, decimals):
    sampled = np.append(np.arange(0, ROWS - 1, gap), ROWS - 1)
    values = np.interp(np.arange(ROWS), sampled, gauge(0, len(sampled))).round(decimals)
    kept = np.flatnonzero(~left_out(values))
    assert np.isin(sampled, kept).mean() > 0.98
    assert np.isin(kept, sampled).mean() > 0.98


def test_one_gap_that_was_bridged_is_found_by_time_and_not_by_row():
    time = np.cumsum(np.random.default_rng(0).integers(1, 9, ROWS)) * SECOND
    values = gauge(0)
    values[501:506] = np.interp(time[501:506], time[[500, 506]], values[[500, 506]]).round(5)
    assert np.flatnonzero(left_out(values, time)).tolist() == list(range(501, 506))


@pytest.mark.parametrize(("repeats", "count"), [("auto", 10), ("readings", 100), ("held", 10)])
def test_the_line_file_can_say_what_repeats_are(tmp_path, repeats, count):
    content = "Speed,Temp,Width\n" + "".join(f"1,2,{value}\n" for value in np.repeat(gauge(0, 10), 10))
    parts = parts_of(small_line(time=None, history={"repeats": repeats}), written(tmp_path, content))
    assert np.isfinite(parts.readings).sum() == count
