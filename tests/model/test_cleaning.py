import numpy as np
import pytest

from koopline_trainer.cleaning import clean
from tests.model.lines import make_parts


@pytest.fixture
def width():
    return np.random.default_rng(0).normal(13, 0.1, 1000)


def cleaned(readings, signal=None, rule="faults", settings=None, **others):
    """The rows discarded from the first index, and the notes."""
    signal = np.random.default_rng(1).normal(size=len(readings)) if signal is None else signal
    result = clean(make_parts(({"speed": signal}, {"width": readings, **others}), settings=settings), rule)
    return np.flatnonzero(np.isnan(result.parts.readings[:, 0])).tolist(), result.notes


def test_good_readings_are_left_alone(width):
    assert cleaned(width) == ([], [])


@pytest.mark.parametrize("sentinel", [0, -9999, 888.8])
def test_dropouts_are_discarded_however_long_they_last(width, sentinel):
    width[100:700] = sentinel
    assert cleaned(width) == (
        list(range(100, 700)),
        ["width: discarded 600 of 1,000 readings (dropouts: 600)."],
    )


def test_honest_zeros_are_kept():
    random = np.random.default_rng(0)
    assert cleaned(random.poisson(0.7, 1000)) == ([], [])
    assert cleaned(np.maximum(random.normal(0.5, 1, 1000), 0)) == ([], [])
    assert cleaned(random.random(1000) < 0.02) == ([], [])


def test_a_lone_spike_is_discarded(width):
    width[[0, 400]] = 19
    assert cleaned(width)[0] == [0, 400]


def test_impossible_values_are_discarded_even_in_a_run(width):
    width[500:520] *= 1e30
    assert cleaned(width)[0] == list(range(500, 520))


def test_single_parts_of_a_rare_product_are_no_spikes(width):
    recipe = np.where(np.arange(1000) % 50, "thin", "thick")
    width[425] = 40
    assert cleaned(width + 12 * (recipe == "thick"), recipe)[0] == [425]


def test_a_level_shift_is_kept_though_the_papers_rule_deletes_it(width):
    width[500:520] += 3
    assert cleaned(width)[0] == []
    assert cleaned(width, rule="paper")[0] == list(range(500, 520))


def test_an_extreme_is_kept_if_a_signal_or_another_index_shows_it_too(width):
    random = np.random.default_rng(2)
    speed, depth = random.normal(size=(2, 1000))
    width[[200, 400, 600]] += 3
    speed[200], depth[400] = 9, -9
    assert cleaned(width, speed, depth=depth)[0] == [600]


def test_a_stuck_gauge_counts_once_but_a_coarse_one_is_not_stuck(width):
    assert cleaned(np.round(width * 4) / 4)[0] == []
    width[300:340] = width[300]
    assert cleaned(width)[0] == list(range(301, 340))


def test_a_target_that_the_history_never_reached_is_flagged(width):
    assert cleaned(width, settings={"width": {"target": 13.1}})[1] == []
    (note,) = cleaned(width, settings={"width": {"target": 14}})[1]
    assert "never reached the target of 14" in note


def test_each_product_is_held_to_its_own_target(width):
    recipe = np.repeat(["thin", "thick"], 500)
    products = {"thin": {"target": 13}, "thick": {"target": 13}, "unmade": {"target": 1}}
    stage = ({"recipe": recipe}, {"width": width + 2 * (recipe == "thick")})
    (note,) = clean(make_parts(stage, settings={"width": {"products": products}}, product="recipe")).notes
    assert "target of 13 for product thick" in note
