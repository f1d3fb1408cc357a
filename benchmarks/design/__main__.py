"""Robust design on 18 synthetic instances beside two baselines, and on two textbook experiments."""

import argparse
import math
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.design import peers, textbook
from benchmarks.design.instances import INSTANCES, Process, Size
from koopline_trainer.design.findings import Findings, summarise
from koopline_trainer.design.request import Request, Response
from koopline_trainer.design.study import run_study

METHODS = ("koopline", "information", "forest")

Figures = dict[str, list[float]]


def measure(size: Size, seed: int, figures: Figures) -> None:
    process = Process(size, seed)
    response = Response(("y",), process.target)
    request = Request((response,), tuple(process.candidates), tuple(process.noise_candidates))
    findings = summarise(run_study(process.table, request))
    chosen = (peers.by_mutual_information(process), peers.by_forest(process))
    advice = [findings.settings, *(peers.settings_for(process, controls) for controls in chosen)]
    for method, settings in zip(METHODS, advice, strict=True):
        figures[f"{method} found"] += [name in settings for name in process.controls]
        figures[f"{method} false"] += [
            name in settings for name in {*process.candidates} - {*process.controls}
        ]
        figures[f"{method} loss"].append(process.excess_loss(settings))
    figures["oracle loss"].append(process.excess_loss(peers.settings_for(process, process.controls)))
    for name in process.noise_candidates:
        figures["noises found" if name in process.noises else "noises false"].append(
            name in findings.selected_noises
        )
    measure_surface(process, findings, figures)


def measure_surface(process: Process, findings: Findings, figures: Figures) -> None:
    fitted, after = findings.responses[0].terms, findings.responses[0].after
    for group, coefficients in process.coefficients().items():
        figures[f"{group} kept"] += [label in fitted for label in coefficients]
        figures[group] += [true / fitted[label] for label, true in coefficients.items() if label in fitted]
    settings = process.true_settings(findings.settings)
    for name, true, (low, high) in (
        ("mean", process.mean(settings), after.mean_interval),
        ("sd", math.sqrt(process.variance(settings)), after.sd_interval),
    ):
        figures[f"{name} covered"].append(low <= true <= high)


def print_row(label: str, figures: Figures) -> None:
    shares = [
        f"{np.mean(figures[f'{method} {kind}']):7.1%}" for kind in ("found", "false") for method in METHODS
    ]
    losses = [f"{np.mean(figures[f'{method} loss']):8.2f}" for method in (*METHODS, "oracle")]
    ratios = [f"{np.median(figures[group]):6.2f}" for group in "βBγΔ"]
    print(f"{label:13}", *shares, *losses, *ratios, flush=True)


def synthetic(repeats: int) -> None:
    print(
        f"For each of {', '.join(METHODS)}: true controls found, dummies taken, true excess loss. Then the loss"
    )
    print("when told the true controls, and the median ratio of true to fitted coefficient in β, B, γ and Δ.")
    pooled: Figures = defaultdict(list)
    for size in INSTANCES:
        figures: Figures = defaultdict(list)
        for seed in range(repeats):
            measure(size, seed, figures)
        print_row(f"{size.controls} {size.dummies:3} {size.rows:5}", figures)
        for name, values in figures.items():
            pooled[name] += values
    print_row("all", pooled)
    mean = {name: np.mean(values) for name, values in pooled.items()}
    better = min(mean["information loss"], mean["forest loss"])
    print(f"true controls found {mean['koopline found']:.2%} (target 98%)")
    print(f"dummies taken {mean['koopline false']:.2%} (target at most 2%)")
    print(f"excess loss over the better baseline's {mean['koopline loss'] / better:.3f} (target at most 0.5)")
    for group in "βBγΔ":
        print(
            f"{group}: mean ratio {mean[group]:.2f} (target near 1), over the {mean[f'{group} kept']:.0%} kept"
        )
    print(f"true noises found {mean['noises found']:.2%}, dummy noises taken {mean['noises false']:.2%}")
    print(
        f"90% intervals hold the true mean {mean['mean covered']:.0%}, the true spread {mean['sd covered']:.0%}"
    )


def textbooks() -> None:
    if not (textbook.INK.exists() and textbook.FILTRATION.exists()):
        print(f"Skipping the textbook experiments: see docs/results/design.md for {textbook.INK.parent}.")
        return
    for objective, answer in (
        (None, "variance 2034.8 at (1, 0.116, -0.258)"),
        ("weighted", "squared error 2005.9 at (1, 0.072, -0.250)"),
    ):
        findings = textbook.printing_ink(objective)
        settings = ", ".join(f"{value:.3f}" for value in findings.settings.values())
        print(
            f"printing ink: {findings.variance + (findings.mean - 500) ** 2:.1f} at ({settings}); target {answer}"
        )
    response = textbook.filtration().responses[0]
    print(
        "filtration:", ", ".join(f"{value:.2f} {label}" for label, value in response.terms.items()), end=", "
    )
    print(f"σ² {math.exp(response.rest_terms['constant']):.2f}")
    print("  target: 70.06, 4.94 C, 7.31 D, 10.81 A, -9.06 C × A, 8.31 D × A, σ² 19.51")


def timing() -> None:
    """The whole command, from starting Python to the printed JSON."""
    process = Process(INSTANCES[-1], seed=0)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "largest.csv"
        process.table.write_csv(path)
        command = [
            sys.executable,
            "-c",
            "from koopline_trainer.cli import main; main()",
            "design",
            path,
            "--json",
        ]
        command += ["--response", "y", "--target", str(process.target)]
        command += ["--controls", ",".join(process.candidates), "--noise", ",".join(process.noise_candidates)]
        started = time.perf_counter()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        seconds = time.perf_counter() - started
    cpu = sum(os.times()[2:4])
    print(f"largest instance: {seconds:.1f} s, {cpu:.1f} CPU s (target 10 s)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=20)
    parser.add_argument("--timing", action="store_true", help="only time the largest instance")
    arguments = parser.parse_args()
    timing()
    if not arguments.timing:
        textbooks()
        synthetic(arguments.repeats)


if __name__ == "__main__":
    main()
