"""`koopline`: the commands for a workstation."""

from koopline_edge.commands.app import run_program
from koopline_trainer.commands.demo import demo
from koopline_trainer.commands.design import design
from koopline_trainer.commands.evaluate import evaluate
from koopline_trainer.commands.init import init
from koopline_trainer.commands.replay import replay
from koopline_trainer.commands.sign import sign
from koopline_trainer.commands.simulate import simulate
from koopline_trainer.commands.train import train


def main() -> None:
    run_program(
        "Train and evaluate quality models for a production line.",
        [demo, init, train, evaluate, replay, design, simulate, sign],
    )
