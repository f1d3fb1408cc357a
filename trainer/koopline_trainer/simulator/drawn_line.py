"""Lines drawn at random, so that a method is tried on many processes and not tuned to one.

Each stage has controls, noises that share a hidden cause, states that follow those and the stage before, a
hidden drift, and quality indices. An index depends on the controls directly and through the states, on
control-by-noise products, and on the previous stage's quality through a saturating curve.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from koopline_edge.arrays import Floats
from koopline_edge.config.line import Line
from koopline_trainer.simulator.plant import Habit, Plant, Reaction, Values, Variable
from koopline_trainer.simulator.simulation import Simulation, history

Controls = Literal["effective", "inert", "feedback"]

_PILOT_PARTS = 2000
# In units of a control's spread in the history: how far operators go, and how far the line file allows.
_REACH = 3**0.5
_LIMIT = 2.0


@dataclass(frozen=True)
class _Unit:
    """Weights are drawn for variables of about unit spread. This puts one into the plant's units."""

    name: str
    centre: float
    scale: float

    def standard(self, values: Values) -> Floats:
        return (values[self.name] - self.centre) / self.scale


@dataclass
class _Response:
    unit: _Unit
    linear: list[tuple[float, _Unit]] = field(default_factory=list)
    saturating: list[tuple[float, _Unit]] = field(default_factory=list)
    products: list[tuple[float, _Unit, _Unit]] = field(default_factory=list)

    def __call__(self, values: Values) -> Floats:
        terms = [weight * cause.standard(values) for weight, cause in self.linear]
        terms += [2 * weight * np.tanh(cause.standard(values) / 2) for weight, cause in self.saturating]
        terms += [weight * a.standard(values) * b.standard(values) for weight, a, b in self.products]
        total: Floats = sum(terms[1:], terms[0])
        return self.unit.centre + self.unit.scale * total


class _Drawing:
    def __init__(self, seed: int, controls: Controls, slow: bool) -> None:
        self.random = np.random.default_rng([seed, 1])
        self.controls, self.slow = controls, slow
        self.stages: list[list[Variable]] = []
        self.described: list[dict[str, Any]] = []
        self.operators: dict[str, Habit | Reaction] = {}
        self._hold = self.random.uniform(5, 40)
        self._last_states: list[_Unit] = []
        self._last_quality: list[_Unit] = []

    def add_stage(self) -> None:
        self.stages.append([])
        self.described.append({"name": f"stage{len(self.stages)}", "signals": {}, "quality": {}})
        controls = [self._control(unit) for unit in self._units("Control", 2, 3)]
        noises = self._noises()
        acting = [] if self.controls == "inert" else controls
        states: list[_Unit] = []
        for unit in self._units("State", 2, 4):
            self._state(unit, [*acting, *noises, *states])
            states.append(unit)
        indices = self._units("Quality", 1, 2)
        for unit in indices:
            self._quality(unit, acting, noises, states)
        self._last_states, self._last_quality = states, indices

    def _units(self, kind: str, fewest: int, most: int) -> list[_Unit]:
        count = self.random.integers(fewest, most + 1)
        centres = np.round(10 ** self.random.uniform(0.5, 2.7, count), 1)
        scales = centres * self.random.uniform(0.01, 0.05, count)
        names = [f"{kind}{len(self.stages)}{letter}" for letter in "abcd"[:count]]
        return [_Unit(*unit) for unit in zip(names, centres.tolist(), scales.tolist(), strict=True)]

    def _weight(self, low: float, high: float) -> float:
        return float(self.random.choice([-1, 1]) * self.random.uniform(low, high))

    def _some(self, units: Sequence[_Unit], count: int) -> list[_Unit]:
        return [units[place] for place in self.random.permutation(len(units))[:count]]

    def _control(self, unit: _Unit) -> _Unit:
        lag, dead_time = self.random.uniform(1, 3), int(self.random.integers(0, 3))
        variable = Variable(unit.name, unit.centre, wander=0.02 * unit.scale)
        self.stages[-1].append(replace(variable, lag=lag, dead_time=dead_time) if self.slow else variable)
        self.described[-1]["signals"][unit.name] = {
            "role": "control",
            "min": round(unit.centre - _LIMIT * unit.scale, 4),
            "max": round(unit.centre + _LIMIT * unit.scale, 4),
            "max_step": round(unit.scale * self.random.uniform(1, 2), 4),
            "settle": round(3 * lag + dead_time) if self.slow else 0,
        }
        self.operators[unit.name] = Habit(_REACH * unit.scale, self._hold * self.random.uniform(0.7, 1.4))
        return unit

    def _noises(self) -> list[_Unit]:
        shared = _Unit(f"Surroundings{len(self.stages)}", 0.0, 1.0)
        self.stages[-1].append(Variable(shared.name, 0.0, wander=1.0, memory=self.random.uniform(2, 30)))
        units = self._units("Noise", 2, 3)
        for unit in units:
            loading = self._weight(0.4, 0.85)
            own = unit.scale * (1 - loading**2) ** 0.5
            memory = float(self.random.choice([0, 3, 20]))
            rule = _Response(unit, [(loading, shared)])
            self.stages[-1].append(Variable(unit.name, rule, own, memory, error=0.03 * unit.scale))
            self.described[-1]["signals"][unit.name] = {"role": "noise"}
        return units

    def _state(self, unit: _Unit, causes: list[_Unit]) -> None:
        rule = _Response(unit, [(self._weight(0.35, 0.65), cause) for cause in self._some(causes, 3)])
        rule.saturating = [(self._weight(0.3, 0.6), cause) for cause in self._some(self._last_states, 1)]
        wander, memory = unit.scale * self.random.uniform(0.15, 0.3), self.random.uniform(0, 4)
        lag = self.random.uniform(1, 4) if self.slow else 0.0
        self.stages[-1].append(Variable(unit.name, rule, wander, memory, 0.04 * unit.scale, lag))
        self.described[-1]["signals"][unit.name] = {}

    def _quality(self, unit: _Unit, controls: list[_Unit], noises: list[_Unit], states: list[_Unit]) -> None:
        drift = _Unit(f"Drift{unit.name.removeprefix('Quality')}", 0.0, 1.0)
        self.stages[-1].append(Variable(drift.name, 0.0, wander=1.0, memory=500))
        rule = _Response(unit, [(0.6 if self.controls == "feedback" else 0.12, drift)])
        rule.linear += [(self._weight(0.2, 0.6), control) for control in controls]
        rule.linear += [(self._weight(0.15, 0.35), cause) for cause in self._some(noises, 2)]
        rule.linear += [(self._weight(0.2, 0.4), cause) for cause in self._some(states, 2)]
        rule.saturating = [(self._weight(0.5, 0.8), cause) for cause in self._last_quality]
        for control in self._some(controls, 2):
            rule.products.append((self._weight(0.05, 0.2), control, self._some(noises, 1)[0]))
        rule.products += [(self._weight(0.02, 0.08), control, control) for control in self._some(controls, 1)]
        self.stages[-1].append(Variable(unit.name, rule, wander=0.08 * unit.scale, error=0.1 * unit.scale))
        target = unit.centre + unit.scale * self._weight(0.2, 0.9)
        self.described[-1]["quality"][unit.name] = {"target": round(target, 4)}


