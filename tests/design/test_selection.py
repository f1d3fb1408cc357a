from itertools import product

import numpy as np
import polars as pl
import pytest
from scipy.signal import lfilter

from benchmarks.design.instances import INSTANCES, Process
from koopline_trainer.design.experiment import prepare
from koopline_trainer.design.findings import summarise
from koopline_trainer.design.genetic import evolve
from koopline_trainer.design.request import Request, Response
from koopline_trainer.design.scoring import Scorer
from koopline_trainer.design.study import run_study


def findings_for(columns, target=0.0):
    controls, noises = (tuple(name for name in columns if name[0] == letter) for letter in "xz")
    return summarise(run_study(pl.DataFrame(columns), Request((Response(("y",), target),), controls, noises)))


def named(letter, values):
    return {f"{letter}{index}": column for index, column in enumerate(values)}


def scorer_for(columns, controls, noises):
    experiment = prepare(pl.DataFrame(columns), Request((Response(("Y",)),), tuple(controls), tuple(noises)))
    return Scorer(experiment.factors, experiment.readings[0][:, 0], frozenset([*controls, *noises]))


@pytest.mark.parametrize("size", [INSTANCES[3], INSTANCES[9], INSTANCES[15]])
def test_the_true_controls_noises_and_coefficients_are_found(size):
    process = Process(size, seed=100)
    findings = findings_for(process.table.to_dict(), process.target)
    assert (findings.selected, findings.selected_noises) == (process.controls, process.noises)
    assert process.excess_loss(findings.settings) < 0.1 * process.excess_loss({})
    fitted = findings.responses[0].terms
    truth = {term: true for group in process.coefficients().values() for term, true in group.items()}
    ratios = [true / fitted.get(term, np.inf) for term, true in truth.items()]
    assert np.median(ratios) == pytest.approx(1, abs=0.05)


def test_controls_with_no_effect_of_their_own_are_found_among_many_dummies():
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(150, 1500)), rng.normal(size=(10, 1500))
    y = 20 * x[0] + 0.3 * x[40] * z[7] + 0.3 * x[70] * x[90] + 0.3 * x[149] ** 2 + rng.normal(size=1500)
    findings = findings_for(named("x", x) | named("z", z) | {"y": y})
    assert (findings.selected, findings.selected_noises) == (["x0", "x40", "x70", "x90", "x149"], ["z7"])


def test_leaving_out_a_control_by_noise_term_does_not_pass_for_low_variance(history, designed):
    scorer = scorer_for(history, "ABCD", "ZW")
    whole = scorer.score(frozenset("ABZ")).score
    assert all(whole < scorer.score(frozenset(subset)).score - 500 for subset in ("AB", "AZ", "A"))
    without_control = designed(history, "--response Y --controls A --noise Z --target 50")
    assert without_control["variance"] == pytest.approx(np.var(history["Y"] - 4 * history["A"]), rel=0.02)


def test_the_genetic_search_finds_a_pair_that_no_single_step_reaches():
    rng = np.random.default_rng(0)
    columns = dict(zip("ABCDEFGZ", rng.normal(size=(8, 300)), strict=True))
    scorer = scorer_for(columns | {"Y": columns["E"] * columns["Z"] + rng.normal(size=300)}, "ABCDEFG", "Z")
    stuck = scorer.climb(frozenset())
    assert stuck.subset != frozenset("EZ")
    assert next(evolve(scorer, stuck, rng)).subset == frozenset("EZ")


@pytest.mark.parametrize(
    ("options", "stopped_by", "generations"),
    [
        ("", "no progress", 7),
        ("--generations 3", "generations", 3),
        ("--threshold 0.4", "threshold", 1),
        ("--threshold 0.1 --patience 2", "no progress", 3),
        ("--objective snr --threshold 35", "threshold", 1),
        ("--objective snr --threshold 45", "no progress", 7),
    ],
)
def test_the_loop_stops_by_threshold_generations_or_no_progress(
    history, designed, options, stopped_by, generations
):
    search = designed(history, f"--response Y --controls A,B,C,D --noise Z,W --target 50 {options}")["search"]
    assert (search["stopped_by"], search["generations"]) == (stopped_by, generations)


def test_a_response_that_follows_nothing_gets_no_settings():
    rng = np.random.default_rng(0)
    findings = findings_for(named("x", rng.normal(size=(30, 500))) | {"y": rng.normal(size=500)})
    assert (findings.selected, findings.settings) == ([], {})
    assert "No control has an effect" in findings.notes[0]


@pytest.mark.parametrize("error_drifts", [True, False])
def test_dummies_that_drift_are_not_taken_for_causes(error_drifts):
    rng = np.random.default_rng(0)
    *x, drift = lfilter([0.24], [1, -0.97], rng.normal(size=(21, 4000)))
    y = 4 * x[0] + 2 * x[1] + (drift if error_drifts else 0) + rng.normal(0, 0.5, 4000)
    findings = findings_for(named("x", x) | {"y": y})
    assert findings.selected == ["x0", "x1"]
    low, high = findings.responses[0].after.mean_interval
    assert (high - low > 0.2) == error_drifts


@pytest.mark.parametrize("factors", [3, 4, 5])
def test_an_unrepeated_factorial_gives_its_robust_setting(factors):
    z, *x = np.transpose(list(product((-1.0, 1.0), repeat=factors)))
    y = 4 * x[0] + 2 * x[1] + (2 + 4 * x[1]) * z + np.random.default_rng(0).normal(0, 0.3, len(z))
    assert findings_for(named("x", x) | {"z": z, "y": y}).settings == pytest.approx(
        {"x0": 0.25, "x1": -0.5}, abs=0.1
    )


def test_terms_that_a_fraction_cannot_tell_apart_are_named():
    x = np.transpose(list(product((-1.0, 1.0), repeat=3)) * 2)
    z = x[0] * x[1] * x[2]
    y = 5 * x[0] + 4 * x[1] + 3 * x[2] + (2 + 3 * x[0]) * z + np.random.default_rng(0).normal(0, 0.2, 16)
    assert any(
        "cannot tell x0 × z from x1 × x2" in note
        for note in findings_for(named("x", x) | {"z": z, "y": y}).notes
    )
