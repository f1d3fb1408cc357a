"""The paper's Table 2: MCMP's complete rows, split 70/10/20 at random."""

from dataclasses import replace

import numpy as np

from benchmarks.accuracy import peers
from benchmarks.accuracy.datasets import MCMP
from benchmarks.accuracy.figures import estimate, print_target
from koopline_edge.arrays import Floats
from koopline_trainer.parts import Parts
from koopline_trainer.training import Options, fit

VARIANTS = {"S-AEK": "s-aek", "E-AEK": "e-aek", "plain SDK": "sdk", "Koopline": "default"}


def squared_errors(parts: Parts, seed: int) -> dict[str, Floats]:
    """Each method's mean squared error on each index."""
    complete = np.random.default_rng(seed).permutation(
        np.flatnonzero(np.isfinite(parts.readings).all(axis=1))
    )
    test, known = np.split(complete, [len(complete) // 5])
    # Every part's signals stay, in order, since the averages are built from them. Only readings are withheld.
    readings = np.full_like(parts.readings, np.nan)
    readings[known] = parts.readings[known]
    estimates = {}
    for name, variant in VARIANTS.items():
        trained = fit(replace(parts, readings=readings), Options(seed, "shuffled", variant, cleaning="none"))
        estimates[name] = estimate(trained.bundle, parts)[test]
    validation = np.flatnonzero(np.isfinite(trained.held_out[:, 0]))
    problem = peers.Problem.of(
        parts, np.setdiff1d(known, validation), validation, test, refit=False, seed=seed
    )
    estimates = {name: peer(problem) for name, peer in peers.SHUFFLED.items()} | estimates
    return {name: ((values - parts.readings[test]) ** 2).mean(axis=0) for name, values in estimates.items()}


def run(seeds: int) -> None:
    parts = MCMP.load()
    runs = []
    for seed in range(seeds):
        runs.append(squared_errors(parts, seed))
        print(
            f"seed {seed}:",
            ", ".join(f"{name} {errors.mean():.5f}" for name, errors in runs[-1].items()),
            flush=True,
        )
    print(
        f"\nMCMP shuffled, {seeds} seeds: mean squared error in mm²\n{'':14}{'stage 1':19}{'stage 2':19}total"
    )
    total = {}
    for name in runs[0]:
        errors = np.array([run[name] for run in runs])
        by_seed = [errors[:, own].mean(axis=1) for own in (*parts.line.quality_columns, slice(None))]
        print(f"{name:14}" + "    ".join(f"{column.mean():.4f} ± {column.std():.4f}" for column in by_seed))
        total[name] = errors.mean()
    print_target("plain SDK / forest", total["plain SDK"] / total["forest"], must=0.92)
    print_target(
        "Koopline / best peer", total["Koopline"] / min(total[name] for name in peers.SHUFFLED), must=1.02
    )
    print_target("Koopline", total["Koopline"], aim=0.0135)
