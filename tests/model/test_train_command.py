import numpy as np
import pytest

from koopline_edge.errors import UserError
from koopline_edge.estimation.bundle import read_bundle
from koopline_edge.estimation.model import Model
from koopline_trainer.commands.train import Validation, Variant, train

LINE = """
name: press
stages:
  - name: pressing
    signals: {Force: {role: control}, Supplier: {role: noise, categorical: true}}
  - name: inspection
    quality: {Width: {target: 20}}
"""


def write_files(folder, count):
    force, error = np.random.default_rng(0).normal(size=(2, count))
    width = 13 + 0.1 * force + 0.01 * error
    width[5] = 0
    rows = [f"{force[row]},{'north' if row % 3 else 'south'},{width[row]}" for row in range(count)]
    (folder / "line.yaml").write_text(LINE)
    (folder / "history.csv").write_text("\n".join(["Force,Supplier,Width", *rows]))
    return folder / "line.yaml", [folder / "history.csv"], folder / "model.koop"


@pytest.mark.parametrize(
    ("count", "options"),
    [(21, {}), (200, {"validation": Validation.SHUFFLED}), (200, {"variant": Variant.S_AEK})],
)
def test_a_short_history_gives_a_model_and_says_what_was_wrong_with_it(tmp_path, capsys, count, options):
    line, history, output = write_files(tmp_path, count)
    train(line, history, output, effort=0.01, **options)
    assert Model(read_bundle(output)).categories == {"Supplier": ["north", "south"]}
    said = capsys.readouterr().err
    assert f"Width: discarded 1 of {count} readings (dropouts: 1)." in said
    assert "never reached the target of 20" in said


def test_a_refusal_names_the_history_and_writes_nothing(tmp_path):
    line, history, output = write_files(tmp_path, 10)
    with pytest.raises(UserError, match=r"history\.csv: Only 10 parts"):
        train(line, history, output)
    assert not output.exists()
