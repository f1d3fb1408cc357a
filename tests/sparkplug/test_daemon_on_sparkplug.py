import asyncio
from itertools import count

import pytest

from koopline_edge.config.mqtt import Mqtt
from koopline_edge.config.sources import SparkplugSource
from koopline_edge.connectors.sparkplug.reader import SparkplugReader
from koopline_edge.discovery.probe import probe
from koopline_edge.errors import UserError
from koopline_edge.events import SourceState
from koopline_edge.times import now
from koopline_trainer.simulator import demo_line
from tests.sparkplug.peers import by_name, metric
from tests.support.client import Client
from tests.support.daemon import DaemonProcess, command
from tests.support.relay import Relay
from tests.support.seals import LINE, send_all, stage_messages
from tests.support.waiting import wait_until

PART = "estimate/extrusion/part"
REBIRTH = metric("Node Control/Rebirth", True, "Boolean")


@pytest.fixture
def machines(mosquitto):
    with Client(mosquitto.port, LINE) as client:
        yield client


@pytest.fixture
def make(machines):
    """Sends some more parts through the line, and returns their ids."""
    messages = iter(stage_messages(20))

    def make_parts(number):
        chosen = [next(messages) for _ in range(3 * number)]
        send_all(machines, [(topic, payload | {"time": now()}) for topic, payload in chosen])
        return [payload["part"] for _, payload in chosen[::3]]

    return make_parts


def node_status(daemon, condition):
    return daemon.wait_for_status(lambda status: condition(status["services"]["sparkplug"]))["services"][
        "sparkplug"
    ]


def reported(peer, name, *, historical):
    alias = by_name(peer.nth("NBIRTH"))[name]["alias"]
    metrics = [entry for _, payload in peer.heard("NDATA") for entry in payload["metrics"]]
    return [
        entry["value"]
        for entry in metrics
        if entry["alias"] == alias and entry.get("isHistorical", False) == historical
    ]


def sessions(peer):
    """Checks every seq, and lists births and deaths with their bdSeq. The will's repeat of a death is left out."""
    story, expected = [], None
    for kind, payload in peer.heard("NBIRTH", "NDATA", "NDEATH"):
        expected = {"NBIRTH": 0, "NDEATH": None}.get(kind, expected)
        assert payload.get("seq") == expected
        expected = None if expected is None else (expected + 1) % 256
        if kind != "NDATA":
            step = kind, by_name(payload)["bdSeq"]["value"]
            story += [] if kind == "NDEATH" and story[-1:] == [step] else [step]
    return story


@pytest.mark.parametrize("version", ["5", "3.1.1"])
def test_a_node_is_born_reports_is_reborn_and_dies(
    tmp_path, seals_model, mosquitto, peer, machines, make, version
):
    peer.send("Koopline/NCMD/seals", peer.tahu.encode(REBIRTH), retain=True).wait_for_publish(15)
    with DaemonProcess(
        tmp_path / "site", seals_model, mosquitto.port, mqtt={"version": version}, sparkplug=None
    ) as daemon:
        aliases = [entry["alias"] for entry in peer.nth("NBIRTH")["metrics"] if "alias" in entry]
        assert len(set(aliases)) == len(aliases) > 50
        parts = make(3)
        widths = [each["quality"]["Width"]["value"] for each in machines.wait_for("estimate/extrusion", 3)]
        wait_until(lambda: reported(peer, PART, historical=False) == parts)
        assert reported(peer, "estimate/extrusion/quality/Width/value", historical=False) == widths

        peer.send("Koopline/NCMD/seals", b"not a payload")
        for _ in range(50):
            peer.send("Koopline/NCMD/seals", peer.tahu.encode(REBIRTH))
        assert by_name(peer.nth("NBIRTH", 2))[PART]["value"] == parts[-1]
        assert node_status(daemon, lambda status: status["online"])["malformed"] == 1
        assert daemon.stop() == 0
        peer.nth("NDEATH", 2 if version == "5" else 1)
    assert "offline" not in daemon.log
    *births, last = sessions(peer)
    assert (set(births), last) == ({("NBIRTH", 0)}, ("NDEATH", 0))
    assert len(births) < 10


def test_what_a_dead_link_swallowed_is_sent_again_and_bdseq_outlives_a_kill(
    tmp_path, seals_model, mosquitto, peer, make
):
    with (
        Relay(mosquitto.port) as relay,
        DaemonProcess(tmp_path / "site", seals_model, relay.port, sparkplug={}) as daemon,
    ):
        peer.nth("NBIRTH")
        relay.swallow_uploads = True
        parts = make(3)
        daemon.wait_for_status(lambda status: status["scored"] == 9)
        relay.cut()
        relay.swallow_uploads = False
        wait_until(lambda: reported(peer, PART, historical=True) == parts)
        assert not reported(peer, PART, historical=False)
        daemon.kill()
        daemon.start()
        peer.nth("NBIRTH", 3)
        assert sessions(peer) == [("NBIRTH", 0), ("NDEATH", 0), ("NBIRTH", 1), ("NDEATH", 1), ("NBIRTH", 2)]


