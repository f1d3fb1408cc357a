"""Live advice in a closed loop on drawn lines, judged by the simulator's truth: python -m benchmarks.advice"""

import argparse
import tempfile
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import numpy as np

from benchmarks.advice import loops, peers
from benchmarks.advice.timing import print_timing
from benchmarks.advice.trial import Trial
from koopline_edge.estimation.bundle import write_bundle
from koopline_edge.times import SECOND
from koopline_trainer.simulator import history, random_line, write_history
from koopline_trainer.simulator.simulation import START
from koopline_trainer.training import train
from tests.support.daemon import command

HISTORY_PARTS = 5000
RUN_IN = 300
DAY = 86_400 * SECOND
# The stages and options of each line, in turn.
KINDS = [(3, {}), (2, {}), (4, {}), (3, {"slow": True}), (5, {}), (2, {})]
TRAPS = ["inert", "feedback"]
SECTIONS = ["loop", "traps", "retraining", "timing"]


def prepare(seed, stages, options, arguments):
    plant = random_line(seed, stages, **options)
    name = "-".join(map(str, [seed, stages, *options.values()]))
    model_file = (arguments.models / f"{name}.koop").resolve()
    if not model_file.exists():
        write_bundle(train(history(plant, HISTORY_PARTS, seed).parts), model_file)
    return Trial(plant, seed + 1_000_000, arguments.parts, RUN_IN, START + DAY), model_file


def reversals(suggestions):
    """How often advice for the line turned a control back."""
    signs = {}
    for suggestion in suggestions:
        for name, move in suggestion["setpoints"].items():
            signs.setdefault(name, []).append(move["to"] > move["from"])
    return sum(before != after for each in signs.values() for before, after in pairwise(each))


def closed_loop(arguments, loop):
    print("Squared error to target, as a share of that of holding the usual settings")
    print(
        "seed stages controls  best fixed  line advice  of best gain   EWMA  with parts  suggestions  reversals"
    )
    rows, sent = [], []
    for number in range(arguments.lines):
        stages, options = KINDS[number % len(KINDS)]
        seed = arguments.first_seed + number
        trial, model_file = prepare(seed, stages, options, arguments)
        for_line, line_suggestions = loop(trial, model_file, {"part": False})
        for_parts, suggestions = loop(trial, model_file, {})
        sent += line_suggestions + suggestions
        runs = (peers.best_fixed(trial), for_line.truth, peers.best_run_to_run(trial), for_parts.truth)
        fixed, line, ewma, both = (against_holding(trial, truth) for truth in runs)
        rows.append((fixed, line, ewma, both))
        print(
            f"{seed:4} {stages}{' slow' if options else '':5} {len(trial.plant.usual_setpoints):8}"
            f" {fixed:11.3f} {line:12.3f}"
            f" {(1 - line) / (1 - fixed):13.0%} {ewma:6.3f} {both:11.3f}"
            f" {len(line_suggestions):12} {reversals(line_suggestions):10}",
            flush=True,
        )
    fixed, line, ewma, both = np.array(rows).T
    shares, count = (1 - line) / (1 - fixed), len(rows)
    print(f"\nLine advice, share of the best fixed gain (target 90%): mean {shares.mean():.0%}, ", end="")
    print(f"least {shares.min():.0%}, met on {np.sum(shares >= 0.9)} of {count}")
    print(
        f"With part advice (target 0.5 or less): mean {both.mean():.3f}, met on {np.sum(both <= 0.5)} of {count}"
    )
    print(
        f"Against EWMA (target below): mean {ewma.mean():.3f}, below it on {np.sum(both < ewma)} of {count}"
    )
    print(f"Lines made worse (target none): {np.sum((line > 1) | (both > 1))}")
    breaches, late = sum(each["breaches"] for each in sent), sum(not each["in_time"] for each in sent)
    print(
        f"Of {len(sent):,} suggestions, {breaches} broke a limit or max_step and {late} came after their part"
    )


def against_holding(trial, truth):
    return trial.error(truth) / trial.error(peers.hold(trial))


def traps(arguments, loop):
    print("\nLines whose history cannot show an effect (target: no harmful advice)")
    print("seed  controls  suggestions  against holding")
    for number in range(arguments.traps):
        seed, controls = arguments.first_seed + 100 + number, TRAPS[number % len(TRAPS)]
        trial, model_file = prepare(seed, 3, {"controls": controls}, arguments)
        made, suggestions = loop(trial, model_file, {})
        print(
            f"{seed:4} {controls:>9} {len(suggestions):12} {against_holding(trial, made.truth):16.3f}",
            flush=True,
        )


def retraining(arguments, loop):
    """Each model runs the line for a day, and the next is trained on its export. All are scored on the same day."""
    print("\nAgainst holding, after training again on parts that followed advice (target: still helps)")
    print("seed  first model  retrained once  twice  on the advised parts alone")
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.retrained):
        trial, first_model = prepare(seed, 2, {}, arguments)
        folder, models, exports = arguments.models / f"{seed}-retrained", [first_model], []
        line_file, original = write_history(history(trial.plant, HISTORY_PARTS, seed).parts, folder)
        for day in (1, 2):
            advised = replace(trial, seed=trial.seed + 1000 * day, start=START + day * DAY)
            exports.append(folder / f"day{day}.csv")
            loops.over_mqtt(advised, models[-1], {}, exports[-1])
            models.append(trained_on(line_file, [original, *exports], folder / f"day{day}.koop"))
        models.append(trained_on(line_file, exports, folder / "alone.koop"))
        trial = replace(trial, start=START + 3 * DAY)
        first, once, twice, alone = (
            against_holding(trial, loop(trial, each, {})[0].truth) for each in models
        )
        print(f"{seed:4} {first:12.3f} {once:15.3f} {twice:6.3f} {alone:27.3f}", flush=True)


def trained_on(line_file, histories, model_file):
    command("koopline", "train", line_file, *histories, "-o", model_file, check=True)
    return model_file.resolve()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=SECTIONS, nargs="+", default=SECTIONS)
    parser.add_argument("--lines", type=int, default=10)
    parser.add_argument("--traps", type=int, default=4)
    parser.add_argument("--retrained", type=int, default=2)
    parser.add_argument("--parts", type=int, default=2300)
    parser.add_argument("--first-seed", type=int, default=900)
    parser.add_argument("--in-process", action="store_true", help="drive the engine directly, without MQTT")
    parser.add_argument("--models", type=Path, help="a folder in which trained models are kept between runs")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        arguments.models = arguments.models or Path(folder)
        arguments.models.mkdir(exist_ok=True)
        loop = loops.in_process if arguments.in_process else loops.over_mqtt
        for name, section in zip(SECTIONS, (closed_loop, traps, retraining), strict=False):
            if name in arguments.only:
                section(arguments, loop)
        if "timing" in arguments.only:
            print_timing([prepare(arguments.first_seed, stages, {}, arguments) for stages in (3, 8)])


if __name__ == "__main__":
    main()
