import numpy as np
import pytest

from koopline_edge.config.line import Line, Signal
from koopline_trainer.advice_evidence.coverage import covered_region
from koopline_trainer.advice_evidence.effects import measure_effects
from koopline_trainer.advice_evidence.moves import barely_moved, only_reacted

LINE = Line.model_validate(
    {
        "name": "line",
        "stages": [
            {"name": "first", "signals": {"Upstream": {}}},
            {
                "name": "second",
                "signals": {"Control": {"role": "control"}, "Noise": {"role": "noise"}, "State": {}},
                "quality": {"Quality": {}},
            },
        ],
    }
)
COUNT = 2000


def effect_of(control, readings, *, upstream=0.0, noise=0.0, state=0.0):
    terms = np.column_stack(np.broadcast_arrays(upstream, control, noise, state))
    return measure_effects(LINE, terms, np.arange(4), readings[:, None], np.array([1]))


def test_a_slope_includes_what_passes_through_states_and_excludes_what_prompted_the_move():
    upstream, noise, dither, error = np.random.default_rng(0).normal(size=(4, COUNT))
    control = 0.3 * dither - upstream - noise
    state = 2 * control + 0.1 * error
    effects = effect_of(
        control, state + 3 * upstream + 3 * noise, upstream=upstream, noise=noise, state=state
    )
    assert effects.slope[0, 0] == pytest.approx(2, abs=0.03)


def test_drift_does_not_pass_for_the_effect_of_a_slow_control():
    random = np.random.default_rng(1)
    found = []
    for _ in range(40):
        control, drift = random.normal(size=(2, COUNT)).cumsum(axis=1)
        readings = drift / 10 + random.normal(size=COUNT)
        found.append(effect_of((control - control.mean()) / control.std(), readings).acts[0, 0])
    assert sum(found) <= 1


def test_a_control_that_only_damps_a_noise_is_seen_to_act():
    control, noise, error = np.random.default_rng(2).normal(size=(3, COUNT))
    assert effect_of(control, control * noise + error, noise=noise).acts[0, 0]


@pytest.mark.parametrize("delay", [1, 6])
def test_a_controller_that_acts_on_every_reading_is_recognised(delay):
    random = np.random.default_rng(3)
    disturbance = 0.2 * random.normal(size=COUNT).cumsum() + random.normal(size=COUNT)
    control, readings = np.zeros((2, COUNT))
    for part in range(delay, COUNT):
        control[part] = control[part - 1] - 0.1 * readings[part - delay]
        readings[part] = control[part] + disturbance[part]
    assert only_reacted(control, readings[:, None])


@pytest.mark.parametrize("hold", [1, 10, 50])
def test_moves_made_at_random_are_not_taken_for_reactions(hold):
    random = np.random.default_rng(4)
    control = random.normal(size=COUNT // hold).repeat(hold)
    assert not only_reacted(control, (control + 0.2 * random.normal(size=COUNT))[:, None])


def test_jitter_or_a_single_move_is_barely_moving():
    jitter, signal = 0.01 * np.random.default_rng(5).normal(size=COUNT), Signal(min=0, max=10)
    assert barely_moved(5 + jitter, signal)
    assert barely_moved(np.repeat([4.0, 6.0], COUNT // 2) + jitter, signal)
    assert not barely_moved(np.repeat([4.0, 6.0] * 4, COUNT // 8) + jitter, signal)


def test_controls_that_were_moved_one_at_a_time_do_not_cover_the_corners():
    levels = np.random.default_rng(6).uniform(-2, 2, COUNT)
    region = covered_region(levels[:, None] * np.resize(np.eye(2), (COUNT, 2)))
    assert region.covers(np.zeros(2), np.array([[1.8, 0], [0.9, 0.9], [1.5, 1.5]])).tolist() == [
        True,
        True,
        False,
    ]


def test_a_line_outside_the_region_may_move_towards_it_but_not_further_out():
    region = covered_region(np.random.default_rng(7).uniform(-1, 1, (COUNT, 2)))
    assert region.covers(np.array([3.0, 0]), np.array([[-1.0, 0], [0.5, 0]])).tolist() == [True, False]
