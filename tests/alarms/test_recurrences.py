import numpy as np
import pytest

from koopline_edge.alarms.budgets import BUDGETS, limits_for
from koopline_edge.alarms.latches import Latches
from koopline_edge.alarms.smoothing import MAX_WEIGHT, smooth
from koopline_edge.alarms.states import TRANSITIONS, Change, State
from koopline_trainer.alarm_limits.budget import limits


def changes(scores, cut):
    latches, column = Latches(1, on_delay=2, off_delay=3, deadband=0.2), np.array(scores, float)[:, None]
    return [
        (start + row, on)
        for start in range(0, len(column), cut)
        for row, _, on in latches.update(column[start : start + cut])
    ]


@pytest.mark.parametrize("cut", [1, 3, 100])
@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        pytest.param([2, 0, 2, 0, 2], [], id="single excursions are within the on delay"),
        pytest.param([0, 2, 2, 0, 0, 2, 0, 0, 0], [(2, True), (8, False)], id="the off delay starts again"),
        pytest.param([2, 2, 0.9, 0.9, 0.9, 0.9], [(1, True)], id="the deadband holds it"),
        pytest.param(
            [2, np.nan, 2, np.nan, np.nan, np.nan], [(2, True)], id="unread parts count for nothing"
        ),
    ],
)
def test_a_latch_keeps_its_delays_and_deadband(scores, expected, cut):
    assert changes(scores, cut) == expected


def test_smoothing_a_batch_equals_smoothing_row_by_row():
    random = np.random.default_rng(0)
    values = random.normal(size=(1000, 3))
    weights = (random.random(values.shape) < [1, 1, 0.3]) * [MAX_WEIGHT, 0.02, 0.25]
    average, expected = np.ones(3), []
    for row, weight in zip(values, weights, strict=True):
        expected.append(average := average + weight * (row - average))
    np.testing.assert_allclose(smooth(values, np.ones(3), weights), expected, atol=1e-12)


def test_every_open_state_can_clear_and_only_a_person_acknowledges():
    for state in set(State) - {State.RETURNED, State.NORMAL}:
        assert TRANSITIONS[state][Change.CLEARED] in (State.RETURNED, State.NORMAL)
    into_acknowledged = {
        change for row in TRANSITIONS.values() for change, to in row.items() if to is State.ACKNOWLEDGED
    }
    assert into_acknowledged == {Change.ACKNOWLEDGED}


@pytest.mark.parametrize("draw", ["standard_normal", "laplace"])
@pytest.mark.parametrize("channels", [1, 100])
def test_limits_hold_for_all_channels_together_on_new_rows(draw, channels):
    scores = np.abs(getattr(np.random.default_rng(0), draw)(size=(42_000, channels)))
    table = limits(scores[:2000], share=1.0)
    assert (np.diff(table, axis=0) <= 0).all()
    limit = limits_for(0.01, table)
    assert (scores[2000:] > limit).any(axis=1).mean() * 25 <= 0.01
    assert np.median(limit) < 2 * scores[2000:].max()


def test_a_breakdown_in_the_history_does_not_blind_the_limits():
    scores = np.abs(np.random.default_rng(0).normal(size=(10_000, 10)))
    clean = limits(scores, 1.0)
    scores[:200] += 100
    scores[5000:5030, 0] += 50
    np.testing.assert_allclose(limits(scores, 1.0)[BUDGETS == 0.01], clean[BUDGETS == 0.01], rtol=0.1)
