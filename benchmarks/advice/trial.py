"""One simulated line's run, and how it is scored."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from koopline_trainer.simulator import Plant, Production, Simulation


@dataclass
class Trial:
    plant: Plant
    seed: int
    parts: int
    # The first parts are not scored, for any method.
    run_in: int
    start: int

    @cached_property
    def targets(self):
        return np.array([index.target for index in self.plant.line.quality.values()])

    @cached_property
    def scales(self):
        """A ninth of the tolerance, which on a drawn line is the index's spread in its history."""
        return np.array([(index.upper - index.lower) / 9 for index in self.plant.line.quality.values()])

    def error(self, truth):
        """The mean squared error of the true quality to its target, over all indices."""
        return float(np.mean(((truth[self.run_in : self.parts] - self.targets) / self.scales) ** 2))

    def run(self, control):
        """Runs the line cycle by cycle. `control` is given the simulation and the parts that just left their stages."""
        simulation, steps = Simulation(self.plant, self.seed, start=self.start), []
        while simulation.made[-1] < self.parts:
            passed = simulation.cycle()
            steps += passed
            control(simulation, passed)
        return Production.of(steps)
