import json

import numpy as np
import polars as pl
import pytest
import typer
from typer.testing import CliRunner

from koopline_trainer.commands.design import design


@pytest.fixture
def run_design(tmp_path):
    """Run the command on a file or on columns. Gives what it printed, or raises what it raised."""
    app = typer.Typer()
    app.command()(design)

    def run(data, *options):
        if isinstance(data, dict):
            pl.DataFrame(data).fill_nan(None).write_csv(tmp_path / "data.csv")
            data = tmp_path / "data.csv"
        result = CliRunner().invoke(app, [str(data), *map(str, options)], catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run


@pytest.fixture
def designed(run_design):
    """The command's JSON, with the options as one line."""
    return lambda data, options: json.loads(run_design(data, *options.split(), "--json"))


@pytest.fixture
def history():
    """A plant whose spread is least at B = −0.5, where A = 0.25 puts the mean on 50 with variance 0.25."""
    rng = np.random.default_rng(0)
    columns = dict(zip("ABCD", rng.uniform(-1, 1, (4, 600)), strict=True))
    columns |= dict(zip("ZW", rng.normal(size=(2, 600)), strict=True))
    mean = 50 + 4 * columns["A"] + 2 * columns["B"]
    return columns | {"Y": mean + (2 + 4 * columns["B"]) * columns["Z"] + rng.normal(0, 0.5, 600)}
