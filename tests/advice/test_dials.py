import pytest

from koopline_edge.advice.dials import Dial

NO_TAG = [float("nan")]
JITTER = [0.01, -0.01, 0.0, 0.02, -0.02, 0.01, 0.0, -0.01, 0.01, 0.0, -0.02, 0.01]


def see(dial, *values):
    for value in values:
        dial.see([value], NO_TAG, [0], finest=0.01, resolution=0.001)
    return dial


def test_a_setting_is_read_through_jitter_and_a_new_one_at_once():
    dial = see(Dial(), *JITTER)
    assert dial.setpoint == pytest.approx(0, abs=0.003) and dial.steady and not dial.rivals
    assert see(dial, 1.01).setpoint == pytest.approx(1.01) and not dial.steady
    assert see(dial, *(1 + each for each in JITTER)).steady and not dial.rivals


def test_after_a_blip_the_old_setting_stays_possible():
    assert see(Dial(), *JITTER, 0.3).rivals == [pytest.approx(0, abs=0.003)]


def test_an_advised_move_too_small_to_see_stays_possible():
    dial = see(Dial(), *JITTER)
    dial.advised = 0.08
    assert see(dial, 0.07).setpoint < 0.02 and dial.rivals == [0.08]
