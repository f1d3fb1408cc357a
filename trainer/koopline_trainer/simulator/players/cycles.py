"""A simulated line's cycles as moments: messages that name their part, or tags as its PLCs would show them."""

from collections.abc import Iterator
from dataclasses import replace
from math import isnan

from koopline_edge.config.line import Line
from koopline_edge.times import micros
from koopline_trainer.simulator.plant import Plant
from koopline_trainer.simulator.players.moments import Moment, Value, moments_of
from koopline_trainer.simulator.records import Passed
from koopline_trainer.simulator.simulation import Simulation


def with_tags(plant: Plant) -> Plant:
    """The same plant with an id and a counter at each stage, and a tag for each setpoint."""
    content = plant.line.model_dump(exclude_defaults=True, exclude={"part"})
    # One server sends every tag, in order, so there is little to wait for.
    content["tracking"] = {"wait": 0.3}
    for stage in content["stages"]:
        prefix = stage["name"].capitalize()
        stage["track"] = {"id": f"{prefix}Part", "done": f"{prefix}Count"}
        for name, signal in stage.get("signals", {}).items():
            if signal.get("role") == "control":
                signal["setpoint"] = f"{name}SP"
    return replace(plant, line=Line.model_validate(content))


def cycle_moments(simulation: Simulation, passed: list[Passed]) -> Iterator[Moment]:
    """One cycle, as tags if the line is tracked by them, and otherwise as a message for each part and stage."""
    line = simulation.plant.line
    if line.stages[0].track is None:
        yield from moments_of(line, [stage.event() for stage in passed])
        return
    working: dict[str, Value] = {}
    leaving: dict[str, Value] = {}
    for part in passed:
        stage = line.stages[part.stage]
        assert stage.track and stage.track.id and stage.track.done
        working[stage.track.id] = part.ids[0]
        working |= zip(stage.signals, part.signals[0].tolist(), strict=True)
        setpoints = zip(stage.signals.values(), part.setpoints[0].tolist(), strict=True)
        working |= {signal.setpoint: value for signal, value in setpoints if signal.setpoint}
        leaving[stage.track.done] = float(part.numbers[0] + 1)
        readings = zip(stage.quality, part.readings[0].tolist(), strict=True)
        leaving |= {name: value for name, value in readings if not isnan(value)}
    if len(passed) == 1 and passed[0].numbers[0] == 0:
        # A counter tells of a part only by changing, so each must have been seen at zero.
        working |= {stage.track.done: 0.0 for stage in line.stages if stage.track and stage.track.done}
    left = int(passed[0].time[0])
    entered = left - micros(simulation.plant.cycle / 2)
    yield Moment(entered, entered, working)
    yield Moment(left, left, leaving)


def simulated_moments(simulation: Simulation, parts: int) -> Iterator[Moment]:
    """Until that many parts have left the last stage. A cycle is simulated only when it is asked for."""
    while simulation.made[-1] < parts:
        yield from cycle_moments(simulation, simulation.cycle())
