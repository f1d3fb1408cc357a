"""A daemon on the demo line, with a plant that feeds it."""

import time
from contextlib import contextmanager
from dataclasses import dataclass

from koopline_trainer.simulator import Fault, Simulation, demo_line
from tests.support.broker import Mosquitto
from tests.support.client import Client
from tests.support.daemon import DaemonProcess
from tests.support.seals import STAGES, send_all
from tests.support.waiting import wait_until

# Suggestions lapse within seconds.
BRIEF_ADVICE = {"part": False, "every": 1, "expires": "3s"}


@dataclass
class Plant:
    broker: Mosquitto
    daemon: DaemonProcess
    client: Client
    simulation: Simulation
    made: int = 0

    def make(self, count=1, **fields):
        """Passes parts through every stage, and returns once their estimates are out."""
        before = self.client.count("estimate/")
        steps = [self.simulation.step(stage, count).messages() for stage in range(len(STAGES))]
        lists = [[payload | {"time": time.time()} | fields for payload in step] for step in steps]
        send_all(self.client, [(f"in/{stage}", sent) for stage, sent in zip(STAGES, lists, strict=True)])
        self.made += count
        return self.client.wait_for("estimate/", before + count * len(STAGES))[before:]

    def make_until(self, prefix):
        """Returns the next message on a topic."""
        before = self.client.count(prefix)
        wait_until(lambda: self.make(5) and self.client.count(prefix) > before, 60, prefix)
        return self.client.payloads(prefix)[before]


@contextmanager
def running_plant(folder, model, *, prefix="koopline", **site):
    """Humidity steps up at part 60, which brings an alarm and advice."""
    simulation = Simulation(demo_line(), 1, faults=[Fault("Humidity", "step", 60, 30)])
    with (
        Mosquitto(folder) as broker,
        Client(broker.port, "seals", topics=[]) as client,
    ):
        client.root = f"{prefix}/seals/"
        client.paho.subscribe(client.root + "#", 1)
        with DaemonProcess(folder / "box", model, broker.port, mqtt={"prefix": prefix}, **site) as daemon:
            client.wait_for("status")
            yield Plant(broker, daemon, client, simulation)
