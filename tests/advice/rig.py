"""A small two-stage line whose best settings can be worked out by hand, and a controller to run it."""

import json
from dataclasses import replace
from functools import cache

import numpy as np

from koopline_edge.config.advice import AdviceSettings
from koopline_edge.config.line import Line
from koopline_edge.engine import Engine
from koopline_edge.estimation.model import Model
from koopline_trainer.simulator import Plant, Simulation, Variable, history
from koopline_trainer.simulator.plant import Habit
from koopline_trainer.training import train

LINE = {
    "name": "rig",
    "stages": [
        {
            "name": "press",
            "signals": {
                "Force": {"role": "control", "min": 97, "max": 103, "max_step": 0.5, "resolution": 0.05},
                "Lamp": {"role": "control"},
                "Stock": {"role": "noise"},
                "Pressure": {},
            },
            "quality": {"Thickness": {"target": 11.0}},
        },
        {
            "name": "oven",
            "signals": {
                "Heat": {"role": "control", "min": 198, "max": 202.5, "max_step": 2},
                "Air": {"role": "noise"},
            },
            "quality": {"Hardness": {"target": 51.0}},
        },
    ],
}


def described(line=LINE, **changes):
    """The line with further keys for the signals and quality indices named."""
    stages = [
        {
            **stage,
            **{
                kind: {n: {**keys, **changes.get(n, {})} for n, keys in stage[kind].items()} for kind in kinds
            },
        }
        for stage in line["stages"]
        for kinds in [("signals", "quality")]
    ]
    return Line.model_validate({**line, "stages": stages})


# Force reaches Thickness only through Pressure, so Force = 101 meets both targets. Lamp does nothing.
PLANT = Plant(
    described(),
    [
        [
            Variable("Force", 100.0, wander=0.005),
            Variable("Lamp", 5.0),
            Variable("Stock", 0.0, wander=0.6),
            Variable("Pressure", lambda v: 2 * v["Force"] + 2 * v["Stock"], wander=0.3),
            Variable("Thickness", lambda v: 10 + (v["Pressure"] - 200) / 2, error=0.05),
        ],
        [
            Variable("Heat", 200.0, wander=0.005),
            Variable("Air", 0.0, wander=0.1),
            Variable("Hardness", lambda v: 40 + v["Thickness"] + (v["Heat"] - 200) + v["Air"], error=0.05),
        ],
    ],
    {"Force": Habit(2.5, 8), "Lamp": Habit(1, 8), "Heat": Habit(3, 8)},
    read_every=2,
)


def changed(plant=PLANT, *variables, **fields):
    by_name = {variable.name: variable for variable in variables}
    stages = [[by_name.get(variable.name, variable) for variable in stage] for stage in plant.stages]
    return replace(plant, stages=stages, **fields)


def trained(plant, parts=1500):
    return Model(train(history(plant, parts).parts, effort=0.1), "cpu")


@cache
def usual_model():
    return trained(PLANT)


class Loop:
    def __init__(
        self,
        plant=PLANT,
        model=None,
        *,
        line=None,
        follow=True,
        faults=(),
        inline_jobs=True,
        line_advice=True,
        **advice,
    ):
        self.engine = Engine(
            model or usual_model(),
            line,
            advice=AdviceSettings(line=line_advice, **advice),
            inline_jobs=inline_jobs,
        )
        self.simulation = Simulation(plant, 7, faults=faults)
        self.follow = follow
        self.events, self.messages, self.jobs = [], [], []
        self._truth = {name: [] for name in plant.line.quality}

    def run(self, cycles, events_of=lambda passed: [passed.event()]):
        for _ in range(cycles):
            passed = self.simulation.cycle()
            for left in passed:
                for name, value in zip(left.line.stages[left.stage].quality, left.truth[0], strict=True):
                    self._truth[name].append(value)
            self.feed([event for left in passed for event in events_of(left)])
        return self

    def feed(self, events):
        self.events += events
        output = self.engine.process(events)
        self.jobs += [job for job in output.jobs if job.owner == "advice"]
        for topic, payload in advice_in(output):
            self.messages.append((topic, payload))
            if self.follow and topic.startswith("setpoint/"):
                self.simulation.follow(payload)
        return output

    def truth(self, name, last):
        return np.array(self._truth[name][-last:])

    def suggestions(self, *, for_part=False):
        sent = [payload for topic, payload in self.messages if topic.startswith("setpoint/")]
        return [each for each in sent if (each["part"] is not None) == for_part]

    def moves(self, control, *, for_part=False):
        sent = self.suggestions(for_part=for_part)
        return [each["setpoints"][control] for each in sent if control in each["setpoints"]]

    @property
    def outcomes(self):
        return [payload for topic, payload in self.messages if topic == "outcome"]

    @property
    def status(self):
        return json.loads(json.dumps(self.engine.advisor.status(), allow_nan=False))


def advice_in(output):
    kinds = ("setpoint/", "outcome")
    return [
        (each.topic, json.loads(each.payload)) for each in output.messages if each.topic.startswith(kinds)
    ]
