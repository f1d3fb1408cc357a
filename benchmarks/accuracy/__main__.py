"""Prints every accuracy figure beside its target. All of it takes about an hour on one core."""

import argparse
from functools import partial

from benchmarks.accuracy import forward, shuffled, training_cost
from benchmarks.accuracy.datasets import FLOTATION, MCMP, PHARMA

parser = argparse.ArgumentParser("python -m benchmarks.accuracy", description=__doc__)
parser.add_argument("--seeds", type=int, default=10, help="how many shuffled splits to average")
parser.add_argument("--only", nargs="+", choices=["shuffled", "mcmp", "pharma", "flotation", "training"])
arguments = parser.parse_args()

sections = {
    "shuffled": partial(shuffled.run, arguments.seeds),
    "mcmp": partial(forward.run, MCMP, must=0.75, aim=0.5),
    "pharma": partial(forward.run, PHARMA, must=1.02, aim=0.8),
    "flotation": partial(forward.run, FLOTATION, must=1.02, aim=0.8),
    "training": training_cost.run,
}
for name in arguments.only or sections:
    sections[name]()
