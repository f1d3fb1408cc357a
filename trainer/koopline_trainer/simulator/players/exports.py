"""Writes the files that train a model for the simulated line and run a daemon on it."""

import csv
import io
from pathlib import Path

import yaml

from koopline_edge.arrays import Plain
from koopline_edge.errors import UserError
from koopline_edge.files import write_atomically
from koopline_edge.times import format_time
from koopline_trainer.simulator import Fault, Plant, Simulation, history, write_history
from koopline_trainer.simulator.players.cycles import simulated_moments

_FILES = ("line.yaml", "history.csv", "site.yaml")


def export(plant: Plant, folder: Path, parts: int, seed: int, faults: list[Fault], site: Plain) -> list[Path]:
    paths = [folder / name for name in _FILES]
    try:
        if taken := [path for path in paths if path.exists()]:
            raise UserError(f"{taken[0]} exists. Name another folder, or remove it.")
        _, history_path = write_history(history(plant, parts, seed, faults).parts, folder)
    except OSError as error:
        raise UserError(f"{folder}: {error.strerror}. Name a folder that you can write to.") from None
    if plant.line.stages[0].track:
        write_atomically(
            history_path, _tag_log(Simulation(plant, seed, operators=True, faults=faults), parts)
        )
    write_site(folder, site)
    return paths


def write_site(folder: Path, site: Plain) -> Path:
    content = yaml.safe_dump({"model": "model.koop", "state": "state", **site}, sort_keys=False, width=200)
    write_atomically(folder / "site.yaml", content.encode())
    return folder / "site.yaml"


def _tag_log(simulation: Simulation, parts: int) -> bytes:
    """A line that is tracked by tags has the history that a historian would keep: a row for each value."""
    text = io.StringIO()
    table = csv.writer(text, lineterminator="\n")
    table.writerow([simulation.plant.line.time, "tag", "value"])
    for moment in simulated_moments(simulation, parts):
        time = format_time(moment.time)
        table.writerows(
            (time, name, f"{value:.7g}" if isinstance(value, float) else value)
            for name, value in moment.values.items()
        )
    return text.getvalue().encode()
