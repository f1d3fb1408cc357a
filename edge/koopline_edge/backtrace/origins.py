"""Finds which signal began a change in the pattern, by testing one fault at a time against the latest parts.

A real change in a signal leaves a residual in that signal alone, since whatever follows it is explained. A wrong
sensor also leaves the opposite residual in each state that would have followed. Within a stage it is not known
which state drives which, so the likely arrangements are each tried. Every such direction is fitted as a step and
as a ramp from every part, and as a rise in scatter. Its evidence is twice the log of the likelihood ratio.
"""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from msgspec import Struct

from koopline_edge.arrays import Bools, Floats, Ints
from koopline_edge.backtrace.pattern import Pattern, complete

PARTS = 64
SHAPES = ("step", "ramp", "swinging")
# The best of a few hundred faults has about this much evidence when nothing is wrong.
CHANCE_EVIDENCE = 20.0
CLEAR_EVIDENCE = 30.0
# A wrong sensor, or a guess at which states follow which, must fit this much better than the plainer explanation.
_GUESS_COST = 2.0
# A setpoint's own moves are not weighed, so a fault in its sensor would otherwise pass for any in its states.
_SETPOINT_DOUBT = 0.85
# To call a setpoint's sensor wrong leaves its alarm standing, so that must beat a real change by this much.
_SETPOINT_MARGIN = 10.0
# A setpoint that has not moved at all is less likely to have begun something than a signal that has.
_IDLE_DOUBT = 0.5
_SCATTER_SPANS = np.array([4, 8, 16, 32])
# Signals whose faults point this nearly the same way cannot be told apart.
_ALIKE = 0.985
# A fault that points less than this much towards a signal could not have tripped it.
_RELATED = 0.1
# A jump is this many times the scatter after it, and over this many parts before it.
_JUMP_SPREADS, _JUMP_PARTS = 5.0, 10


class Cause(Struct, frozen=True):
    """A signal, and how well a fault in it explains the latest parts."""

    signal: int
    evidence: float
    shape: str
    # Whether the signals that usually follow this one have not.
    sensor: bool
    # Its latest residual, in standard units.
    residual: float
    alike: list[int]
    # Whether it has lately left a steady level for another, all at once.
    jumped: bool


@dataclass(frozen=True)
class _Faults:
    signal: Ints
    sensor: Bools
    # Its evidence is multiplied by the first, and the second is taken off.
    worth: Floats
    cost: Floats
    # Faults by residuals.
    directions: Floats


