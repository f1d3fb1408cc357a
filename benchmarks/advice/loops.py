"""A controller that follows every suggestion. Each loop returns what the line made, and the suggestions."""

import json
import queue
import tempfile
from pathlib import Path

from koopline_edge.config.advice import AdviceSettings
from koopline_edge.engine import Engine
from koopline_edge.estimation.bundle import read_bundle
from koopline_edge.estimation.model import Model
from tests.support.broker import Mosquitto
from tests.support.client import Client
from tests.support.daemon import DaemonProcess, command


def in_process(trial, model_file, advice):
    engine = Engine(Model(read_bundle(model_file)), advice=AdviceSettings(**advice))

    def exchange(passed):
        messages = engine.process([left.event() for left in passed]).messages
        return [json.loads(message.payload) for message in messages if message.topic.startswith("setpoint/")]

    return _follow(trial, exchange)


def over_mqtt(trial, model_file, advice, export=None):
    """Through Mosquitto and the daemon. The line runs flat out: a cycle starts once the last one's estimates are in.

    The daemon's records of the run are written to `export`, if given.
    """
    line, inbox = trial.plant.line, queue.SimpleQueue()

    def listen(paho):
        paho.on_message = lambda client, data, message: inbox.put(message)

    with (
        tempfile.TemporaryDirectory() as folder,
        Mosquitto(Path(folder)) as broker,
        DaemonProcess(Path(folder), model_file, broker.port, advice=advice) as daemon,
        Client(broker.port, line.name, topics=["estimate/#", "setpoint/#"], prepare=listen) as client,
    ):

        def exchange(passed):
            for left in passed:
                client.send(f"in/{line.stages[left.stage].name}", left.messages()[0])
            suggestions, awaited = [], len(passed)
            while awaited:
                message = inbox.get(timeout=60)
                if "/setpoint/" in message.topic:
                    suggestions.append(json.loads(message.payload))
                else:
                    awaited -= 1
            return suggestions

        followed = _follow(trial, exchange)
        if export:
            command("koopline-edge", "export", daemon.site_file, "-o", export, check=True)
        return followed


def _follow(trial, exchange):
    suggestions = []

    def control(simulation, passed):
        for suggestion in exchange(passed):
            suggestion["breaches"] = _breaches(simulation, suggestion)
            suggestion["in_time"] = simulation.follow(suggestion)
            suggestions.append(suggestion)

    return trial.run(control), suggestions


def _breaches(simulation, suggestion):
    """Setpoints beyond a limit, or more than `max_step` from where the simulator really has the control."""
    count = 0
    for name, move in suggestion["setpoints"].items():
        signal = simulation.plant.line.signals[name]
        step = abs(move["to"] - simulation.setpoints[name])
        count += not signal.min <= move["to"] <= signal.max or step > signal.max_step * (1 + 1e-9)
    return count
