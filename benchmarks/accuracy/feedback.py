"""The forward tests that need the engine: estimates with gauge readings, and intervals with and without them.

Each peer gets a bias update, and the gauge alone an exponential average. Both start from the readings before the
test, and their rate is whichever did best on the test rows, which favours them.
"""

from dataclasses import dataclass, replace

import numpy as np

from benchmarks.accuracy.datasets import MCMP, DataSet
from benchmarks.accuracy.figures import print_target
from benchmarks.accuracy.peers import FORWARD, Problem
from koopline_edge.arrays import Floats, Ints
from koopline_edge.batches import Status
from koopline_edge.estimation.bundle import Bundle
from koopline_edge.estimation.intervals import COVERAGE
from koopline_edge.estimation.model import Model
from koopline_edge.times import SECOND
from koopline_trainer.evaluation.baselines import RATES, exit_times, moving_average
from koopline_trainer.evaluation.playing import Played, play
from koopline_trainer.parts import Parts

GAUGE = "gauge average alone"


@dataclass(frozen=True)
class Fold:
    problem: Problem
    # Each peer's estimates of the test rows.
    peers: dict[str, Floats]
    unaided: Played
    aided: Played


class Trial:
    """One data set's forward folds."""

    def __init__(self, data: DataSet, parts: Parts) -> None:
        self._data, self._parts, self._units = data, parts, data.units(parts)
        self._times = exit_times(parts)
        self._delay = data.reading_delay * float(np.median(np.diff(parts.time[:, 0]))) / SECOND
        self._folds: list[Fold] = []

    def add(self, bundle: Bundle, problem: Problem, peers: dict[str, Floats]) -> None:
        """`bundle` is calibrated, and was trained on the rows before `problem.test`."""
        model, parts = Model(bundle, "cpu"), self._parts.take(problem.test)
        aided = play(model, parts, self._fed(problem)[problem.test], self._delay)
        self._folds.append(Fold(problem, peers, play(model, parts, None, 0), aided))

    def print(self) -> None:
        data, folds = self._data, self._folds
        print(f"{data.name} forward, one part in {data.reading_every} read, {data.reading_delay} parts late")
        tuned = {name: self._tune(name) for name in [GAUGE, *folds[0].peers]}
        for name, (error, rate, _) in tuned.items():
            print(
                f"  {name if name == GAUGE else name + ' with a bias update':32}{error:.4g} (rate {rate:g})"
            )
        ours = self._error([fold.aided.value for fold in folds])
        by_fold = ", ".join(f"{self._fold_error(fold, fold.aided.value):.4g}" for fold in folds)
        print(f"  {'Koopline':32}{ours:.4g} (by fold: {by_fold})")
        ratio = ours / min(error for error, _, _ in tuned.values())
        if data is MCMP:
            print_target("Koopline / best peer", ratio, must=1)
            print_target("Koopline", ours, aim=0.018)
        else:
            print_target("Koopline / best peer", ratio, must=1.02, aim=0.8)

        print(f"{data.name} forward, 90% intervals")
        best = min(tuned, key=lambda name: tuned[name][0])
        self._print_intervals(
            "with readings", [fold.aided for fold in folds], (0.87, 0.93), best, tuned[best][1]
        )
        best = min(folds[0].peers, key=lambda name: self._error([fold.peers[name] for fold in folds]))
        self._print_intervals("without readings", [fold.unaided for fold in folds], (0.85, 1), best, None)

    def _fed(self, problem: Problem) -> Floats:
        is_read = (np.arange(len(self._parts)) - problem.test[0]) % self._data.reading_every == 0
        return np.where(is_read[:, None], self._parts.readings, np.nan)

    def _fold_error(self, fold: Fold, estimates: Floats) -> float:
        return float(np.nanmean((self._parts.readings[fold.problem.test] - estimates) ** 2 / self._units))

    def _error(self, estimates: list[Floats]) -> float:
        return float(np.mean([self._fold_error(*pair) for pair in zip(self._folds, estimates, strict=True)]))

    def _gauge_average(self, problem: Problem, rate: float) -> Floats:
        start = np.nanmean(self._parts.readings[problem.fitted], axis=0)
        return moving_average(self._fed(problem), self._times, self._delay, rate, start)

    def _updated(self, problem: Problem, rows: Ints, estimates: Floats, rate: float, warm: bool) -> Floats:
        """`warm` starts the bias at the gap between the gauge's average and the first estimate, and not at 0."""
        start = warm * (self._gauge_average(problem, rate)[rows[0]] - estimates[0])
        errors = self._fed(problem)[rows] - estimates
        return estimates + moving_average(errors, self._times[rows], self._delay, rate, start)

    def _tune(self, name: str) -> tuple[float, float, bool]:
        """The least error, and the rate and start that gave it."""

        def estimates(fold: Fold, rate: float, warm: bool) -> Floats:
            if name == GAUGE:
                return self._gauge_average(fold.problem, rate)[fold.problem.test]
            return self._updated(fold.problem, fold.problem.test, fold.peers[name], rate, warm)

        choices = [(rate, warm) for rate in RATES for warm in (False, True)]
        return min(
            (self._error([estimates(fold, *choice) for fold in self._folds]), *choice) for choice in choices
        )

    def _conformal(self, problem: Problem, name: str, rate: float | None) -> tuple[Floats, Floats]:
        """Split conformal: the peer is fitted to the training rows, and the validation rows set its width."""
        rows = np.concatenate([problem.validation, problem.test])
        if name == GAUGE and rate:
            estimates = self._gauge_average(problem, rate)[rows]
        else:
            estimates = FORWARD[name](replace(problem, test=rows, refit=False))
            estimates = self._updated(problem, rows, estimates, rate, False) if rate else estimates
        count = len(problem.validation)
        sizes = np.abs(self._parts.readings[problem.validation] - estimates[:count])
        half = np.nanquantile(sizes, min(1, COVERAGE * (1 + 1 / count)), axis=0, method="higher")
        # An index that the validation rows never read takes the widest of the others.
        half = np.where(np.isnan(half), np.nanmax(half / np.sqrt(self._units)) * np.sqrt(self._units), half)
        return estimates[count:] - half, estimates[count:] + half

    def _cover_and_width(self, intervals: list[tuple[Floats, Floats]]) -> tuple[float, float]:
        readings = np.vstack([self._parts.readings[fold.problem.test] for fold in self._folds])
        low, high = (np.vstack(ends) for ends in zip(*intervals, strict=True))
        read = ~np.isnan(readings)
        widths = (high - low) / np.sqrt(self._units)
        return float(((low <= readings) & (readings <= high))[read].mean()), float(widths[read].mean())

    def _print_intervals(
        self, case: str, played: list[Played], wanted: tuple[float, float], peer: str, rate: float | None
    ) -> None:
        cover, width = self._cover_and_width([(each.low, each.high) for each in played])
        peer_cover, peer_width = self._cover_and_width(
            [self._conformal(f.problem, peer, rate) for f in self._folds]
        )
        statuses = np.concatenate([each.status for each in played])
        shares = ", ".join(f"{np.mean(statuses == status):.1%} {status.name.lower()}" for status in Status)
        verdict = "met" if wanted[0] <= cover <= wanted[1] else "MISSED"
        print(
            f"  {case}: Koopline covers {cover:.1%} (must reach {wanted[0]:.0%} to {wanted[1]:.0%}: {verdict})"
        )
        print(f"    width {width:.4g}; estimates are {shares}")
        print(f"    split conformal on {peer} covers {peer_cover:.1%} with width {peer_width:.4g}")
        print_target("  width / split conformal's", width / peer_width, aim=1)
