"""Plays parts to a real daemon while it is killed, its broker and OPC UA server restart and its connection is cut."""

import asyncio
import json
import multiprocessing
import random
import time
from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime

from koopline_edge.times import now
from koopline_trainer.simulator import Fault, demo_line
from koopline_trainer.simulator.players.moments import Moment
from koopline_trainer.simulator.players.opcua import serve, site_source
from tests.support.broker import Mosquitto
from tests.support.client import Client
from tests.support.daemon import DaemonProcess
from tests.support.relay import Relay
from tests.support.seals import LINE, STAGES, stage_messages
from tests.support.waiting import free_port, is_listening, wait_until

# This signal comes from the OPC UA server, and all others in messages.
TAG = "HallTemperature"
# With these the broker loses nothing itself, so every message that it took must be answered.
BROKER_SETTINGS = ("persistence true", "max_queued_messages 0")


@dataclass(frozen=True)
class Outcome:
    disruptions: Counter
    # Pairs of a part and a stage: with an estimate, without one, and with two that differ in any byte.
    estimates: int
    missing: int
    conflicting: int
    sent_again: int
    setpoints: int
    expired_setpoints: int


class Plc:
    def __init__(self):
        self.port = free_port()
        self.url = f"opc.tcp://127.0.0.1:{self.port}"

    def __enter__(self):
        self._process = multiprocessing.get_context("spawn").Process(
            target=_run_plc, args=(self.port,), daemon=True
        )
        self._process.start()
        wait_until(lambda: is_listening(self.port), 60, "the OPC UA server")
        return self

    def __exit__(self, *error):
        self._process.kill()
        self._process.join()


def _run_plc(port):
    async def play():
        async with serve(demo_line().line, port, now()) as player:
            while True:
                await player.send(Moment(now(), now(), {TAG: random.gauss(22, 1)}))
                await asyncio.sleep(0.1)

    asyncio.run(play())


def run_chaos(folder, model, *, parts, disruptions, seed):
    chance = random.Random(seed)
    faults = [
        Fault("PolymerViscosity", "step", first, 7, end=first + 200) for first in range(100, parts, 500)
    ]
    messages = stage_messages(parts, seed, faults)
    for _, payload in messages:
        payload["values"].pop(TAG, None)
    kinds = [("kill", "cut", "broker", "kill", "opcua")[number % 5] for number in range(disruptions)]
    chance.shuffle(kinds)
    with Mosquitto(folder, *BROKER_SETTINGS) as broker, Relay(broker.port) as relay, Plc() as plc:
        source = site_source(demo_line().line, plc.url)
        source["tags"] = {TAG: source["tags"][TAG]}
        with (
            DaemonProcess(
                folder / "site", model, relay.port, sources=[source], advice={"expires": 3}
            ) as daemon,
            Client(broker.port, LINE, session="controller") as controller,
            Client(broker.port, LINE, topics=[], session="machines") as machines,
        ):
            actions = {
                "kill": lambda: (daemon.kill(), daemon.start(connected=False)),
                "cut": relay.cut,
                "broker": lambda: (broker.stop(), broker.start()),
                "opcua": lambda: (plc.__exit__(), plc.__enter__()),
            }
            share = -(-len(messages) // disruptions)
            for number, kind in enumerate(kinds):
                daemon.wait_for_status(lambda status: status["broker"]["connected"])
                wait_until(machines.paho.is_connected)
                for topic, payload in messages[number * share : (number + 1) * share]:
                    machines.send(topic, payload)
                time.sleep(chance.uniform(0, 0.15))
                actions[kind]()
            return _judge(controller, parts, Counter(kinds))


def _judge(controller, parts, disruptions):
    versions, setpoints, expired, repeats = defaultdict(set), 0, 0, 0
    read, heard_at = 0, time.monotonic()
    while len(versions) < parts * len(STAGES) and time.monotonic() - heard_at < 60:
        time.sleep(0.2)
        news = controller.received[read:]
        read += len(news)
        for topic, payload, moment in news:
            message = json.loads(payload)
            if topic.startswith("estimate/"):
                heard_at, seen = time.monotonic(), versions[message["part"], message["stage"]]
                repeats += payload in seen
                seen.add(payload)
            elif topic.startswith("setpoint/"):
                setpoints += 1
                expired += (
                    moment > datetime.fromisoformat(message["expires"].replace("Z", "+00:00")).timestamp()
                )
    conflicting = sum(len(seen) > 1 for seen in versions.values())
    missing = parts * len(STAGES) - len(versions)
    return Outcome(disruptions, len(versions), missing, conflicting, repeats, setpoints, expired)
