import numpy as np
import pytest

from koopline_edge.estimation.usual import Usual
from koopline_trainer.sdk.usual_fit import fit_usual
from tests.model.lines import make_parts

NAN = np.nan


@pytest.fixture(scope="module")
def usual():
    """Pressure is 3 × speed, plus 20 with the southern supplier. Torque, a stage later, is -0.5 × pressure + heat."""
    random = np.random.default_rng(0)
    speed, heat = random.normal([[10], [200]], [[2], [5]], (2, 4000))
    supplier = random.choice(["north", "south"], 4000, p=[0.7, 0.3])
    pressure = 3 * speed + 20 * (supplier == "south") + random.normal(0, 1, 4000)
    torque = -0.5 * pressure + heat + random.normal(0, 0.5, 4000)
    torque[random.random(4000) < 0.3] = NAN
    speed[7] = 1e12
    parts = make_parts(
        ({"speed": speed, "supplier": supplier, "pressure": pressure}, {}),
        ({"heat": heat, "torque": torque, "level": np.full(4000, 4.0)}, {}),
        settings={"speed": {"role": "control"}, "heat": {"role": "control"}, "supplier": {"role": "noise"}},
    )
    return Usual(parts.line, fit_usual(parts))


def test_states_follow_controls_and_categories_whatever_their_own_values(usual):
    expected = usual.states(0, np.array([[12, 0, 999], [12, 1, NAN]]))
    assert expected == pytest.approx(np.array([[12, 0, 36], [12, 1, 56]]), abs=0.2)


def test_the_residual_covariance_is_what_causes_leave_unexplained(usual):
    assert np.diag(usual.residual_covariance[0]) ** 0.5 == pytest.approx([0, 0, 1], abs=0.2)
    assert np.diag(usual.residual_covariance[1]) ** 0.5 == pytest.approx([0, 0.5, 0], abs=0.1)


def test_a_move_in_a_control_passes_through_the_states_of_later_stages(usual):
    assert usual.follow(np.eye(6)[:1])[0] == pytest.approx([1, 0, 3, 0, -1.5, 0], abs=0.06)


def test_missing_signals_are_filled_from_their_causes_and_their_effects(usual):
    truth = np.array([12, 1, 56, 205, 177, 4.0])
    gaps = np.where(np.eye(6), NAN, truth)
    assert usual.fill(1, gaps) == pytest.approx(np.tile(truth, (6, 1)), abs=0.5)


def test_with_nothing_known_the_fill_is_the_usual(usual):
    assert usual.fill(1, np.full((1, 6), NAN))[0] == pytest.approx(usual.mean)


def test_a_wild_signal_is_kept_but_does_not_make_the_filled_ones_wild(usual):
    ((speed, _, pressure),) = usual.fill(0, np.array([[1e300, 0, NAN]]))
    assert speed == 1e300
    assert pressure < 100


def test_scales_ignore_a_wild_value_and_are_positive_for_a_constant(usual):
    assert usual.scale[0] == pytest.approx(2, rel=0.05)
    assert usual.varied.tolist() == [True] * 5 + [False]
    assert (usual.scale > 0).all()
