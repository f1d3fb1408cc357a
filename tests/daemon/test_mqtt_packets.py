import random

import pytest
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from koopline_edge.connectors import mqtt_packets as packets
from koopline_edge.connectors.paho_stream import BufferedClient


def paho(version_5):
    protocol = MQTTProtocolVersion.MQTTv5 if version_5 else MQTTProtocolVersion.MQTTv311
    client = BufferedClient(CallbackAPIVersion.VERSION2, "reference", protocol=protocol, manual_ack=True)
    client.connect("127.0.0.1")
    assert client.drain().startswith(b"\x10")
    return client


@pytest.mark.parametrize("version_5", [False, True])
@pytest.mark.parametrize("size", [0, 100, 127, 16_400, 2_100_000])
@pytest.mark.parametrize("qos", [0, 1])
def test_packets_are_byte_for_byte_pahos(version_5, size, qos):
    client, payload, properties = paho(version_5), bytes(size), None
    if version_5 and qos:
        properties = Properties(PacketTypes.PUBLISH)
        properties.MessageExpiryInterval = 70_000
    packet_id = client.publish("a/ö", payload, qos, bool(size), properties).mid * qos
    theirs = client.drain()
    options = {"retain": bool(size), "version_5": version_5, "seconds_left": properties and 70_000}
    assert packets.publish("a/ö", payload, packet_id, **options) == theirs
    (place,), awaited = packets.split(theirs)
    assert (packets.read_publish(theirs, *place, version_5), awaited) == (
        ("a/ö", payload, bool(size), packet_id),
        0,
    )
    client.ack(513, 1)
    assert packets.puback(513) == client.drain()


def test_a_stream_cut_anywhere_gives_its_whole_packets_and_awaits_no_more_than_the_next():
    one = packets.publish("t", bytes(200), 7, retain=False, version_5=True)
    for cut in range(2 * len(one) + 1):
        whole, awaited = packets.split((one + one)[:cut])
        assert len(whole) == cut // len(one)
        assert awaited == 0 if cut % len(one) == 0 else cut % len(one) < awaited <= len(one)


def test_any_bytes_give_packets_within_them_or_a_refusal():
    chance, refused = random.Random(0), 0
    for _ in range(5000):
        data = bytes(chance.choices([0, 1, 2, 5, 0x30, 0x32, 0x34, 0x80, 0xFF], k=chance.randrange(12)))
        try:
            for start, body, end in packets.split(data)[0]:
                assert packets.read_publish(data, start, body, end, True)[1] in data[body:end]
        except packets.BadPacket:
            refused += 1
    assert 0 < refused < 5000
