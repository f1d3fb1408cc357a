"""What a plant gets: five folds that train on the first 50, 60 … 90% of the parts and test on the next 10%."""

import numpy as np

from benchmarks.accuracy import peers
from benchmarks.accuracy.datasets import DataSet
from benchmarks.accuracy.feedback import Trial
from benchmarks.accuracy.figures import estimate, print_target
from koopline_trainer.training import train


def run(data: DataSet, *, must: float, aim: float) -> None:
    parts = data.load()
    units, with_engine = data.units(parts), Trial(data, parts)
    errors: dict[str, list[float]] = {}
    for tenths in range(5, 10):
        cut, end = len(parts) * tenths // 10, len(parts) * (tenths + 1) // 10
        fitted, validation, test = np.split(np.arange(end), [cut * 4 // 5, cut])
        problem = peers.Problem.of(parts, fitted, validation, test, refit=True, seed=0)
        theirs = {name: peer(problem) for name, peer in peers.FORWARD.items()}
        bundle = train(parts.take(slice(cut)))
        with_engine.add(bundle, problem, theirs)
        # The recent mean is no target's peer. It shows how much of the gain is simply a fresher level.
        ours = {
            "recent mean": np.nanmean(parts.readings[validation], axis=0),
            "Koopline": estimate(bundle, parts)[test],
        }
        for name, values in (theirs | ours).items():
            errors.setdefault(name, []).append(np.nanmean((values - parts.readings[test]) ** 2 / units))

    unit = "the indices' unit" if data.one_unit else "each index's variance"
    print(f"\n{data.name} forward, no readings: mean squared error in {unit}, and by fold")
    for name, folds in errors.items():
        print(f"  {name:14}{np.mean(folds):<10.4g}" + ", ".join(f"{error:.3g}" for error in folds))
    best = min(np.mean(errors[name]) for name in peers.FORWARD)
    print_target("Koopline / best peer", np.mean(errors["Koopline"]) / best, must=must, aim=aim)
    with_engine.print()
