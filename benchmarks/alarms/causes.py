"""Root causes of faults injected into random lines.

Koopline is judged on the first alarm that it raises, and a fault that raises none counts as wrong. The peers need
not detect anything: they are handed the faulty parts alone, and get the better of two choices of them.
"""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.alarms.peers import blamers
from benchmarks.alarms.playing import play, trained
from koopline_edge.arrays import Floats
from koopline_edge.engine import Engine
from koopline_trainer.simulator import Fault, history, random_line

_HISTORY, _ONSET, _FAULTY, _HEALTHY = 3000, 100, 150, 5000
_FAULTS_PER_LINE = 18
_KINDS = ("step", "ramp", "stuck")


def draw_faults(names: list[str], spreads: Floats, seed: int) -> Iterator[Fault]:
    """Steps and ramps of 3 to 6 standard deviations, a third of them in the sensor alone, and stuck sensors."""
    random = np.random.default_rng([seed, 5])
    for number in range(_FAULTS_PER_LINE):
        signal = random.integers(len(names))
        size = random.choice([-1, 1]) * random.uniform(3, 6) * spreads[signal]
        yield Fault(names[signal], _KINDS[number % 3], _ONSET, size, sensor=bool(random.random() < 1 / 3))


def report(models: Path | None, first_seed: int, lines: int) -> None:
    marks: dict[str, list[list[bool]]] = defaultdict(list)
    kinds, delays, false = [], [], []
    for seed in range(first_seed, first_seed + lines):
        plant = random_line(seed, 2 + seed % 7, slow=seed % 2 == 1)
        past, names = history(plant, _HISTORY, seed).parts, list(plant.line.signals)
        model = trained(past, f"line{seed}", models)
        mean, spreads = past.signals.mean(axis=0), past.signals.std(axis=0)
        peers = blamers((past.signals - mean) / spreads, past.readings)
        false.append(play(Engine(model), history(plant, _HEALTHY, seed + 1000).parts).in_alarm.mean())
        for number, fault in enumerate(draw_faults(names, spreads, seed)):
            parts = history(plant, _ONSET + _FAULTY, 100 * seed + number + 2000, [fault]).parts
            raised = [alarm for alarm in play(Engine(model), parts).raised if alarm["row"] >= _ONSET]
            rankings = {
                "Koopline": [suspect["signal"] for suspect in raised[0]["suspects"]] if raised else []
            }
            noticed = raised[0]["row"] + 1 if raised else len(parts)
            for name, blame in peers.items():
                blamed = blame((parts.signals[_ONSET:] - mean) / spreads)
                for choice, count in (("until the alarm", noticed - _ONSET), ("all", _FAULTY)):
                    rankings[f"{name}|{choice}"] = [
                        names[place] for place in np.argsort(-blamed[:count].mean(axis=0))
                    ]
            for name, ranking in rankings.items():
                right_stage = bool(ranking) and plant.stage_of(ranking[0]) == plant.stage_of(fault.name)
                marks[name].append([right_stage, fault.name in ranking[:1], fault.name in ranking[:3]])
            kinds.append(fault.kind)
            delays.append(noticed - _ONSET)
    _print(marks, np.array(kinds))
    waits = ", ".join(f"{kind} {np.median(np.array(delays)[np.array(kinds) == kind]):g}" for kind in _KINDS)
    print(f"Median faulty parts until the alarm: {waits}")
    print(f"Healthy parts in alarm (budget 1%): {np.mean(false):.2%}, worst line {max(false):.2%}")


def _print(marks: dict[str, list[list[bool]]], kinds: np.ndarray) -> None:
    best: dict[str, Floats] = {}
    for name, marked in marks.items():
        right = np.array(marked)
        row = np.array([*right.mean(axis=0), *(right[kinds == kind, 1].mean() for kind in _KINDS)])
        method = name.partition("|")[0]
        best[method] = np.maximum(row, best.get(method, row))
    print(
        f"\n{len(kinds)} injected faults. Target: stage 95%, signal 85%, top three 97%; half the best peer's errors"
    )
    print(f"{'':40}" + "".join(f"{title:>10}" for title in ("stage", "signal", "top three", *_KINDS)))
    for method, row in best.items():
        print(f"{method:40}" + "".join(f"{share:10.1%}" for share in row))
    ours = best.pop("Koopline")
    ratios = (1 - ours) / np.maximum(1 - np.max(list(best.values()), axis=0), 1e-9)
    print(f"{'errors against the best peer':40}" + "".join(f"{ratio:10.2f}" for ratio in ratios[:3]))
