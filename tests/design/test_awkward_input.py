import base64
import re

import numpy as np
import pytest

from koopline_edge.errors import UserError

OPTIONS = "--response Y --controls A,B,C,D --noise Z,W --target 50"
ROBUST = pytest.approx({"A": 0.25, "B": -0.5}, abs=0.05)


def noted(found, text):
    return any(text in note for note in found["notes"])


@pytest.mark.parametrize("rows", [1, 5, 12])
def test_too_few_rows_are_refused(history, designed, rows):
    with pytest.raises(UserError, match=rf"data\.csv: Too few rows: {rows} "):
        designed({name: values[:rows] for name, values in history.items()}, OPTIONS)


def test_a_control_that_never_moved_is_named_and_left_out(history, designed):
    found = designed(history | {"C": np.full(600, 0.1)}, OPTIONS)
    assert found["settings"] == ROBUST
    assert noted(found, "Control C never moved")
    with pytest.raises(UserError, match="Control C never moved"):
        designed(history | {"C": np.full(600, 0.1)}, "--response Y --controls C")


def test_a_collinear_control_is_named_and_kept_in_step(history, designed):
    found = designed(history | {"D": 7 - 2 * history["A"]}, OPTIONS)
    assert noted(found, "Control D is collinear with A")
    assert found["settings"]["D"] == pytest.approx(7 - 2 * found["settings"]["A"], abs=1e-5)


def test_a_control_that_follows_a_noise_gets_no_setting(history, designed):
    found = designed(history | {"C": 3 * history["Z"]}, OPTIONS)
    assert noted(found, "Control C is collinear with Z")
    assert found["settings"] == ROBUST


def test_controls_that_moved_together_are_not_pulled_apart(history, designed):
    history["B"] = history["A"] + 0.1 * history["B"]
    history["Y"] = 50 + 9 * history["A"] - 8 * history["B"] + 0.05 * history["W"]
    found = designed(history, "--response Y --controls A,B --goal max")
    assert noted(found, "Control B is nearly collinear with A")
    assert 0 < found["settings"]["A"] - found["settings"]["B"] < 0.2


def test_the_parts_of_a_mixture_still_add_up(designed):
    rng = np.random.default_rng(0)
    a, b, c = rng.dirichlet([1, 1, 1], 200).T
    columns = {"A": a, "B": b, "C": c, "Y": 10 + 5 * a + 4 * b + rng.normal(0, 0.1, 200)}
    settings = designed(columns, "--response Y --controls A,B,C --goal max")["settings"]
    assert sum(settings.values()) == pytest.approx(1, abs=1e-4)
    assert min(settings.values()) >= 0


def test_gaps_cost_rows_only_in_columns_that_matter(history, designed):
    history["C"][::3] = history["W"][1::3] = history["A"][:40] = history["Y"][-10:] = np.nan
    found = designed(history, OPTIONS)
    assert (found["settings"], found["responses"][0]["readings"]) == (ROBUST, 550)
    assert found["variance"] == pytest.approx(0.25, rel=0.15)


def test_fault_codes_do_not_bend_the_surface(history, designed):
    history["A"][5] = history["Y"][9] = history["Z"][20] = -9999
    found = designed(history, OPTIONS)
    assert found["settings"] == ROBUST
    assert noted(found, "-9999")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--response Y --controls A,Bb", "no column 'Bb'. Did you mean 'B'"),
        ("--response Y --controls A,Z --noise Z", "'Z' is named twice"),
        ("--response Y --controls A,Crew", "Only a noise may be categorical"),
        ("--response Fixed --controls A", "Fixed never changes"),
        ("--response Y,W --controls A --target 1", "give each its own --response"),
        ("--response Y --controls A --target 1 --goal min", "not both"),
        ("--response Y --controls A --target nan", "not a number"),
        ("--response Y --controls A --target 1,2", "a value for each response"),
        ("--response Y --controls A --goal min --alpha 0.3", "--alpha belongs"),
        ("--response W --controls A --goal min --objective snr", "negative readings"),
        ("--response Y --controls A --require W=3", "NAME<=VALUE"),
        ("--response Y --controls A --target 50 --require Y<=40", "rules out the target"),
        ("--response Y --controls A --limit A=5:6", "outside the range in the data"),
        ("--response Y --controls A --limit B=0:1", "not among --controls"),
    ],
)
def test_a_mistake_is_named_with_its_remedy(history, designed, options, message):
    with pytest.raises(UserError, match=message):
        designed(history | {"Crew": ["early", "late"] * 300, "Fixed": np.ones(600)}, options)


def test_names_stay_text_in_the_terminal_and_the_report(history, run_design, tmp_path):
    control, response = "[red]$x_$, rpm", "<script>alert(1)</script>"
    history[control], history[response] = history.pop("A"), history.pop("Y")
    options = ["--response", response, "--controls", f"{control},B", "--noise", "Z", "--target", 50]
    printed = run_design(history, *options, "--report", tmp_path / "report.html")
    assert control in printed
    assert response in printed
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<script>" not in page
    trade_off, *surfaces = (base64.b64decode(image).decode() for image in re.findall(r'base64,([^"]+)', page))
    assert "least spread at each mean" in trade_off
    assert [control in image for image in surfaces] == [True, True]


@pytest.mark.parametrize("controls", ["C", "A", "B"])
def test_a_report_is_written_with_one_control_or_none_selected(history, run_design, tmp_path, controls):
    run_design(history, "--response", "Y", "--controls", controls, "--report", tmp_path / "report.html")
    assert (tmp_path / "report.html").read_text(encoding="utf-8").count("<img") == (
        0 if controls == "C" else 2
    )


def test_the_report_never_replaces_the_data(history, run_design, tmp_path):
    with pytest.raises(UserError, match="would overwrite"):
        run_design(history, "--response", "Y", "--controls", "A", "--report", tmp_path / "data.csv")


def test_columns_are_found_whatever_their_case_and_keep_the_names_asked_for(history, designed):
    assert designed({name.lower(): values for name, values in history.items()}, OPTIONS)["settings"] == ROBUST


def test_an_empty_response_is_named(history, designed):
    with pytest.raises(UserError, match="response Y has no values"):
        designed(history | {"Y": np.full(600, np.nan)}, OPTIONS)


def test_a_doubtful_decimal_mark_is_settled_by_its_option(tmp_path, designed):
    rows = [f"{a};{5 + a},{101 + 7 * run % 5}" for run, a in enumerate([-1, 0, 1] * 4)]
    (tmp_path / "runs.csv").write_text("\n".join(["A;Y", *rows]))
    options = "--response Y --controls A --goal max"
    with pytest.raises(UserError, match="design, --decimal"):
        designed(tmp_path / "runs.csv", options)
    assert designed(tmp_path / "runs.csv", f"{options} --decimal comma")["mean"] == pytest.approx(
        6.1, abs=0.01
    )
