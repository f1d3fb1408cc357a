"""No command writes over a file that it was given to read."""

from pathlib import Path

import pytest

from koopline_edge.commands.check import check
from koopline_edge.errors import UserError
from koopline_trainer.commands.evaluate import evaluate
from koopline_trainer.commands.init import init
from koopline_trainer.commands.train import train

pytestmark = pytest.mark.workstation

WRITERS = {
    "init": lambda given, output: init([given], output, force=True),
    "train": lambda given, output: train(Path("line.yaml"), [given], output),
    "train's report": lambda given, output: train(given, [], report=output),
    "evaluate": lambda given, output: evaluate(Path("model.koop"), [given], output),
    "check": lambda given, output: check(given, support=output),
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize(("output", "refusal"), [("given", "would overwrite"), (".", "a file name")])
def test_an_input_or_a_folder_is_refused_as_the_output(tmp_path, monkeypatch, writer, output, refusal):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "given").write_text("kept")
    with pytest.raises(UserError, match=refusal):
        WRITERS[writer](tmp_path / "given", Path(output))
    assert (tmp_path / "given").read_text() == "kept"
