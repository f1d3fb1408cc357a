"""`koopline train` and `koopline evaluate` on files, as a user runs them."""

import base64
import json
import re

import numpy as np
import pytest

from koopline_edge.errors import UserError
from koopline_trainer.commands.evaluate import evaluate
from koopline_trainer.commands.replay import replay
from koopline_trainer.commands.train import train
from tests.model.lines import rms

WIDTH = "<script>$W_1$ & ü</script>"
LINE = f"""
name: press
time: time
stages:
  - name: pressing
    signals: {{force: {{}}}}
    quality: {{"{WIDTH}": {{lower: -3, upper: 3, unit: <b>mm}}}}
  - name: oven
    signals: {{heat: {{}}}}
    quality: {{gloss: {{}}}}
"""


def write_history(path, first, count, read=True):
    force, heat, noise, gloss = np.random.default_rng(first).normal(size=(4, count))
    width = 2 * force + 0.2 * noise
    times = np.datetime64("2027-01-01T00:00:00") + np.arange(first, first + count)
    columns = [times, force, heat, *((width, gloss) if read else ())]
    names = ["time", "force", "heat", WIDTH, "gloss"][: len(columns)]
    path.write_text(
        "\n".join(",".join(map(str, row)) for row in [names, *zip(*columns, strict=True)]), "utf-8"
    )
    return width


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("evaluation")
    (folder / "line.yaml").write_text(LINE, "utf-8")
    write_history(folder / "past.csv", 0, 600)
    train(folder / "line.yaml", [folder / "past.csv"], folder / "model.koop", effort=0.1)
    return folder


@pytest.fixture
def later(tmp_path):
    return tmp_path / "later.csv", write_history(tmp_path / "later.csv", 600, 300)


def evaluated(capsys, folder, path, **options):
    capsys.readouterr()
    evaluate(folder / "model.koop", [path], as_json=True, **options)
    return json.loads(capsys.readouterr().out)


def test_evaluate_scores_the_very_estimates_that_replay_publishes(folder, later, capsys):
    path, width = later
    scores = evaluated(capsys, folder, path, gauge_delay=20)
    replay(folder / "model.koop", [path], gauge_delay=20)
    messages = map(json.loads, capsys.readouterr().out.splitlines())
    published = [
        each["payload"]["quality"][WIDTH] for each in messages if each["topic"].endswith("estimate/pressing")
    ]
    value, low, high = (np.array([each[key] for each in published]) for key in ("value", "low", "high"))
    first = scores["quality"][0]
    assert first["errors"]["koopline"] == pytest.approx(rms(value - width), rel=1e-4)
    assert first["coverage"] == np.mean((low <= width) & (width <= high))
    assert first["out_of_limits"]["caught"] + first["out_of_limits"]["missed"] == (np.abs(width) > 3).sum()
    assert [index["verdict"] for index in scores["quality"]] == ["better", "not predictable"]
    assert scores["status"]["oven"]["ok"] == 1


def test_readings_can_be_withheld_and_are_still_scored(folder, later, capsys):
    first = evaluated(capsys, folder, later[0], read_every=0)["quality"][0]
    assert first["readings"] == 300 and first["errors"]["last_reading"] is None


def test_evaluate_prints_verdicts_then_figures(folder, later, capsys):
    evaluate(folder / "model.koop", [later[0]])
    printed = capsys.readouterr()
    assert printed.out.index("gloss: Not predictable from these signals.") < printed.out.index(
        "last reading  gauge"
    )
    assert "flatter" not in printed.err


def test_evaluating_on_the_training_history_says_so(folder, capsys):
    evaluate(folder / "model.koop", [folder / "past.csv"])
    assert "600 of these parts fall within the training history" in capsys.readouterr().err


def test_a_history_without_readings_is_refused_by_name(folder, tmp_path):
    write_history(tmp_path / "blind.csv", 600, 50, read=False)
    with pytest.raises(UserError, match=r"blind\.csv: there is no reading .* replay"):
        evaluate(folder / "model.koop", [tmp_path / "blind.csv"])


def test_a_report_that_cannot_be_written_is_refused_before_the_work(tmp_path):
    with pytest.raises(UserError, match="Give --report a file name"):
        evaluate(tmp_path / "none.koop", [], report=tmp_path / "absent" / "out.html")


@pytest.mark.parametrize("command", ["train", "evaluate", "evaluate two parts"])
def test_the_report_opens_with_verdicts_fetches_nothing_and_keeps_names_as_text(
    folder, later, tmp_path, command
):
    path = folder / "model.report.html"
    if command != "train":
        path = tmp_path / "out.html"
        write_history(later[0], 600, 300 if command == "evaluate" else 2)
        evaluate(folder / "model.koop", [later[0]], report=path)
    page = path.read_text("utf-8")
    headings = re.findall("<h2>(.*?)</h2>", page)
    assert headings[0] == "Verdict" and headings[-3:] == [
        "Error by operating region",
        "Koopman eigenvalues",
        "Sensitivity",
    ]
    assert ("Too few" if "two" in command else "Better than the mean and the last reading.") in page
    assert "<script" not in page and "<b>mm" not in page and "&lt;script&gt;$W_1$ &amp; ü" in page
    images = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert len(images) == 4 and all(image.startswith("data:image/svg+xml;base64,") for image in images)
    assert "&lt;script&gt;$W_1$ &amp; ü" in base64.b64decode(images[0].partition(",")[2]).decode()
