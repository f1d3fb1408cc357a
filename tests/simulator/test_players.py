import asyncio
import json
from math import inf

import msgspec
import pytest
from asyncua import Client as OpcUaClient
from asyncua import ua

from koopline_edge.advice.messages import Move, Suggestion
from koopline_edge.config.line import Line
from koopline_edge.config.loading import load
from koopline_edge.config.site import read_site
from koopline_edge.errors import UserError
from koopline_edge.times import SECOND, format_time, now
from koopline_trainer.commands.simulate import simulate
from koopline_trainer.history import read_history
from koopline_trainer.parts import collect_parts
from koopline_trainer.simulator import Simulation, demo_line, history
from koopline_trainer.simulator.players import moments as pacing
from koopline_trainer.simulator.players.controller import apply
from koopline_trainer.simulator.players.moments import Moment, play
from koopline_trainer.simulator.players.opcua import serve
from tests.support.client import Client


def suggestion(control="ScrewSpeed", part=None, seconds_left=600):
    expires = format_time(now() + seconds_left * SECOND)
    return Suggestion("s1", "", expires, "extrusion", part, {control: Move(30.0, 27.0)}, {})


def test_a_simulated_line_plays_with_its_fault_and_follows_a_suggestion(mosquitto):
    with Client(mosquitto.port, "seals", topics=["in/#", "reply"]) as client:
        client.send("setpoint/extrusion", msgspec.json.encode(suggestion()), retain=True).wait_for_publish()
        client.send("setpoint/curing", b"not a suggestion", retain=True).wait_for_publish()
        address = f"mqtt://127.0.0.1:{mosquitto.port}"
        simulate(mqtt=address, speed=inf, parts=200, fault=["Humidity:step:40@100"], follow=True)
        client.wait_for("in/curing", 200)
    humidity = [message["values"]["Humidity"] for message in client.payloads("in/mixing")]
    assert humidity[100] - humidity[99] == pytest.approx(40, abs=4)
    assert client.payloads("in/extrusion")[-1]["values"]["ScrewSpeed"] == pytest.approx(27, abs=0.2)
    assert client.payloads("reply") == [{"id": "s1", "applied": True}]
    assert client.payloads("in/curing")[199]["time"] < format_time(now() + 20 * SECOND)


@pytest.mark.parametrize(
    "unusable", [suggestion(seconds_left=-1), suggestion(control="Humidity"), suggestion(part="A17")]
)
def test_the_controller_leaves_alone_what_has_expired_or_is_not_its_own(unusable):
    simulation = Simulation(demo_line())
    assert not apply(simulation, unusable)
    assert simulation.setpoints == demo_line().usual_setpoints


def test_a_history_keeps_its_times_labels_and_blanks_and_delays_its_readings(mosquitto, tmp_path):
    stage = {"name": "s", "signals": {"A": {}, "Lot": {"categorical": True}}, "quality": {"Q": {}}}
    (tmp_path / "line.yaml").write_text(
        json.dumps({"name": "l", "time": "t", "part": "id", "stages": [stage]})
    )
    rows = "t,id,A,Lot,Q\n2026-01-01T00:00:00.000123Z,x1,1.5,red,9\n2026-01-01T00:00:01Z,x2,,blue,\n"
    (tmp_path / "history.csv").write_text(rows)
    with Client(mosquitto.port, "l", topics=["in/#"]) as client:
        address = f"mqtt://127.0.0.1:{mosquitto.port}"
        simulate(tmp_path / "line.yaml", [tmp_path / "history.csv"], address, speed=inf, gauge_delay=5)
        assert client.wait_for("in/s", 3) == [
            {"part": "x1", "time": "2026-01-01T00:00:00.000123Z", "values": {"A": 1.5, "Lot": "red"}},
            {"part": "x2", "time": "2026-01-01T00:00:01.000000Z", "values": {"A": None, "Lot": "blue"}},
            {"part": "x1", "time": "2026-01-01T00:00:00.000123Z", "values": {"Q": 9.0}},
        ]


def test_moments_are_paced_by_the_lines_clock_and_the_speed(monkeypatch):
    pauses = []

    async def note(value):
        pauses.append(value)

    async def send(moment):
        pass

    monkeypatch.setattr(pacing.asyncio, "sleep", note)
    monkeypatch.setattr(pacing.time, "monotonic", lambda: 7.0)
    asyncio.run(play([Moment(second * SECOND, 0, {}) for second in (100, 110, 140)], send, 10))
    assert pauses == pytest.approx([0, 1, 4])


def test_the_server_is_on_loopback_and_nobody_can_write_to_it():
    async def try_it():
        async with serve(demo_line().line, 0, now()) as player:
            assert player.url.startswith("opc.tcp://127.0.0.1:")
            async with OpcUaClient(player.url, timeout=60, watchdog_intervall=60) as anonymous:
                with pytest.raises(ua.uaerrors.BadNotWritable):
                    await anonymous.get_node("ns=2;s=ScrewSpeed").write_value(1.0)
            with pytest.raises(ua.uaerrors.BadIdentityTokenRejected):
                await OpcUaClient(player.url.replace("//", "//admin:any@"), timeout=60).connect()

    asyncio.run(try_it())


@pytest.mark.parametrize("port", [None, 4840], ids=["rows", "tags"])
def test_an_export_reads_back_as_the_parts_that_were_made_and_is_never_overwritten(tmp_path, port):
    simulate(export=tmp_path, parts=60, seed=3, opcua=port)
    line = read_site(tmp_path / "site.yaml").fit(load(tmp_path / "line.yaml", Line))
    events = read_history(line, [tmp_path / "history.csv"], need_quality=True).events()
    read, made = collect_parts(line, events).take(slice(60)), history(demo_line(), 60, 3).parts
    assert read.ids == made.ids
    assert read.signals == pytest.approx(made.signals, rel=1e-5)
    assert read.readings == pytest.approx(made.readings, rel=1e-5, nan_ok=True)
    with pytest.raises(UserError, match="exists"):
        simulate(export=tmp_path)


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({"fault": ["Humidity=5"]}, "Humidity:step:15@200"),
        ({"fault": ["Moisture:stuck@5"]}, "Choose from RotorSpeed"),
        ({"speed": 0}, "above 0"),
        ({"speed": float("nan")}, "above 0"),
    ],
)
def test_a_wrong_option_gets_a_remedy(options, remedy):
    with pytest.raises(UserError, match=remedy):
        simulate(**options)
