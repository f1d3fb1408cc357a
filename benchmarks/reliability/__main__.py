"""Disruptions, a long run and fuzzing, with real processes and real Mosquitto. Exits with 1 if a promise is broken."""

import argparse
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.reliability.parsers import PARSERS
from benchmarks.reliability.soak import soak
from tests.support.chaos import run_chaos
from tests.support.seals import train_model

RUNS = ("disruptions", "soak", "fuzz")


def disrupt(folder: Path, model: Path, parts: int, disruptions: int, seed: int) -> bool:
    outcome = run_chaos(folder, model, parts=parts, disruptions=disruptions, seed=seed)
    print(f"{parts:,} parts through {dict(outcome.disruptions)}")
    print(f"  estimates {outcome.estimates:,}, of which sent again unchanged {outcome.sent_again:,}")
    print(f"  missing {outcome.missing}, with two different contents {outcome.conflicting}; target 0 and 0")
    print(
        f"  setpoints {outcome.setpoints:,}, of which arrived expired {outcome.expired_setpoints}; target 0"
    )
    return not (outcome.missing or outcome.conflicting or outcome.expired_setpoints)


def fuzz(folder: Path, seconds: int) -> bool:
    """Each parser gets a process, since libFuzzer ends the one that it runs in."""
    sound = True
    for name in PARSERS:
        command = [sys.executable, "-m", "benchmarks.reliability.fuzz", name, folder / name, str(seconds)]
        run = subprocess.run(command, capture_output=True, text=True, errors="replace")
        sound &= run.returncode == 0
        print(
            f"{name}: " + (run.stdout + run.stderr[-2000:] if run.returncode else run.stderr.splitlines()[-1])
        )
    return sound


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=RUNS, default=RUNS)
    parser.add_argument("--parts", type=int, default=100_000)
    parser.add_argument("--disruptions", type=int, default=200)
    parser.add_argument("--soak-parts", type=int, default=1_000_000)
    parser.add_argument("--fuzz-seconds", type=int, default=30, help="for each parser")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        folder, kept = Path(scratch), True
        if {"disruptions", "soak"} & set(options.only):
            model = train_model(folder / "seals.koop", effort=1.0)
        if "disruptions" in options.only:
            kept &= disrupt(folder, model, options.parts, options.disruptions, options.seed)
        if "soak" in options.only:
            kept &= soak(folder, model, options.soak_parts)
        if "fuzz" in options.only:
            kept &= fuzz(folder, options.fuzz_seconds)
    sys.exit(not kept)


if __name__ == "__main__":
    main()
