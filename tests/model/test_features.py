from itertools import pairwise

import numpy as np
import pytest

from koopline_edge import plain
from koopline_edge.estimation.features import UNSEEN, Features, SignalModel
from koopline_edge.events import label_code
from koopline_edge.times import SECOND
from koopline_trainer.sdk.memory import fit_memory
from koopline_trainer.sdk.usual_fit import fit_usual
from tests.model.lines import make_parts

RANDOM = np.random.default_rng(0)
SIGNALS = np.column_stack([RANDOM.normal(100, 3, (1000, 2)), RANDOM.random(1000) < 0.3])
TIME = np.arange(1000) * SECOND


def describe(**line_keys):
    supplier = np.where(SIGNALS[:, 2], "south", "north")
    parts = make_parts(
        ({"speed": SIGNALS[:, 0], "heat": SIGNALS[:, 1], "supplier": supplier}, {}), **line_keys
    )
    usual = fit_usual(parts)
    delays = {"delay": np.array([5, 2, 0]), "delayed_view": np.array([0, 1, 0])}
    return SignalModel(
        parts.line, {"usual": usual, "features": fit_memory(parts, usual, search_delays=False) | delays}
    )


MODEL = describe()


def test_views_are_the_value_its_exponential_averages_and_a_delayed_one():
    features = Features(MODEL).extend(0, SIGNALS, TIME)
    for view, span in enumerate([1, *MODEL.spans]):
        average = SIGNALS[0, :2]
        for row in range(1000):
            average = average + (SIGNALS[row, :2] - average) / span
        assert features[-1, view, :2] == pytest.approx(average)
    assert np.array_equal(features[5:, -1, 0], features[:-5, 0, 0])
    assert np.array_equal(features[2:, -1, 1], features[:-2, 1, 1])
    assert (features[:, :, 2] == SIGNALS[:, 2:]).all()


def test_neither_cutting_batches_nor_restoring_a_snapshot_changes_features():
    time = TIME + (np.arange(1000) >= 600) * 3600 * SECOND
    builder, pieces = Features(MODEL), []
    for start, stop in pairwise([0, 0, 1, 2, 7, 400, 600, 601, 1000]):
        pieces.append(builder.extend(0, SIGNALS[start:stop], time[start:stop]))
        saved, builder = plain.encode(builder.snapshot()), Features(MODEL)
        builder.restore(plain.decode(saved))
    assert np.concatenate(pieces) == pytest.approx(Features(MODEL).extend(0, SIGNALS, time), rel=2e-7)


def test_nothing_is_remembered_across_a_break():
    features = Features(MODEL).extend(0, SIGNALS, TIME + (np.arange(1000) >= 600) * 3600 * SECOND)
    assert features[600:] == pytest.approx(Features(MODEL).extend(0, SIGNALS[600:], TIME[600:]))


def test_a_history_without_times_serves_a_line_of_any_pace():
    timeless = describe(time=None)
    slow, fast = (Features(timeless).extend(0, SIGNALS, TIME * pace) for pace in (3600, 1))
    assert np.array_equal(slow, fast)


def test_one_wild_value_does_not_linger_in_the_averages():
    spiked = SIGNALS.copy()
    spiked[500, 0] = 1e300
    features, usual = (Features(MODEL).extend(0, signals, TIME) for signals in (spiked, SIGNALS))
    assert np.isfinite(features).all()
    assert features[520:] == pytest.approx(usual[520:], abs=0.5)


def test_categories_are_ranked_by_frequency_and_unseen_differs_from_missing():
    codes = [label_code("north"), label_code("south"), label_code("west"), np.nan]
    encoded = Features(MODEL).encode(0, np.column_stack([np.ones((4, 2)), codes]))
    assert MODEL.categories == {"supplier": ["north", "south"]}
    assert np.array_equal(encoded[:, 2], [0, 1, UNSEEN, np.nan], equal_nan=True)
