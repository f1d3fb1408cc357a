"""Baselines, verdicts and counts, on estimates that each test makes up."""

import numpy as np
import pytest

from koopline_trainer.evaluation.baselines import exit_times, moving_average
from koopline_trainer.evaluation.playing import Played
from koopline_trainer.evaluation.scores import OutOfLimits, score
from tests.estimation.rigs import wander
from tests.model.lines import make_parts

RANDOM = np.random.default_rng(0)
SIGNAL, NOISE, OTHER = RANDOM.normal(size=(3, 600))
DRIFT = 5 * wander(RANDOM, 600, 200)


def judged(readings, unaided, correction=0.0, half=1.0, lower=np.nan, upper=np.nan, fed=True):
    parts = make_parts(({}, {"y": np.array(readings, float)}))
    unaided = np.array(unaided, float)
    value = unaided + correction
    columns = [
        np.broadcast_to(each, value.shape)[:, None]
        for each in (value, unaided, value - half, value + half, lower, upper)
    ]
    return score(
        "model", parts, Played(*columns, None), np.zeros(1), parts.readings if fed else None, 0.0
    ).quality[0]


@pytest.mark.parametrize(
    ("delay", "expected"), [(0, [9, 1, 1, 3, 4]), (1, [9, 1, 1, 3, 4]), (1.5, [9, 9, 1, 1, 3]), (60, [9] * 5)]
)
def test_the_last_reading_is_the_last_to_have_arrived_and_never_the_parts_own(delay, expected):
    parts = make_parts(({}, {"y": [1, np.nan, 3, 4, 5]}))
    assert (
        moving_average(parts.readings, exit_times(parts), delay, 1.0, np.array([9.0]))[:, 0].tolist()
        == expected
    )


def test_the_gauge_average_weighs_the_newest_reading_by_the_rate():
    parts = make_parts(({}, {"y": [8.0, 0, 0]}))
    assert moving_average(parts.readings, exit_times(parts), 0, 0.25, np.zeros(1))[:, 0].tolist() == [
        0,
        2,
        1.5,
    ]


def test_errors_coverage_and_width_count_only_parts_that_were_read():
    result = judged([3, np.nan, -4], [3, 100, 0], half=2.0)
    assert (result.readings, result.coverage, result.interval_width) == (2, 0.5, 4.0)
    errors = result.errors
    assert (errors.koopline, errors.mean, errors.last_reading) == pytest.approx(np.sqrt([8, 12.5, 29]))


def test_parts_out_of_limits_are_counted_as_caught_missed_or_falsely_flagged():
    result = judged([6, -6, 6, 6, 0, 0], [7, -7, 4.5, 0, 7, 0], lower=-5, upper=5)
    assert result.out_of_limits == OutOfLimits(caught=2, missed=2, warned=1, falsely_flagged=1)
    assert judged([6], [7]).out_of_limits is None


@pytest.mark.parametrize(
    ("readings", "unaided", "correction", "verdict"),
    [
        (SIGNAL + 0.5 * NOISE, SIGNAL, 0, "better"),
        (SIGNAL + DRIFT + 0.5 * NOISE, SIGNAL, DRIFT, "better"),
        (NOISE, 0.1 * OTHER, 0, "not predictable"),
        (DRIFT + NOISE, 0.1 * OTHER, DRIFT, "not predictable"),
        (DRIFT, 0.5 * DRIFT, 0, "mean only"),
        (SIGNAL, SIGNAL + 3, 0, "no better"),
        (SIGNAL[:9], SIGNAL[:9], 0, "too few readings"),
        (np.full(20, np.nan), SIGNAL[:20], 0, "too few readings"),
        (np.zeros(20), np.zeros(20), 0, "not predictable"),
    ],
)
def test_the_verdict_credits_the_signals_only_with_what_they_explain(readings, unaided, correction, verdict):
    assert judged(readings, unaided, correction).verdict == verdict


def test_the_verdict_says_when_the_gauge_alone_carries_the_estimate():
    assert "following the gauge" in judged(DRIFT + NOISE, 0.1 * OTHER, DRIFT).text
    assert judged(NOISE, 0.1 * OTHER).text == "Not predictable from these signals."


def test_without_readings_fed_back_there_is_no_last_reading_to_beat():
    result = judged(SIGNAL + 0.5 * NOISE, SIGNAL, fed=False)
    assert (result.text, result.errors.last_reading) == ("Better than the mean.", None)
