"""A daemon with a page, and parts to show on it."""

import json
import subprocess
from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np

from koopline_edge.config.line import Line
from koopline_edge.connectors.collector import Collector
from koopline_edge.connectors.stage_messages import StageDecoder
from koopline_edge.estimation.bundle import write_bundle
from koopline_edge.store.records import read_log
from koopline_trainer.parts import collect_parts
from koopline_trainer.simulator import Fault
from tests.support.broker import Mosquitto
from tests.support.client import Client
from tests.support.daemon import DaemonProcess
from tests.support.page import PageClient
from tests.support.seals import LINE, send_all, stage_messages
from tests.support.waiting import wait_until

PARTS = 260
AWKWARD_PARTS = 41
COLD_CORE = Fault("CoreTemperature", "step", start=170, size=-14.0)
MARKUP = '<img src=x onerror="alert(1)">&/ #ü'
PANEL = {"horn": {"label": "Sound the <b>horn</b>"}, "night": {"label": "Night shift", "switch": True}}


@contextmanager
def serving(folder, model, tls=None, **site):
    site["web"] = {"port": 0, **site.get("web", {})}
    with (
        Mosquitto(folder) as broker,
        Client(broker.port, LINE) as plant,
        DaemonProcess(folder / "site", model, broker.port, **site) as daemon,
    ):
        yield SimpleNamespace(broker=broker, plant=plant, daemon=daemon, web=PageClient.of(daemon, tls))


def run_into_trouble(site):
    """The last part's id is markup. Returns once a quality alarm has been traced."""
    site.sent = stage_messages(PARTS, faults=[COLD_CORE])
    for _, payload in site.sent[-3:]:
        payload["part"] = MARKUP
    send_all(site.plant, site.sent)
    site.plant.wait_for("estimate/curing", PARTS)

    def is_shown():
        live = site.web.get("/api/live").json
        traced = any(alarm["kind"] == "quality" and alarm["suspects"] for alarm in live["alarms"])
        return traced and live["stages"]["curing"]["part"] == MARKUP

    wait_until(is_shown, 60, lambda: "a quality alarm")
    return site


def awkward_line(path):
    """Odd names, a category, no control, a stage without quality, one without signals, and every kind of limit."""
    from koopline_trainer.training import train

    by_product = {"upper": 0, "products": {"plain": {"upper": 9}}}
    limits = [{}, {"lower": -9}, by_product, {"target": 0}, {"lower": -1, "upper": 1}, {"goal": "max"}]
    quality = {f"Bore diameter at the far end, gauge {number}": each for number, each in enumerate(limits)}
    stages = [
        {"name": "<b>store", "signals": {"Supplier": {"role": "noise", "categorical": True}}},
        {"name": "constructor", "signals": {"__proto__": {}, "Flat": {}}, "quality": quality},
        {"name": "3", "quality": {"Tiny": {"unit": "m"}, "Huge & <heavy>": {}}},
    ]
    line, random, messages = (
        Line.model_validate({"name": LINE, "product": "Supplier", "stages": stages}),
        np.random.default_rng(0),
        [],
    )
    for part in range(400):
        force, *noise = random.normal(size=len(quality) + 1).tolist()
        values = [
            {"Supplier": "plain" if part % 2 else MARKUP},
            {"__proto__": force, "Flat": 1}
            | {name: force + each / 5 for name, each in zip(quality, noise, strict=True)},
            {"Tiny": 1e-7 * (force + noise[0]), "Huge & <heavy>": 1e9 + 1e6 * noise[1]},
        ]
        for stage, own in zip(line.stages, values, strict=True):
            messages.append((f"in/{stage.name}", {"part": str(part), "time": 1.7e9 + part, "values": own}))
    collector, decoder = Collector(line), StageDecoder(line, "")
    for topic, payload in messages:
        decoder.add(topic, json.dumps(payload).encode(), False, collector)
    write_bundle(train(collect_parts(line, collector.take()), effort=0.05), path)
    return path, messages[: 3 * AWKWARD_PARTS]


def self_signed(path):
    """A certificate for the loopback address, with its key in the same file."""
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=box"
    files = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", path, "-out", path]
    subprocess.run([*request.split(), *files], check=True, capture_output=True)
    return path


def audit(daemon):
    return [entry for _, entry in read_log(daemon.state, "audit")]
