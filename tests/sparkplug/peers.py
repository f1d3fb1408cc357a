"""The other side of Sparkplug, with every payload made and read by Eclipse's own codec."""

import json
import shutil
import subprocess
import threading
from pathlib import Path

import pytest

from tests.support.client import Client
from tests.support.waiting import wait_until

NODE_FOLDER = Path(__file__).with_name("node")


class Tahu:
    def __init__(self):
        if not (shutil.which("node") and (NODE_FOLDER / "node_modules").is_dir()):
            pytest.skip(f"Needs Node.js, and `npm install` in {NODE_FOLDER}")
        self.process = subprocess.Popen(
            ["node", NODE_FOLDER / "codec.js"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        )
        self._turn = threading.Lock()

    def encode(self, *metrics, **fields):
        return bytes.fromhex(self._ask(encode={"metrics": metrics, **fields}))

    def decode(self, data):
        return self._ask(decode=data.hex())

    def _ask(self, **request):
        with self._turn:
            print(json.dumps(request), file=self.process.stdin, flush=True)
            return json.loads(self.process.stdout.readline())


def metric(key, value, kind="Double", **fields):
    """`key` is a name or an alias."""
    return {"name" if isinstance(key, str) else "alias": key, "value": value, "type": kind, **fields}


def quality(code):
    return {"Quality": {"type": "Int32", "value": code}}


class Peer(Client):
    """A client that sends and hears everything below spBv1.0/."""

    def __init__(self, port, tahu):
        super().__init__(port, "", topics=[])
        self.root, self.tahu, self._decoded = "spBv1.0/", tahu, []
        subscribed = threading.Event()
        self.paho.on_subscribe = lambda *_: subscribed.set()
        self.paho.subscribe("spBv1.0/#", 1)
        assert subscribed.wait(15)

    def heard(self, *kinds):
        """(kind, payload) for each message of these kinds, in order."""
        for topic, data, _ in self.received[len(self._decoded) :]:
            kind = topic.split("/")[1]
            self._decoded.append(
                (kind, self.tahu.decode(data) if kind in ("NBIRTH", "NDATA", "NDEATH") else data)
            )
        return [(kind, payload) for kind, payload in self._decoded if kind in kinds]

    def nth(self, kind, count=1):
        return wait_until(lambda: self.heard(kind)[count - 1 :], 30, f"{kind} number {count}")[0][1]


def by_name(payload):
    return {entry["name"]: entry for entry in payload["metrics"]}
