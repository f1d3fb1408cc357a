"""What a simulated line is: its line file, and the physics behind it as a chain of causes and effects."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from koopline_edge.arrays import Floats
from koopline_edge.config.line import Line

# The true values of earlier variables by name, each with an entry for every part.
Values = Mapping[str, Floats]


@dataclass(frozen=True)
class Variable:
    """A signal, a quality index, or, if the line file does not name it, something that nobody measures."""

    name: str
    # A constant, or how it follows from earlier variables. For a control, the usual setpoint.
    rule: float | Callable[[Values], Floats]
    # The standard deviation of its own disturbance, and how many parts that takes to fade.
    wander: float = 0.0
    memory: float = 0.0
    # The standard deviation of the sensor's or gauge's error.
    error: float = 0.0
    # How slowly it follows its rule or setpoint, in parts: a time constant and a dead time.
    lag: float = 0.0
    dead_time: int = 0


@dataclass(frozen=True)
class Habit:
    """Operators try a setpoint within `reach` of the usual one, and keep it for `hold` parts on average."""

    reach: float
    hold: float


@dataclass(frozen=True)
class Reaction:
    """Every `every` parts, operators move a setpoint by `gain` times the mean miss of an index's readings."""

    quality: str
    gain: float
    every: int = 20


@dataclass(frozen=True)
class Plant:
    line: Line
    # Each stage's variables, causes before their effects.
    stages: list[list[Variable]]
    # How each control was moved in the history. One that is not named here never was.
    operators: dict[str, Habit | Reaction] = field(default_factory=dict)
    # Seconds from one part to the next, and the cycles that a part takes from one stage's exit to the next's.
    cycle: float = 1.0
    transit: int = 3
    # The gauges read one part in this many.
    read_every: int = 5

    @property
    def variables(self) -> dict[str, Variable]:
        return {variable.name: variable for stage in self.stages for variable in stage}

    @property
    def usual_setpoints(self) -> dict[str, float]:
        return {
            name: variable.rule
            for name, variable in self.variables.items()
            if name in self.line.signals
            and self.line.signals[name].role == "control"
            and not callable(variable.rule)
        }

    def stage_of(self, name: str) -> int:
        return next(number for number, stage in enumerate(self.stages) if any(v.name == name for v in stage))
