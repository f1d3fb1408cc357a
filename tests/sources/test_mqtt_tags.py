import json
from contextlib import suppress

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from koopline_edge.config.sources import MqttSource
from koopline_edge.connectors.collector import Collector, Malformed
from koopline_edge.connectors.mqtt_tags import TagDecoder
from koopline_edge.discovery.topics import offers_in
from koopline_edge.events import BAD, MAX_AMOUNT
from tests.sources.servers import LINE, START_MICROS

STAMP = "2026-03-01T00:00:00Z"


class Decoding:
    def __init__(self, *sources):
        self.decoder = TagDecoder([MqttSource.model_validate(source) for source in sources], LINE)
        self.collector = Collector(LINE)

    def add(self, topic, payload, retained=False):
        payload = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
        self.decoder.add(topic, payload, retained, self.collector)
        return self

    def samples(self):
        names = list(LINE.tags)
        return [
            (names[tag], event.labels.get(value, value), time)
            for event in self.collector.take()
            for tag, value, time in zip(event.tag, event.value.tolist(), event.time.tolist(), strict=True)
        ]

    def values(self):
        return [(name, value) for name, value, _ in self.samples()]


@pytest.mark.parametrize(
    ("tag", "payload", "expected"),
    [
        ("Force", b"12.5", 12.5),
        ("Force", b" -1e3\r\n", -1000.0),
        ("Force", b"7\0", 7.0),
        ("Force", b'"12.5"', 12.5),
        ("Force", b"true", 1.0),
        ("Force", b"False", 0.0),
        ("Force", b"null", BAD),
        ("Force", b"NaN", BAD),
        ("Force", b"-inf", BAD),
        ("Force", b"I/O Timeout", BAD),
        ("Supplier", b"007", "007"),
        ("Supplier", b"12E3", "12E3"),
        ("Supplier", b"25.0", "25"),
        ("Supplier", "Müller".encode(), "Müller"),
        ("Supplier", b"x" * 201, BAD),
    ],
)
def test_a_bare_value_on_a_topic_of_its_own(tag, payload, expected):
    decoding = Decoding({"mqtt": "plant/#", "tags": {tag: "plant/press/one"}})
    decoding.add("plant/press/other", b"\xff").add("plant/press/one", b"").add("plant/press/one", payload)
    assert decoding.values() == [(tag, expected)]


def test_paths_reach_into_objects_lists_and_keys_with_dots_and_scale_applies():
    tags = {
        "Force": {"path": "data.temp", "scale": -0.5, "offset": 1},
        "Speed": {"path": "data.Line1.Drive.rpm[1]"},
        "Supplier": None,
        "Width": {"path": "not.sent.this.time"},
    }
    decoding = Decoding({"mqtt": "plant/+/telemetry", "time": "meta.at", "tags": tags})
    message = {"meta": {"at": STAMP}, "Supplier": 4, "data": {"temp": 10, "Line1.Drive": {"rpm": [5, 6]}}}
    assert decoding.add("plant/oven/telemetry", message).samples() == [
        ("Force", -4.0, START_MICROS),
        ("Speed", 6.0, START_MICROS),
        ("Supplier", "4", START_MICROS),
    ]
    assert decoding.add("plant/oven/telemetry", message | {"data": {"temp": "off"}}).values()[0] == (
        "Force",
        BAD,
    )


GATEWAY = {
    "mqtt": "gateway",
    "each": "values",
    "key": "id",
    "value": "v",
    "time": "t",
    "quality": "q",
    "tags": {"Force": "Ch1.Press.Force", "Speed": None},
}


def test_a_gateways_list_gives_each_entry_its_own_time_and_quality():
    millis = START_MICROS // 1000
    entries = [
        {"id": "Ch1.Press.Force", "v": 1, "q": True, "t": millis + 1},
        {"id": "Ch1.Press.Other", "v": 2, "q": True, "t": millis + 2},
        {"id": "Ch1.Press.Force", "v": 1, "q": False, "t": millis + 3},
        {"id": "Speed", "v": 4},
    ]
    assert Decoding(GATEWAY).add("gateway", {"t": millis, "values": entries}).samples() == [
        ("Force", 1.0, START_MICROS + 1000),
        ("Force", BAD, START_MICROS + 3000),
        ("Speed", 4.0, START_MICROS),
    ]


