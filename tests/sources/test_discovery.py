import asyncio
import json

import pytest

from koopline_edge.commands.browse import browse
from koopline_edge.config.line import Line
from koopline_edge.config.mqtt import Mqtt
from koopline_edge.config.site import read_site
from koopline_edge.config.sources import MqttSource, OpcUaSource
from koopline_edge.connectors.mqtt_visit import visit
from koopline_edge.discovery.drafting import Offer, draft_sources
from koopline_edge.discovery.probe import probe
from koopline_edge.errors import UserError
from tests.sources.servers import LINE
from tests.support.waiting import free_port


@pytest.fixture
def line_file(tmp_path):
    (tmp_path / "line.yaml").write_text(LINE.model_dump_json(exclude_defaults=True))
    return tmp_path / "line.yaml"


def sources_in(draft, folder):
    (folder / "site.yaml").write_text(f"model: m.koop\nstate: state\nmqtt: {{}}\n{draft}")
    return read_site(folder / "site.yaml").sources


async def findings(sources, broker=None, seconds=30):
    found = [
        finding for source in sources for finding in await probe(source, LINE, broker or Mqtt(), seconds)
    ]
    return {finding.tag: (finding.ok, finding.text) for finding in found}


async def retain(broker, messages):
    async with visit(broker) as visitor:
        for topic, content in messages.items():
            visitor.connection.publish(topic, json.dumps(content).encode(), retain=True)
        visitor.connection.flush()


async def test_a_servers_nodes_are_listed_with_path_value_and_lasting_address(plc, press, capsys):
    await press.add("Odd\x1b[2J\nname", 5.0)
    await asyncio.to_thread(browse, plc.url, under=press.name)
    listed = capsys.readouterr().out.splitlines()
    assert listed[0] == f'/{press.name}/Force\t1.0\t"{press.address("Force")}"'
    assert len(listed) == 5 and "\x1b" not in "".join(listed)
    await asyncio.to_thread(browse, plc.url, limit=2, under=press.name)
    assert "Stopped after 2" in capsys.readouterr().err


async def test_a_draft_from_a_server_reads_every_tag_as_it_stands(plc, press, line_file, capsys):
    await asyncio.to_thread(browse, plc.url, line_file, press.name)
    assert await findings(sources_in(capsys.readouterr().out, line_file.parent)) == {
        "Force": (True, "1.0"),
        "Speed": (True, "2.0"),
        "Supplier": (True, '"Acme"'),
        "Width": (True, "13.0"),
    }


async def test_a_draft_from_a_broker_reads_bare_values_objects_and_lists(mosquitto, line_file, capsys):
    broker, stamp = Mqtt(port=mosquitto.port), 1_772_323_200_000
    messages = {
        "plant/press/force": 1.5,
        "plant/drive/SPEED": {"value": 2.5, "ts": stamp, "quality": "Good"},
        "plant/erp": {"order": {"supplier": "Acme"}, "t": 21.5},
        "gateway": {"values": [{"id": "Ch1.Gauge.Width", "v": 13.5, "q": True, "t": stamp}]},
        "koopline/press/estimate/press": {"quality": {"Width": {"value": 0}}},
    }
    await retain(broker, messages)
    await asyncio.to_thread(browse, f"mqtt://127.0.0.1:{mosquitto.port}", line_file, seconds=1)
    sources = sources_in(capsys.readouterr().out, line_file.parent)
    assert [source.time for source in sources] == [None, "ts", None, "t"]
    assert await findings(sources, broker) == {
        "Force": (True, "1.5"),
        "Speed": (True, "2.5"),
        "Supplier": (True, '"Acme"'),
        "Width": (True, "13.5"),
    }


def test_only_a_single_exact_fit_is_filled_in_and_the_stage_settles_namesakes(tmp_path):
    signals = {name: {} for name in ("Temperature", "Zone12", "MeltPressure", "Speed", "Torque")}
    line = Line.model_validate({"name": "l", "stages": [{"name": "oven", "signals": signals}]})
    paths = ["/Oven/Temperature", "/Press/Temperature", "/Zone1/2", "/Melt_Press\n#", "/A/Speed", "/B/Speed"]
    draft = draft_sources(line, [Offer(path, 0, {"opcua": "opc.tcp://localhost"}, path) for path in paths])
    (source,) = sources_in(draft, tmp_path)
    assert {name: tag.node for name, tag in source.tags.items()} == {"Temperature": "/Oven/Temperature"}
    assert '# MeltPressure: perhaps\n#     "/Melt_Press\\n#"' in draft
    assert '# Speed: perhaps\n#     "/A/Speed"\n#     "/B/Speed"' in draft
    assert "# Torque: nothing" in draft


async def test_a_probe_says_what_is_wrong_with_each_node(plc, press):
    await press.add("Zones", [1.0, 2.0])
    tags = {
        "Force": press.address("Forse"),
        "Speed": f"ns={press.namespace};s=Speed",
        "Supplier": f"/{press.name}/Vendor",
        "Width": press.address("Zones"),
    }
    found = await findings([OpcUaSource(opcua=plc.url, tags=tags)])
    assert [ok for ok, _ in found.values()] == [False, None, False, False]
    for (_, text), part in zip(
        found.values(), ["BadNodeIdUnknown", "nsu=", "no Vendor", "`index:`"], strict=True
    ):
        assert part in text


async def test_a_probe_tells_a_wrong_path_from_a_quiet_topic(mosquitto):
    broker = Mqtt(port=mosquitto.port)
    await retain(broker, {"press": {"force": 1}, "gauge": "Comm Fail"})
    sources = [
        MqttSource(mqtt="press", tags={"Force": "data.force"}),
        MqttSource(mqtt="drive", tags={"Speed": {}}),
        MqttSource(mqtt="gauge", tags={"Width": {}}),
    ]
    found = await findings(sources, broker, seconds=0.5)
    assert [ok for ok, _ in found.values()] == [False, None, False]
    assert "paths point" in found["Force"][1]


async def test_a_probe_of_a_server_that_is_down_is_one_error():
    with pytest.raises(UserError, match="Cannot reach"):
        await findings([OpcUaSource(opcua=f"opc.tcp://127.0.0.1:{free_port()}", tags={"Force": "i=1"})])


@pytest.mark.parametrize(
    ("address", "remedy"),
    [
        ("http://127.0.0.1", "mqtt://host:1883"),
        ("mqtt://127.0.0.1:port", "mqtt://host:1883"),
        ("opc.tcp://127.0.0.1:99999", "cannot be used"),
        (f"mqtt://127.0.0.1:{free_port()}", "Check its host"),
    ],
    ids=range(4),
)
def test_a_wrong_address_gets_a_remedy(address, remedy):
    with pytest.raises(UserError, match=remedy):
        browse(address)