def random_line(
    seed: int, stages: int = 3, *, controls: Controls = "effective", slow: bool = False, read_every: int = 3
) -> Plant:
    """A line whose usual setpoints miss the targets a little.

    `inert` controls change nothing. With `feedback`, each stage's first control was only ever moved in
    reaction to readings, against a strong hidden drift, and the others never. A `slow` line's controls have a
    lag and a dead time, and its states a lag.
    """
    drawing = _Drawing(seed, controls, slow)
    for _ in range(stages):
        drawing.add_stage()
    described = {"name": f"line{seed}", "time": "time", "part": "serial", "stages": drawing.described}
    plant = Plant(Line.model_validate(described), drawing.stages, drawing.operators, read_every=read_every)
    spreads = history(plant, _PILOT_PARTS, seed).truth.std(axis=0).tolist()
    indices = [index for stage in drawing.described for index in stage["quality"].values()]
    for index, spread in zip(indices, spreads, strict=True):
        index["lower"], index["upper"] = (round(index["target"] + side * spread, 4) for side in (-4.5, 4.5))
    plant = replace(plant, line=Line.model_validate(described))
    return replace(plant, operators=_reactions(plant)) if controls == "feedback" else plant


def _reactions(plant: Plant) -> dict[str, Habit | Reaction]:
    """Operators who know their stage's gain and take out half of each miss."""
    reactions: dict[str, Habit | Reaction] = {}
    usual = Simulation(plant).run(200).truth.mean(axis=0)
    for stage, columns in zip(plant.line.stages, plant.line.quality_columns, strict=True):
        control, signal = next(iter(stage.signals.items()))
        assert signal.max_step is not None
        moved = Simulation(plant)
        moved.set({control: moved.setpoints[control] + signal.max_step})
        slope = (moved.run(200).truth.mean(axis=0) - usual)[columns.start] / signal.max_step
        reactions[control] = Reaction(next(iter(stage.quality)), gain=-0.5 / slope)
    return reactions
