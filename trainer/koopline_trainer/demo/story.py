"""The demo's plot: a healthy line, a fault that nobody is told of, and the way back."""

from collections.abc import Iterator
from typing import Literal

import msgspec
import numpy as np

from koopline_edge.arrays import Floats, Plain
from koopline_edge.connectors.mqtt_visit import Heard, Visit
from koopline_edge.window import Window
from koopline_trainer.demo.narrator import Narrator
from koopline_trainer.simulator import Fault, Simulation
