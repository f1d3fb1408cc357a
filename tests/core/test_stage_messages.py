import json
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from koopline_edge.config.line import Line
from koopline_edge.connectors.collector import Collector, Malformed, to_time
from koopline_edge.connectors.stage_messages import StageDecoder
from koopline_edge.events import BAD, MAX_AMOUNT, Command, PartValues, Samples, label_code
from koopline_edge.store.journal import decode_events, encode_events

LINE = Line.model_validate(
    {
        "name": "l",
        "stages": [
            {
                "name": "press",
                "signals": {"Force": {"setpoint": "ForceSP"}, "Heat": {}},
                "quality": {"Width": {}},
            },
            {"name": "oven", "signals": {"Supplier": {"categorical": True}, "Air": {}}},
        ],
    }
)
TEN_O_CLOCK = 1_798_884_000_000_000


def decode(payload, topic="in/press", retained=False):
    """The events, and the fault if there was one."""
    collector, fault = Collector(LINE), None
    data = payload if isinstance(payload, bytes) else json.dumps(payload).encode()
    try:
        StageDecoder(LINE, "k/").add("k/" + topic, data, retained, collector)
    except Malformed as error:
        fault = str(error)
    return collector.take(), fault


def test_a_message_becomes_a_row_of_its_stage():
    (event,), fault = decode(
        {"part": 17.0, "time": "2027-01-02T10:00:00.250Z", "values": {"Heat": 2, "Width": 1.5}}
    )
    assert (fault, event.part, event.time.tolist()) == (None, ["17"], [TEN_O_CLOCK + 250_000])
    np.testing.assert_array_equal(event.values[0], [[np.nan, 2, 1.5]])


@pytest.mark.parametrize(
    "value", ["NaN", "Infinity", "1e999", "1e30", "null", '"Bad"', "[1]", "{}", "1" + "0" * 400]
)
def test_an_unusable_value_is_bad_and_the_rest_is_kept(value):
    (event,), _ = decode(b'{"part": "A", "values": {"Force": %s, "Heat": 3}}' % value.encode())
    np.testing.assert_array_equal(event.values[0], [[BAD, 3, np.nan]])


def test_switches_numbers_in_text_and_categories_are_understood():
    (press,), _ = decode({"part": "A", "values": {"Force": "11.5", "Heat": True}})
    (oven,), _ = decode({"part": "A", "values": {"Supplier": 25, "Air": 1}}, "in/oven")
    assert press.values[0][0, :2].tolist() == [11.5, 1]
    assert (oven.values[1].tolist(), oven.labels) == ([[label_code("25"), 1]], {label_code("25"): "25"})


def test_values_without_a_part_and_setpoint_tags_are_samples():
    (samples,), _ = decode({"values": {"Heat": 3}})
    assert (samples.tag.tolist(), samples.initial) == ([LINE.tags["Heat"]], False)
    events, _ = decode({"part": "A", "values": {"ForceSP": 5, "Force": 4}})
    assert [type(event) for event in events] == [Samples, PartValues]


def test_a_retained_message_is_never_a_new_part():
    assert decode({"part": "A", "values": {"Heat": 3}}, retained=True)[0] == []
    assert decode({"values": {"Heat": 3}}, retained=True)[0][0].initial


def test_one_wrong_object_or_name_costs_nothing_else():
    (event,), fault = decode(
        [{"part": "A", "values": {"Heat": 1, "Typo": 2}}, 7, {"part": "B", "values": {}}]
    )
    assert event.part == ["A", "B"]
    assert fault


@pytest.mark.parametrize(
    ("payload", "expected"),
    [
        (b"", "not JSON"),
        (b"\xff\xfe", "not JSON"),
        (b"[" * 100_000, "nests too deeply"),
        (b" " * 1_000_001, "over 1,000,000 bytes"),
        ([{}] * 10_001, "more than 10,000"),
        ({"part": "A"}, "no `values`"),
        ({"part": "x" * 201, "values": {}}, "1 to 200 characters"),
        ({"part": ["A"], "values": {}}, "its part"),
        ({"part": "A", "time": "noon", "values": {}}, "its time"),
        ({"part": "A", "time": "9999-01-01T00:00:00Z", "values": {}}, "its time"),
    ],
    ids=range(10),
)
def test_a_malformed_message_says_why_and_gives_no_event(payload, expected):
    events, fault = decode(payload)
    assert events == []
    assert expected in fault


@pytest.mark.parametrize(
    "raw",
    [
        "2027-01-02T11:00:00+01:00",
        "2027-01-02 11:00:00",
        *(1_798_884_000 * 1000**power for power in range(4)),
    ],
)
def test_every_spelling_of_a_time_is_the_same_moment(raw):
    assert to_time(raw, ZoneInfo("Europe/Berlin")) == TEN_O_CLOCK


def test_a_reply_is_a_command():
    assert decode({"id": "s1", "applied": True}, "reply") == (
        [Command(0, "reply", {"id": "s1", "applied": True}, "controller")],
        None,
    )


ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(exclude_categories=())),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=3),
    max_leaves=3,
)
MESSAGES = st.fixed_dictionaries(
    {"values": st.dictionaries(st.sampled_from(list(LINE.tags)), ANYTHING)},
    optional={"part": ANYTHING, "time": ANYTHING},
)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(MESSAGES | ANYTHING | st.binary(), st.sampled_from(["in/press", "in/oven", "reply", "in/other"]))
def test_whatever_arrives_the_events_are_sound_and_can_be_stored(payload, topic):
    events, _ = decode(payload, topic)
    stored = decode_events(encode_events(events))
    assert [type(event) for event in stored] == [type(event) for event in events]
    for event in stored:
        if isinstance(event, PartValues | Samples):
            values = (
                event.value
                if isinstance(event, Samples)
                else np.concatenate(list(event.values.values()), None)
            )
            assert all(np.isnan(v) or v == BAD or abs(v) <= MAX_AMOUNT or v in event.labels for v in values)