class Origins:
    def __init__(self, pattern: Pattern, usual_evidence: Floats | None = None) -> None:
        """`usual_evidence` is what each signal gathers by its own habits, beyond chance."""
        self._pattern = pattern
        self._usual_evidence = np.zeros(len(pattern.names)) if usual_evidence is None else usual_evidence
        self._faults = faults = _faults(pattern)
        count = len(pattern.names)
        self._lag, self._static, self._dynamic = (np.zeros((count, count)) for _ in range(3))
        for stage, own in zip(pattern.stages, pattern.line.signal_columns, strict=True):
            self._lag[own, own], self._static[own, own] = stage.lag, stage.residual_precision
            self._dynamic[own, own] = stage.precision_given(pattern.habits.stepwise[own])
        self._lagged = faults.directions @ self._lag.T
        self._known_powers: dict[int, list[Floats]] = {}

    def rank(
        self,
        signals: Floats,
        stage: int,
        known: list[int],
        stuck: list[int],
        tripped: int = -1,
        *,
        is_own_cause: bool = False,
    ) -> list[Cause]:
        """The likeliest causes first. `signals` are the latest rows in standard units about the present normal.

        Faults in the `known` signals are taken off first. A `stuck` sensor needs no other evidence.
        `tripped` is the signal whose own channels crossed their limit, and `is_own_cause` if no other could have.
        """
        faults, end = self._faults, signals.shape[1]
        stuck = [*stuck, *self._stuck(signals).tolist()]
        if np.isnan(signals).any():
            signals = complete(signals, self._pattern.precision(stage))
        residuals: Floats = signals @ self._pattern.structure[:end, :end].T
        latest = residuals[-1]
        for signal in known:
            residuals = self._without(residuals, signal)
        by_shape = self._evidence(residuals)
        evidence = by_shape.max(axis=0) - faults.cost - self._usual_evidence[faults.signal]
        idle = np.flatnonzero((signals == signals[-1]).all(axis=0) & self._pattern.habits.stepwise[:end])
        evidence[np.isin(faults.signal, idle) & (faults.signal != tripped) & (evidence > 0)] *= _IDLE_DOUBT
        if tripped >= 0:
            self._favour(evidence, tripped, is_own_cause)
        evidence[(faults.signal >= end) | np.isin(faults.signal, known)] = -np.inf
        is_stuck = np.isin(faults.signal, stuck) & np.isfinite(evidence)
        evidence[is_stuck] = 2 * max(evidence.max(initial=0.0), CHANCE_EVIDENCE)
        ranked = np.argsort(-evidence, kind="stable")[: np.isfinite(evidence).sum()]
        best = ranked[np.sort(np.unique(faults.signal[ranked], return_index=True)[1])][:10]
        alike = self._alike(best, end)
        jumped = [_has_jumped(signals[:, signal]) for signal in faults.signal[best]]
        shapes = [
            SHAPES[shape]
            for shape in np.where(jumped, SHAPES.index("step"), by_shape[:, best].argmax(axis=0))
        ]
        return [
            Cause(
                int(faults.signal[fault]),
                float(evidence[fault]),
                "stuck" if is_stuck[fault] else shapes[place],
                self._is_in_sensor(fault, evidence),
                float(latest[faults.signal[fault]]),
                [] if is_stuck[fault] else faults.signal[best[alike[place]]].tolist(),
                jumped[place],
            )
            for place, fault in enumerate(best)
        ]

    def evidence_by_signal(self, residuals: Floats) -> Floats:
        most = np.zeros(len(self._pattern.names))
        np.maximum.at(most, self._faults.signal, self._evidence(residuals).max(axis=0))
        return most

    def _is_in_sensor(self, fault: int, evidence: Floats) -> bool:
        faults, signal = self._faults, self._faults.signal[fault]
        if not faults.sensor[fault] or not self._pattern.habits.stepwise[signal]:
            return bool(faults.sensor[fault])
        return bool(
            evidence[fault] > evidence[(faults.signal == signal) & ~faults.sensor].max() + _SETPOINT_MARGIN
        )

    def _favour(self, evidence: Floats, tripped: int, is_own_cause: bool) -> None:
        """A wandering line always has something amiss. The cause must be something that could trip this signal."""
        faults, own = self._faults, self._faults.signal == tripped
        evidence[own] += self._usual_evidence[tripped]
        related = own.copy()
        if is_own_cause:
            evidence[own] += max(0.0, 2 * CLEAR_EVIDENCE - evidence[own].max(initial=-1e9))
        else:
            related |= np.abs(self._pattern.response[tripped, faults.signal]) > _RELATED
            for precision, powers in zip((self._static, self._dynamic), self._whole_powers, strict=True):
                lengths = np.sqrt(np.abs(powers * precision[tripped, tripped]))
                related |= np.abs(faults.directions @ precision[tripped]) > _RELATED * lengths + 1e-9
        evidence[~related] = np.minimum(
            evidence[~related], evidence[related].max(initial=0.0) - CHANCE_EVIDENCE
        )

    def _evidence(self, residuals: Floats) -> Floats:
        """Shapes by faults."""
        count, end = residuals.shape
        now, lagged = self._faults.directions[:, :end], self._lagged[:, :end]
        pull = (residuals[1:] - residuals[:-1] @ self._lag[:end, :end].T) @ self._dynamic[:end, :end]
        seen_now, seen_lagged = pull @ now.T, pull @ lagged.T
        seen_first = now @ (self._static[:end, :end] @ (residuals[0] * ~self._pattern.habits.stepwise[:end]))
        own, cross, own_lagged, own_first = self._powers(end)
        # A fault of size f(t) adds f(t) times its direction to an innovation, less f(t - 1) times the lagged one.
        courses = _courses(count)
        size, size_before, first = courses[:, 1:], courses[:, :-1], courses[:, :1]
        match = size @ seen_now - size_before @ seen_lagged + first * seen_first
        power = (
            np.outer((size * size).sum(axis=1), own)
            - 2 * np.outer((size * size_before).sum(axis=1), cross)
            + np.outer((size_before * size_before).sum(axis=1), own_lagged)
            + first * first * own_first
        )
        shifts = (match * match / np.maximum(power, 1e-9)).reshape(2, count, len(now))
        by_shape = np.vstack([shifts.max(axis=1), _scatter(seen_now * seen_now / np.maximum(own, 1e-9))])
        evidence: Floats = by_shape * self._faults.worth + self._out_of_habit(residuals)[self._faults.signal]
        return evidence

    def _powers(self, end: int) -> list[Floats]:
        """What a fault of unit size weighs in the first so many signals. It is kept, as no part changes it."""
        if end not in self._known_powers:
            now, lagged = self._faults.directions[:, :end], self._lagged[:, :end]
            dynamic = self._dynamic[:end, :end]
            weighted, static = (
                now @ dynamic,
                now @ self._static[:end, :end] * ~self._pattern.habits.stepwise[:end],
            )
            pairs = (weighted, now), (weighted, lagged), (lagged @ dynamic, lagged), (static, now)
            self._known_powers[end] = [(left * right).sum(axis=1) for left, right in pairs]
        return self._known_powers[end]

    @cached_property
    def _whole_powers(self) -> list[Floats]:
        directions = self._faults.directions
        return [(directions @ each * directions).sum(axis=1) for each in (self._static, self._dynamic)]

    def _out_of_habit(self, residuals: Floats) -> Floats:
        """A setpoint's steps are no evidence, unless they are longer or end further out than any before."""
        habits, end = self._pattern.habits, residuals.shape[1]
        moved = np.abs(np.diff(residuals[-6:], axis=0)).max(axis=0, initial=0.0) / habits.leap[:end]
        beyond = np.zeros(len(habits.reach))
        beyond[:end] = np.maximum(np.abs(residuals[-1]) / habits.reach[:end], moved) * habits.stepwise[:end]
        return 0.6 * CHANCE_EVIDENCE * np.maximum(beyond**2 - 1, 0.0)

    def _without(self, residuals: Floats, signal: int) -> Floats:
        end = residuals.shape[1]
        directions = self._faults.directions[self._faults.signal == signal, :end]
        weighted = directions @ self._static[:end, :end]
        sizes = np.linalg.lstsq(weighted @ directions.T, weighted @ residuals.T, rcond=1e-8)[0]
        return residuals - sizes.T @ directions

    def _stuck(self, signals: Floats) -> Ints:
        habits, end = self._pattern.habits, signals.shape[1]
        repeats = np.cumprod(signals[-2::-1] == signals[-1], axis=0).sum(axis=0)
        return np.flatnonzero((repeats > 2 * habits.longest_repeat[:end] + 1) & ~habits.held[:end])

    def _alike(self, chosen: Ints, end: int) -> Bools:
        directions = self._faults.directions[chosen, :end]
        overlap = directions @ self._static[:end, :end] @ directions.T
        alike = np.abs(overlap) > _ALIKE * np.sqrt(np.outer(np.diag(overlap), np.diag(overlap)))
        return alike & ~np.eye(len(chosen), dtype=bool)