def test_one_entry_with_a_wrong_time_does_not_cost_the_others():
    decoding = Decoding(GATEWAY | {"each": "."})
    with pytest.raises(Malformed, match="time"):
        decoding.add("gateway", [{"id": "Speed", "v": 1, "t": "soon"}, {"id": "Speed", "v": 2, "t": STAMP}])
    assert decoding.values() == [("Speed", 2.0)]


@pytest.mark.parametrize(
    ("good", "quality", "is_good"),
    [
        *((None, quality, True) for quality in (True, "Good", "GOOD_LocalOverride", "ok", 192, "216")),
        *((None, quality, False) for quality in (False, "Bad", "Uncertain", 0, 24, 64, None)),
        ([0], 0, True),
        ([0], 192, False),
    ],
)
def test_qualities(good, quality, is_good):
    source = {"mqtt": "force", "value": "value", "quality": "q", "good": good, "tags": {"Force": {}}}
    values = Decoding(source).add("force", {"value": 3, "q": quality}).values()
    assert values == [("Force", 3.0 if is_good else BAD)]


def test_a_list_of_messages_with_part_ids_gives_each_part_its_row():
    decoding = Decoding({"mqtt": "gauge", "part": "serial", "tags": {"Width": "w", "Force": "f"}})
    decoding.add("gauge", [{"serial": "A1", "w": 13.0, "f": 2}, {"serial": 17, "w": None}])
    (event,) = decoding.collector.take()
    assert event.part == ["A1", "17"]
    np.testing.assert_array_equal(event.values[0], [[2, np.nan, np.nan, 13], [np.nan, np.nan, np.nan, BAD]])
    with pytest.raises(Malformed, match="retained"):
        decoding.add("gauge", {"serial": "A1", "w": 13.0}, retained=True)
    assert not decoding.collector.take()


def test_a_retained_value_is_initial():
    decoding = (
        Decoding({"mqtt": "force", "tags": {"Force": {}}}).add("force", 1, retained=True).add("force", 2)
    )
    assert [event.initial for event in decoding.collector.take()] == [True, False]


@pytest.mark.parametrize(
    ("payload", "reason"),
    [
        (b'{"f": ', "not JSON"),
        (b"[" * 5000, "nests"),
        (b"1" * 1_000_001, "over"),
        (b"\xff\xfe1", "UTF-8"),
        ({"other": 1, "t": STAMP}, "no value where"),
        (12, "no value where"),
        ({"f": 1}, "`time:`"),
    ],
    ids=range(7),
)
def test_a_message_that_cannot_be_used_says_why_and_adds_nothing(payload, reason):
    decoding = Decoding({"mqtt": "press", "time": "t", "tags": {"Force": "f"}})
    with pytest.raises(Malformed, match=reason):
        decoding.add("press", payload)
    assert not decoding.collector.take()


def test_overlapping_topics_are_subscribed_once_and_feed_every_source():
    decoding = Decoding(
        {"mqtt": "plant/press", "tags": {"Force": "f"}},
        {"mqtt": "plant/+", "tags": {"Speed": {"path": "s"}}},
        {"mqtt": "plant/#", "tags": {"Width": "plant/gauge/width"}},
        {"mqtt": "office/+", "tags": {"Supplier": "office/supplier"}},
    )
    assert decoding.decoder.topics == ["plant/#", "office/+"]
    assert decoding.add("plant/press", {"f": 1, "s": 2}).values() == [("Force", 1.0), ("Speed", 2.0)]


_WORDS = st.sampled_from(["values", "id", "v", "t", "q", "Speed", "Supplier", "part", STAMP, "", "\ud800"])
_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | _WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(_WORDS, inner, max_size=5),
)


@settings(max_examples=300, derandomize=True, deadline=None)
@given(_JSON | st.binary(max_size=20))
def test_any_message_gives_usable_values_or_is_malformed(payload):
    for source in (GATEWAY, {"mqtt": "gateway", "tags": {"Speed": {"scale": -1e300}}}):
        decoding = Decoding(source)
        with suppress(Malformed):
            decoding.add("gateway", payload)
        assert all(value == BAD or abs(value) <= MAX_AMOUNT for _, value in decoding.values())
    with suppress(Malformed):
        list(offers_in("gateway", payload if isinstance(payload, bytes) else json.dumps(payload).encode()))
