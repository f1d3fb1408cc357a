"""Detection on the Tennessee Eastman plant, with every limit set from one normal run."""

from pathlib import Path

import numpy as np

from benchmarks.alarms.peers import DETECTORS
from benchmarks.alarms.playing import play, trained
from koopline_edge.arrays import Bools, Floats
from koopline_edge.engine import Engine
from tests.support.tennessee import ONSET, SIGNALS, parts_of, plant_line


def report(data: Path, models: Path | None) -> None:
    folder = data / "tep"
    history = np.loadtxt(folder / "d00_te.dat")
    faults = {
        path.name[1:3]: np.loadtxt(path)
        for path in sorted(folder.glob("d??_te.dat"))
        if path.name[1:3] != "00"
    }
    runs = [np.loadtxt(folder / "d00.dat").T, *faults.values()]
    flags = {}
    for valves in ("state", "control"):
        line = plant_line(valves)
        model = trained(parts_of(line, history), f"tep-{valves}", models)
        flags[f"Koopline, valves as {valves}s"] = [
            play(Engine(model), parts_of(line, run)).in_alarm for run in runs
        ]
    flags |= {name: _peer_flags(name, history, runs) for name in DETECTORS}
    print("\nTennessee Eastman. Target: at least 95% of faulty rows in alarm, at most 1% of normal rows")
    print(f"{'':30}{'faulty':>8}{'normal':>8}  " + "".join(f"{number:>6}" for number in faults))
    for name, (normal, *faulty) in flags.items():
        caught = [run[ONSET:].mean() for run in faulty]
        false = np.concatenate([normal, *(run[:ONSET] for run in faulty)]).mean()
        print(f"{name:30}{np.mean(caught):8.1%}{false:8.1%}  " + "".join(f"{share:6.0%}" for share in caught))


def _peer_flags(name: str, history: Floats, runs: list[Floats]) -> list[Bools]:
    """The limit is the 99% point of held-out scores."""
    mean, scale = history[:, SIGNALS].mean(axis=0), history[:, SIGNALS].std(axis=0)
    normal, fit = (history[:, SIGNALS] - mean) / scale, DETECTORS[name]
    folds = np.array_split(np.arange(len(normal)), 5)
    limit = np.quantile(
        np.concatenate([fit(np.delete(normal, fold, axis=0))(normal[fold]) for fold in folds]), 0.99
    )
    score = fit(normal)
    return [score((run[:, SIGNALS] - mean) / scale) > limit for run in runs]
