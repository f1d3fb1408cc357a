import numpy as np
import pytest

from koopline_edge.advice.objectives import (
    Aim,
    snr_larger,
    snr_nominal,
    snr_smaller,
    total_loss,
    violation,
    weighted_loss,
)

MEANS = np.array([[10.0], [10.0], [9.0], [14.0]])
VARIANCES = np.array([[9.0], [4.0], [1.0], [0.5]])


def test_the_ratios_agree_with_taguchis_sums_over_readings():
    readings = np.random.default_rng(0).normal(50, 2, 200_000)
    mean, variance = readings.mean(), readings.var()
    assert snr_smaller(mean, variance) == pytest.approx(-10 * np.log10(np.mean(readings**2)))
    assert snr_larger(mean, variance) == pytest.approx(-10 * np.log10(np.mean(readings**-2.0)), abs=1e-3)
    assert snr_nominal(mean, variance, 49) == pytest.approx(
        10 * np.log10(mean**2 / np.mean((readings - 49) ** 2))
    )


def test_a_large_negative_mean_is_not_larger_is_better():
    ratios = snr_larger(np.array([-100.0, 1.0]), np.ones(2))
    assert np.isfinite(ratios).all()
    assert ratios[0] < ratios[1]


def test_alpha_weighs_variance_against_missing_the_target():
    assert weighted_loss(np.array(12.0), np.array(5.0), target=10, alpha=0.2) == pytest.approx(4.2)


@pytest.mark.parametrize(
    ("aim", "best"),
    [
        (Aim("on-target", target=10), 1),
        (Aim("on-target", target=20), 3),
        (Aim("weighted", target=10), 2),
        (Aim("weighted", target=10, alpha=0.99), 3),
        (Aim("snr-smaller"), 2),
        (Aim("snr-larger"), 3),
        (Aim("low"), 2),
        (Aim("high"), 3),
        (Aim("high", upper=12), 1),
    ],
)
def test_each_aim_picks_its_own_candidate(aim, best):
    ranked = np.lexsort([total_loss([aim], MEANS, VARIANCES), violation([aim], MEANS)])
    assert ranked[0] == best


def test_responses_in_different_units_count_by_weight_alone():
    aims = [Aim("weighted", weight=1, scale=1), Aim("weighted", weight=3, scale=1000)]
    losses = total_loss(aims, np.array([[1.0, 0.0], [0.0, 1000.0]]), np.zeros((2, 2)))
    assert losses[1] == pytest.approx(3 * losses[0])