def test_a_node_follows_its_primary_host_and_its_backlog_outlives_a_stop(
    tmp_path, seals_model, mosquitto, peer, make
):
    def host(online, timestamp):
        peer.send("STATE/scada", {"online": online, "timestamp": timestamp}, retain=True).wait_for_publish(15)

    host(False, 1000)
    settings = {"group": "Plant", "node": "Quality", "primary_host": "scada"}
    daemon = DaemonProcess(tmp_path / "site", seals_model, mosquitto.port, sparkplug=settings)
    daemon.state.mkdir()
    (daemon.state / "sparkplug-bdseq").write_text("254")
    with daemon:
        node_status(daemon, lambda status: "primary host scada" in status["problem"])
        early = make(2)
        daemon.wait_for_status(lambda status: status["scored"] == 6)
        assert not peer.heard("NBIRTH", "NDATA", "NDEATH")
        assert daemon.stop() == 0
        daemon.start()
        host(True, 2000)
        wait_until(lambda: reported(peer, PART, historical=True) == early)

        host(False, 1000)
        peer.send("STATE/scada", b"OFFLINE")
        assert node_status(daemon, lambda status: status["malformed"])["online"]
        host(False, 2000)
        node_status(daemon, lambda status: status["bdSeq"] == 1 and not status["online"])
        later = make(2)
        daemon.wait_for_status(lambda status: status["scored"] == 6)
        host(True, 3000)
        wait_until(lambda: reported(peer, PART, historical=True)[-2:] == later)
        assert sessions(peer) == [("NDEATH", 255), ("NBIRTH", 0), ("NDEATH", 0), ("NBIRTH", 1)]
    assert peer.count("Plant/NBIRTH/Quality") == 2


class Gateway:
    """An edge node that was born before anyone listened, with one device."""

    def __init__(self, peer):
        self._peer, self._seq, self.requests = peer, count(), []
        peer.paho.message_callback_add("spBv1.0/plant/NCMD/gateway", self._be_reborn)

    def send(self, kind, *metrics):
        topic = f"plant/{kind}/gateway" + "/hall" * kind.startswith("D")
        self._peer.send(topic, self._peer.tahu.encode(*metrics, seq=next(self._seq), timestamp=now() // 1000))

    def _be_reborn(self, client, data, message):
        self.requests.append((message.qos, self._peer.tahu.decode(message.payload)))
        self._seq = count()
        self.send("NBIRTH", metric("bdSeq", 0, "Int64"))
        self.send("DBIRTH", metric("Air/Temperature", 220, "Int16", alias=1))


SOURCE = {
    "sparkplug": "plant/gateway/hall",
    "tags": {"HallTemperature": {"metric": "Air/Temperature", "scale": 0.1}},
}


def test_a_metric_feeds_the_estimates_until_its_node_dies(tmp_path, seals_model, mosquitto, peer, machines):
    def status_of_a_part(messages):
        before = machines.count("estimate/")
        for _, payload in messages:
            payload["time"] = now()
            payload["values"].pop("HallTemperature", None)
        send_all(machines, messages)
        return {estimate["status"] for estimate in machines.wait_for("estimate/", before + 3)[before:]}

    def source(condition):
        daemon.wait_for_status(lambda status: condition(status["sources"]["1: plant/gateway"]))

    gateway, messages = Gateway(peer), stage_messages(2)
    with DaemonProcess(tmp_path / "site", seals_model, mosquitto.port, sources=[SOURCE]) as daemon:
        source(lambda status: status["up"])
        ((qos, request),) = gateway.requests
        assert (qos, request["metrics"], request.get("seq")) == (0, [REBIRTH], None)
        gateway.send("DDATA", metric(1, 221, "Int16"))
        source(lambda status: status["values"] == 2)
        assert status_of_a_part(messages[:3]) == {"ok"}
        checked = command("koopline-edge", "check", daemon.site_file, "--seconds", 1).stdout
        assert "ok    HallTemperature: 22.0" in checked
        gateway.send("NDEATH", metric("bdSeq", 0, "Int64"))
        source(lambda status: not status["up"])
        assert "degraded" in status_of_a_part(messages[3:])


def test_a_probe_names_the_nearest_metric_and_says_when_no_node_answers(mosquitto, peer):
    def findings(address, seconds):
        source = SparkplugSource(sparkplug=address, tags={"HallTemperature": "Temperature"})
        return asyncio.run(probe(source, demo_line().line, Mqtt(port=mosquitto.port), seconds))

    Gateway(peer)
    (finding,) = findings("plant/gateway/hall", 15)
    assert finding.ok is False
    assert "Air/Temperature" in finding.text
    with pytest.raises(UserError, match="Check the group and the node"):
        findings("plant/other", 0.5)


def test_a_source_is_down_while_its_connection_is_cut_and_then_asks_for_a_rebirth(
    mosquitto, peer, monkeypatch
):
    async def follow(relay):
        source, events = SparkplugSource(**SOURCE), asyncio.Queue()
        reader = SparkplugReader([source], demo_line().line, Mqtt(port=relay.port), events.put_nowait)
        running, states = asyncio.create_task(reader.run()), []
        while len(states) < 4:
            event = await asyncio.wait_for(events.get(), 30)
            if isinstance(event, SourceState) and event.source == source.name:
                states.append(event.up)
                if len(states) == 2:
                    relay.cut()
        running.cancel()
        return states

    monkeypatch.setattr("koopline_edge.connectors.sparkplug.follower.FIRST_REBIRTH_PAUSE", 0.5)
    Gateway(peer)
    with Relay(mosquitto.port) as relay:
        assert asyncio.run(follow(relay)) == [False, True, False, True]
