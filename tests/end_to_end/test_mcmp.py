"""A model of the first 70% of a real line's data serves the rest, live, as `replay` says that it would."""

import asyncio
import json
from math import inf

import pytest

from koopline_edge.config.line import Line
from koopline_edge.config.loading import load
from koopline_edge.config.mqtt import Mqtt
from koopline_edge.config.site import read_site
from koopline_edge.connectors.mqtt_visit import visit
from koopline_edge.estimation.bundle import write_bundle
from koopline_trainer.history import read_history
from koopline_trainer.parts import collect_parts
from koopline_trainer.simulator.players.moments import moments_of, play
from koopline_trainer.simulator.players.mqtt import MqttPlayer
from koopline_trainer.simulator.players.opcua import serve
from koopline_trainer.training import train
from tests.support.broker import Mosquitto
from tests.support.client import Client
from tests.support.daemon import DaemonProcess, command
from tests.support.data import MCMP, ROOT
from tests.support.seals import numbers

EXAMPLE = ROOT / "examples/mcmp"

pytestmark = pytest.mark.skipif(
    not MCMP.exists(),
    reason=f"needs {MCMP}, from Kaggle: supergus/multistage-continuousflow-manufacturing-process",
)


class Case:
    def __init__(self, line_file, folder):
        header, *rows = MCMP.read_text().splitlines(keepends=True)
        cut = round(0.7 * len(rows))
        earlier, self.later, self.model = folder / "earlier.csv", folder / "later.csv", folder / "model.koop"
        earlier.write_text("".join([header, *rows[:cut]]))
        self.later.write_text("".join([header, *rows[cut:]]))
        self.rows, self.line = len(rows) - cut, load(EXAMPLE / line_file, Line)
        parts = collect_parts(self.line, read_history(self.line, [earlier], need_quality=True).events())
        write_bundle(train(parts, effort=0.1), self.model)
        replay = command("koopline", "replay", self.model, self.later)
        assert replay.returncode == 0, replay.stderr
        printed = map(json.loads, replay.stdout.splitlines())
        replayed = by_part(each["payload"] for each in printed if "/estimate/" in each["topic"])
        self.scored = {key: estimate for key, estimate in replayed.items() if estimate["status"] != "none"}

    def moments(self):
        events = read_history(self.line, [self.later], need_quality=False).events()
        return list(moments_of(self.line, events))

    def check(self, client):
        client.wait_for("estimate/", len(self.scored), seconds=150)
        live = by_part(client.payloads("estimate/"))
        assert not self.scored.keys() - live.keys()
        for key, expected in self.scored.items():
            assert [live[key][field] for field in ("time", "status")] == [
                expected["time"],
                expected["status"],
            ], key
            assert numbers(live[key]) == pytest.approx(numbers(expected), rel=1e-4, abs=1e-4), key


def by_part(estimates):
    listed = [((estimate["stage"], estimate["part"]), estimate) for estimate in estimates]
    assert len(dict(listed)) == len(listed), "a part has two estimates at one stage"
    return dict(listed)


@pytest.fixture(scope="module")
def by_rows(tmp_path_factory):
    case = Case("line.yaml", tmp_path_factory.mktemp("by-rows"))
    assert len(case.scored) == 2 * case.rows
    return case


@pytest.fixture
def by_delay(tmp_path):
    case = Case("line-by-tags.yaml", tmp_path)
    # The flow of the last ten seconds never reaches the second stage.
    assert len(case.scored) > 2 * case.rows - 30
    return case


@pytest.fixture
def broker(tmp_path):
    # An hour is played in seconds, and the broker must not drop what its subscribers have yet to take.
    with Mosquitto(tmp_path, "max_queued_messages 0") as running:
        yield running


@pytest.mark.parametrize("kind", ["by_rows", "by_delay"])
def test_through_mosquitto(kind, request, broker, tmp_path):
    case = request.getfixturevalue(kind)

    async def send_all():
        async with visit(Mqtt(port=broker.port)) as visitor:
            await play(case.moments(), MqttPlayer(visitor, case.line, "koopline/mcmp/").send, inf)

    with Client(broker.port, "mcmp") as client, DaemonProcess(tmp_path / "box", case.model, broker.port):
        asyncio.run(send_all())
        case.check(client)


def test_through_an_opc_ua_server(by_rows, broker, tmp_path):
    moments = by_rows.moments()
    source = read_site(EXAMPLE / "site-opcua.yaml").sources[0].model_dump(exclude_defaults=True)

    async def serve_all(client):
        async with serve(by_rows.line, 0, moments[0].time) as player:
            sources = [source | {"opcua": player.url}]
            daemon = DaemonProcess(tmp_path / "box", by_rows.model, broker.port, sources=sources)
            daemon.launch()
            try:
                await asyncio.wait_for(player.wait_for_subscriber(), 60)
                await play(moments, player.send, inf)
                await asyncio.to_thread(by_rows.check, client)
            finally:
                daemon.kill()

    with Client(broker.port, "mcmp") as client:
        asyncio.run(serve_all(client))
