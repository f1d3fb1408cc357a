"""Runs a simulated line, many parts at once or cycle by cycle."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

import numpy as np

from koopline_edge.arrays import Floats, Ints
from koopline_edge.times import SECOND, micros
from koopline_trainer.simulator.dynamics import Course
from koopline_trainer.simulator.faults import Fault
from koopline_trainer.simulator.plant import Habit, Plant, Reaction
from koopline_trainer.simulator.records import Passed, Production

# 2026-01-05, 06:00 UTC.
START = 1_767_592_800 * SECOND


class Simulation:
    """Parts are numbered from 0. With one seed, a part meets the same noise whatever the setpoints are.

    With `operators`, setpoints move as they did in the history. Otherwise they stay until they are set.
    """

    def __init__(
        self,
        plant: Plant,
        seed: int = 0,
        *,
        operators: bool = False,
        faults: Iterable[Fault] = (),
        start: int = START,
    ) -> None:
        self.plant = plant
        self.setpoints = plant.usual_setpoints
        # How many parts have left each stage.
        self.made = [0] * len(plant.stages)
        self._start = start
        self._operators = plant.operators if operators else {}
        seeds = np.random.SeedSequence(seed).spawn(len(plant.variables))
        self._courses = {v.name: Course(v, s) for v, s in zip(plant.variables.values(), seeds, strict=True)}
        # For each stage, the true values so far of the parts that wait for it.
        self._waiting: list[dict[str, Floats]] = [{} for _ in plant.stages]
        self._for_parts: dict[str, dict[int, float]] = {name: {} for name in self.setpoints}
        self._misses: dict[str, list[float]] = defaultdict(list)
        self._faults: dict[str, list[Fault]] = {name: [] for name in plant.variables}
        for fault in faults:
            self.inject(fault)

    def inject(self, fault: Fault) -> None:
        self._faults[fault.name].append(fault)

    def set(self, setpoints: Mapping[str, float], part: str | None = None) -> bool:
        """Sets controls for the line, or for one part alone. False if that part has already passed them."""
        if part is None:
            self.setpoints.update(setpoints)
            return True
        number = int(part.removeprefix("P"))
        if any(number < self.made[self.plant.stage_of(name)] for name in setpoints):
            return False
        for name, value in setpoints.items():
            self._for_parts[name][number] = value
        return True

    def follow(self, suggestion: Mapping[str, object]) -> bool:
        """Applies the payload of a `setpoint/<stage>` message, as the line's controller would."""
        moves, part = suggestion["setpoints"], suggestion["part"]
        assert isinstance(moves, dict) and (part is None or isinstance(part, str))
        return self.set({name: move["to"] for name, move in moves.items()}, part)

    def cycle(self) -> list[Passed]:
        """One cycle of the running line: a part leaves every stage that the first part has reached."""
        reached = min(self.made[0] // self.plant.transit + 1, len(self.made))
        return [self.step(stage) for stage in range(reached)]

    def run(self, count: int) -> Production:
        """Takes the next parts through the whole line. Not for use after `cycle`: parts are in flight."""
        return Production.of([self.step(stage, count) for stage in range(len(self.made))])

    def step(self, stage: int, count: int = 1) -> Passed:
        """Takes the next parts through one stage. They must have left the stage before."""
        if stage and self.made[stage] + count > self.made[stage - 1]:
            raise ValueError(f"fewer than {count} parts are waiting for stage {stage}")
        numbers = np.arange(self.made[stage], self.made[stage] + count)
        self.made[stage] += count
        values = {name: column[:count] for name, column in self._waiting[stage].items()}
        self._waiting[stage] = {name: column[count:] for name, column in self._waiting[stage].items()}
        setpoints: dict[str, Floats] = {}
        for variable in self.plant.stages[stage]:
            name, rule = variable.name, variable.rule
            if name in self.setpoints:
                driven = setpoints[name] = self._setpoints_for(name, numbers)
            else:
                driven = rule(values) if callable(rule) else np.full(count, rule)
            values[name] = self._courses[name].actual(driven, numbers, self._faults[name])
        if stage + 1 < len(self.made):
            queue = self._waiting[stage + 1]
            for name, column in values.items():
                queue[name] = np.concatenate([queue[name], column]) if name in queue else column
        passed = self._record(stage, numbers, values, setpoints)
        self._react(passed)
        return passed

    def _setpoints_for(self, name: str, numbers: Ints) -> Floats:
        setpoints = np.full(len(numbers), self.setpoints[name])
        if isinstance(habit := self._operators.get(name), Habit):
            setpoints += self._courses[name].tried(habit, len(numbers))
        single = self._for_parts[name]
        for number in [number for number in single if number <= numbers[-1]]:
            setpoints[number - numbers[0]] = single.pop(number)
        return setpoints

    def _record(
        self, stage: int, numbers: Ints, values: Mapping[str, Floats], setpoints: Mapping[str, Floats]
    ) -> Passed:
        def table(columns: list[Floats]) -> Floats:
            return np.array(columns).reshape(len(columns), len(numbers)).T

        def shown(names: Iterable[str]) -> Floats:
            return table([self._courses[n].shown(values[n], numbers, self._faults[n]) for n in names])

        plant, listed = self.plant, self.plant.line.stages[stage]
        readings = shown(listed.quality)
        readings[numbers % plant.read_every != 0] = np.nan
        blank = np.full(len(numbers), np.nan)
        return Passed(
            plant.line,
            stage,
            numbers,
            self._start + (numbers.astype(np.int64) + stage * plant.transit) * micros(plant.cycle),
            shown(listed.signals),
            table([setpoints.get(name, blank) for name in listed.signals]),
            readings,
            table([values[name] for name in listed.quality]),
        )

    def _react(self, passed: Passed) -> None:
        line = self.plant.line
        indices = list(line.stages[passed.stage].quality)
        for control, reaction in self._operators.items():
            if not isinstance(reaction, Reaction) or reaction.quality not in indices:
                continue
            read = passed.readings[:, indices.index(reaction.quality)]
            misses = self._misses[control]
            misses.extend(read[~np.isnan(read)] - (line.quality[reaction.quality].target or 0.0))
            if misses and self.made[passed.stage] % reaction.every == 0:
                moved = self.setpoints[control] + reaction.gain * np.mean(misses)
                signal = line.signals[control]
                self.setpoints[control] = float(np.clip(moved, signal.min, signal.max))
                misses.clear()


def history(plant: Plant, count: int, seed: int = 0, faults: Iterable[Fault] = ()) -> Production:
    """What the line made while its operators ran it."""
    simulation = Simulation(plant, seed, operators=True, faults=faults)
    paces = [operator.every for operator in plant.operators.values() if isinstance(operator, Reaction)]
    # Operators who react must see one block's readings before the next block is made.
    block = int(np.gcd.reduce(paces)) if paces else count
    sizes = [min(block, count - first) for first in range(0, count, block)]
    return Production.of(
        [simulation.step(stage, size) for size in sizes for stage in range(len(plant.stages))]
    )
