"""Production lines with known truth, for the demo, the tests and the benchmarks."""

from koopline_trainer.simulator.demo_line import demo_line
from koopline_trainer.simulator.drawn_line import random_line
from koopline_trainer.simulator.export import write_history
from koopline_trainer.simulator.faults import Fault
from koopline_trainer.simulator.plant import Plant, Variable
from koopline_trainer.simulator.records import Passed, Production
from koopline_trainer.simulator.simulation import Simulation, history

__all__ = [
    "Fault",
    "Passed",
    "Plant",
    "Production",
    "Simulation",
    "Variable",
    "demo_line",
    "history",
    "random_line",
    "write_history",
]