def _faults(pattern: Pattern) -> _Faults:
    count = len(pattern.names)
    arrangements = np.zeros((3, count, count))
    for stage, own in zip(pattern.stages, pattern.line.signal_columns, strict=True):
        covariance = np.linalg.inv(stage.residual_precision)
        # The signals listed later follow, those listed earlier do, or all do.
        backwards = np.linalg.cholesky(covariance[::-1, ::-1])[::-1, ::-1]
        for place, columns in enumerate((np.linalg.cholesky(covariance), backwards, covariance)):
            arrangements[place, own, own] = (columns / np.diag(columns)).T
    identity = np.eye(count)
    directions = np.concatenate([identity[None], pattern.structure.T[None], arrangements])
    wanted = np.abs(directions - identity).max(axis=2, initial=0.0) > 1e-3
    wanted[0] = True
    family, signal = np.nonzero(wanted & ~pattern.categorical)
    worth = np.where((family == 1) & pattern.habits.stepwise[signal], _SETPOINT_DOUBT, 1.0)
    return _Faults(signal, family == 1, worth, _GUESS_COST * (family > 0), directions[family, signal])


@lru_cache(maxsize=PARTS)
def _courses(count: int) -> Floats:
    """A step from each of `count` parts, then a ramp from each."""
    age = np.arange(count) - np.arange(count)[:, None] + 1
    return np.vstack([age > 0, np.maximum(age, 0)]).astype(float)


def _has_jumped(values: Floats) -> bool:
    moves = np.abs(np.diff(values))
    if len(moves) < 2 * _JUMP_PARTS:
        return False
    at = _JUMP_PARTS + int(moves[_JUMP_PARTS:].argmax())
    before, after = values[at + 1 - _JUMP_PARTS : at + 1], values[at + 1 :]
    step = abs(after.mean() - before.mean())
    return bool(moves[at] > step / 2 and step > _JUMP_SPREADS * max(before.std(), after.std()))


def _scatter(squares: Floats) -> Floats:
    spans = _SCATTER_SPANS[len(squares) >= _SCATTER_SPANS][:, None]
    variance = np.maximum(np.cumsum(squares[::-1], axis=0)[spans[:, 0] - 1] / spans, 1.0)
    evidence: Floats = (spans * (variance - 1 - np.log(variance))).max(axis=0, initial=0.0)
    return evidence
