"""MCMP, forward: how often the parts after the history are in alarm, and whether steps added to them are caught."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.alarms.playing import Played, play, trained
from koopline_edge import plain
from koopline_edge.config.line import Line
from koopline_edge.config.loading import load as load_config
from koopline_edge.engine import Engine
from koopline_edge.estimation.model import Model
from koopline_trainer.history import read_history
from koopline_trainer.parts import Parts, collect_parts

_LINE_FILE = Path(__file__).parents[2] / "examples/mcmp/line.yaml"
# Where the history ends and where the play does, as shares of the file. Only the first split is a test: the others
# keep within its history, and are the ones to develop on.
_SPLITS = ((0.7, 1.0), (0.5, 0.7), (0.4, 0.7), (0.3, 0.5))
_SIZES = (3, 4, 6)
# A step must be caught within five minutes. There are this many moments at which one may start.
_STEP_PARTS = 300
_STARTS = 11


def load(
    data: Path, models: Path | None, split: tuple[float, float] = _SPLITS[0]
) -> tuple[Model, Parts, Parts]:
    line = load_config(_LINE_FILE, Line)
    parts = collect_parts(
        line, read_history(line, [data / "mcmp/continuous_factory_process.csv"], need_quality=True).events()
    )
    cut, end = (int(share * len(parts)) for share in split)
    past = parts.take(slice(cut))
    return trained(past, f"mcmp{cut}", models), past, parts.take(slice(cut, end))


def report(data: Path, models: Path | None) -> None:
    print(
        "\nMCMP, forward. Target: at most 1 new alarm in ten minutes, 10% of parts in alarm, 90% of steps caught"
    )
    for split in _SPLITS:
        print(f"\nTrained up to {split[0]:.0%} of the file, and played from there to {split[1]:.0%}")
        _report_split(*load(data, models, split))


def _report_split(model: Model, past: Parts, later: Parts) -> None:
    sparse = np.where(np.arange(len(later))[:, None] % 60 == 0, later.readings, np.nan)
    for name, readings, delay in (
        ("every reading", later.readings, 0),
        ("one reading a minute, 30 s late", sparse, 30),
        ("no readings", later.readings * np.nan, 0),
    ):
        played = play(Engine(model), replace(later, readings=readings), delay)
        rate = len(played.raised) / (len(later) / 600)
        print(
            f"{name:34}{rate:5.2f} new alarms in ten minutes, {played.in_alarm.mean():.1%} of parts in alarm"
        )
    caught = _inject(model, later, np.nanstd(past.signals, axis=0))
    for size, marks in caught.items():
        noticed, named = np.mean(marks, axis=0)
        print(
            f"{len(marks)} steps of {size} standard deviations: {noticed:.1%} caught, {named:.1%} named first"
        )


def _inject(model: Model, later: Parts, spreads: np.ndarray) -> dict[int, list[tuple[bool, bool]]]:
    """Every signal that moved in the history gets a step of each size, up at one moment and down at another."""
    names, random = list(later.line.signals), np.random.default_rng(0)
    starts = np.linspace(100, len(later) - _STEP_PARTS, _STARTS).astype(int)
    engine, moments, done = Engine(model), [], 0
    for start in starts:
        play(engine, later.take(slice(done, start)))
        moments.append((plain.encode(engine.snapshot()), later.take(slice(start, start + _STEP_PARTS))))
        done = start

    def resumed(state: bytes, parts: Parts) -> Played:
        branch = Engine(model)
        branch.restore(plain.decode(state))
        return play(branch, parts)

    anyway = [_news(resumed(*moment)) for moment in moments]
    caught: dict[int, list[tuple[bool, bool]]] = {size: [] for size in _SIZES}
    for signal in np.flatnonzero(spreads > 1e-9).tolist():
        name = names[signal]
        for sign, moment in zip((1, -1), random.choice(_STARTS, 2, replace=False), strict=True):
            state, parts = moments[moment]
            for size in _SIZES:
                signals = parts.signals.copy()
                signals[:, signal] += sign * size * spreads[signal]
                news = _news(resumed(state, replace(parts, signals=signals))) - anyway[moment]
                caught[size].append(
                    (any(name in named for named, _ in news), any(name in first for _, first in news))
                )
    return caught


def _news(played: Played) -> set[tuple[frozenset[str], frozenset[str]]]:
    """For each new or revised alarm, the signals that it names, and those that it names first."""
    news = set()
    for message in played.messages:
        if message["change"] in ("raised", "updated") and message["suspects"]:
            groups = [frozenset([suspect["signal"], *suspect["group"]]) for suspect in message["suspects"]]
            news.add((frozenset().union(*groups), groups[0]))
    return news
