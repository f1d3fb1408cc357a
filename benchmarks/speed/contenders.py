"""Starts Koopline or a peer on a broker, as a process of its own."""

import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.speed.workloads import Workload
from koopline_edge.estimation.network import graph_name
from tests.support.daemon import DaemonProcess
from tests.support.waiting import free_port, wait_until

HERE = Path(__file__).parent
NODE = HERE / "node"


@dataclass(frozen=True)
class Running:
    process: psutil.Process
    daemon: DaemonProcess | None = None

    def cpu_seconds(self) -> float:
        """Of all threads, to the nanosecond."""
        tasks = Path(f"/proc/{self.process.pid}/task").glob("*/schedstat")
        return sum(int(task.read_text().split()[0]) for task in tasks) / 1e9


@contextmanager
def koopline(work: Workload, folder: Path, broker) -> Iterator[Running]:
    """On its defaults, with the page on."""
    with DaemonProcess(folder, work.file, broker.port, web={"port": free_port()}) as daemon:
        yield Running(psutil.Process(daemon.process.pid), daemon)


@contextmanager
def plain_script(work: Workload, folder: Path, broker) -> Iterator[Running]:
    _unpack(work, folder)
    with _peer(
        [sys.executable, HERE / "plain_script.py", folder, str(broker.port)], work, folder, broker
    ) as running:
        yield running


@contextmanager
def node_red(work: Workload, folder: Path, broker) -> Iterator[Running]:
    if not (NODE / "node_modules").exists():
        # onnxruntime-node's install script only fetches CUDA libraries.
        subprocess.run(
            ["npm", "install", "--silent", "--no-package-lock", "--ignore-scripts"], cwd=NODE, check=True
        )
    _unpack(work, folder)
    call = 'global.get("scorer")(msg.topic, msg.payload).then((result) => node.send(result, false));'
    wiring = {"z": "flow", "broker": "broker", "qos": "1"}
    flow = [
        {"id": "flow", "type": "tab"},
        {
            "id": "broker",
            "type": "mqtt-broker",
            "broker": "127.0.0.1",
            "port": broker.port,
            "protocolVersion": 4,
        },
        {
            "id": "in",
            "type": "mqtt in",
            **wiring,
            "topic": work.root + "in/#",
            "datatype": "json",
            "wires": [["run"]],
        },
        {"id": "run", "type": "function", "z": "flow", "func": call, "outputs": 1, "wires": [["out"]]},
        {"id": "out", "type": "mqtt out", **wiring, "topic": "", "wires": []},
    ]
    (folder / "flows.json").write_text(json.dumps(flow))
    options = [
        "--settings",
        NODE / "settings.js",
        "--userDir",
        folder,
        "--port",
        str(free_port()),
        "flows.json",
    ]
    with _peer(["node", NODE / "node_modules/node-red/red.js", *options], work, folder, broker) as running:
        yield running


@contextmanager
def _peer(command: list, work: Workload, folder: Path, broker) -> Iterator[Running]:
    with (folder / "peer.log").open("w") as log:
        process = subprocess.Popen(command, stdout=log, stderr=log, env={**os.environ, "GRAPHS": str(folder)})
    try:
        wait_until(lambda: f"{work.root}in/#" in broker.log.read_text(), 60, (folder / "peer.log").read_text)
        yield Running(psutil.Process(process.pid))
    finally:
        process.kill()
        process.wait()


def _unpack(work: Workload, folder: Path) -> None:
    stages = []
    for number, stage in enumerate(work.model.line.stages):
        graph = f"{number}.onnx"
        (folder / graph).write_bytes(work.model.bundle.graphs[graph_name(number)])
        stages.append(
            {"name": stage.name, "graph": graph, "signals": [*stage.signals], "quality": [*stage.quality]}
        )
    (folder / "line.json").write_text(
        json.dumps({"root": work.root, "views": work.model.views, "stages": stages})
    )


CONTENDERS = {"Koopline": koopline, "plain script": plain_script, "Node-RED": node_red}
