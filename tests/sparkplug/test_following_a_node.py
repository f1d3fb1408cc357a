import pytest

from koopline_edge.config.line import Line
from koopline_edge.config.sources import SparkplugSource, check_sources
from koopline_edge.connectors.sparkplug.follower import Follower
from koopline_edge.connectors.sparkplug.payloads import MAX_METRICS, MAX_PAYLOAD_BYTES, Payload
from koopline_edge.errors import UserError
from koopline_edge.events import BAD, Samples
from koopline_edge.times import now
from tests.sparkplug.peers import metric, quality

LINE = Line.model_validate(
    {
        "name": "test",
        "part": "Serial",
        "stages": [{"name": "press", "signals": {"Force": {}, "Heat": {}}, "quality": {"Width": {}}}],
    }
)
NAMES = list(LINE.tags)
SENT = 1_798_884_000_000


class Plant:
    """An edge node g/n, and what a follower makes of it."""

    def __init__(self, tahu, sources=None, **settings):
        sources = sources or {"g/n": {"Force": "Press/Force"}}
        self.follower = Follower(
            [SparkplugSource(sparkplug=name, tags=tags, **settings) for name, tags in sources.items()], LINE
        )
        self.tahu, self.seq, self.clock = tahu, 0, 0.0
        self.follower.connected()
        self.follower.take()

    def send(self, kind, *metrics, device="", seq=None):
        if seq is None:
            seq, self.seq = self.seq, (self.seq + 1) % 256
        self.send_bytes(kind, self.tahu.encode(*metrics, seq=seq, timestamp=SENT), device)

    def send_bytes(self, kind, data, device="", retained=False):
        self.follower.hear(f"spBv1.0/g/{kind}/n/{device}".rstrip("/"), data, retained, self.clock)

    def birth(self, *metrics, session=0):
        self.seq = 0
        self.send("NBIRTH", metric("bdSeq", session, "Int64"), *metrics)
        return self

    def death(self, session):
        self.send_bytes("NDEATH", self.tahu.encode(metric("bdSeq", session, "Int64")))

    def asks_after(self, seconds):
        self.clock += seconds
        return self.follower.tick(self.clock)

    def news(self):
        """Changes as (tag, value), first values as (tag, value, "initial"), and states as (source, up)."""
        found = []
        for event in self.follower.take():
            if isinstance(event, Samples):
                mark = ("initial",) * event.initial
                pairs = zip(event.tag, event.value.tolist(), strict=True)
                found += [(NAMES[tag], event.labels.get(value, value), *mark) for tag, value in pairs]
            elif not (event.source.startswith("a metric") and event.up):
                found.append((event.source, event.up))
        return found


@pytest.fixture
def plant(tahu):
    born = Plant(tahu).birth(metric("Press/Force", 1, alias=7), metric("Other", 0, alias=8))
    assert born.news() == [("g/n", True), ("Force", 1, "initial")]
    return born


def test_data_is_found_by_alias_or_by_name(plant):
    plant.send("NDATA", metric(8, 9), metric(7, 2))
    plant.send("NDATA", metric("Press/Force", 3))
    assert plant.news() == [("Force", 2), ("Force", 3)]
    assert not plant.asks_after(1)


def test_a_value_has_its_own_time_or_else_the_payloads_or_else_its_arrival(plant):
    before = now()
    plant.send("NDATA", metric(7, 2, timestamp=SENT - 5), metric(7, 3), metric(7, 4, timestamp=2**53))
    plant.send_bytes("NDATA", plant.tahu.encode(metric(7, 5), seq=2))
    *stamped, unstamped = plant.follower.take()[0].time.tolist()
    assert stamped == [(SENT - 5) * 1000, SENT * 1000, SENT * 1000]
    assert before <= unstamped <= now()


@pytest.mark.parametrize(
    ("kind", "sent", "read"),
    [
        ("Int8", -5, -5),
        ("Int8", 251, -5),
        ("Int16", -300, -300),
        ("Int32", -70_000, -70_000),
        ("Int64", -(2**40), -(2**40)),
        ("UInt8", 251, 251),
        ("UInt32", 4_000_000_000, 4_000_000_000),
        ("UInt64", 2**52, BAD),
        ("Float", -999.9, -999.9),
        ("Boolean", True, 1),
        ("String", "12.5", 12.5),
        ("String", "broken", BAD),
        ("Double", None, BAD),
        ("Bytes", [49], BAD),
    ],
)
def test_each_type_is_read_as_its_birth_declares_it(tahu, kind, sent, read):
    plant = Plant(tahu).birth(metric("Press/Force", sent, kind, alias=0))
    data = Payload.FromString(tahu.encode(metric(0, sent, kind), seq=1))
    data.metrics[0].ClearField("datatype")
    plant.send_bytes("NDATA", data.SerializeToString())
    assert plant.news()[1:] == [("Force", read, "initial"), ("Force", read)]


def test_amounts_are_scaled_and_ids_stay_text(tahu):
    plant = Plant(tahu, {"g/n": {"Force": {"scale": 0.5, "offset": 1}, "Serial": None}})
    plant.birth(metric("Force", -10, "Int16"), metric("Serial", "Å17", "String"))
    assert plant.news()[1:] == [("Force", -4, "initial"), ("Serial", "Å17", "initial")]


def test_a_bad_or_stale_quality_is_a_missing_value(plant):
    for code in (0, 500, 192):
        plant.send("NDATA", metric(7, 2, properties=quality(code)))
    assert plant.news() == [("Force", BAD), ("Force", BAD), ("Force", 2)]


def test_a_change_of_properties_alone_leaves_the_value(plant):
    unit = {"keys": [b"engUnit"], "values": [{"string_value": b"kN"}]}
    plant.send_bytes("NDATA", Payload(seq=1, metrics=[{"alias": 7, "properties": unit}]).SerializeToString())
    assert plant.news() == []


def test_a_historical_value_is_never_current(tahu):
    old = {"alias": 7, "isHistorical": True}
    plant = Plant(tahu).birth(metric("Press/Force", 1, alias=7), metric("Press/Force", 50, **old))
    plant.send("NDATA", metric(7, 2), metric(7, 60, isHistorical=True))
    assert plant.news()[1:] == [("Force", 1, "initial"), ("Force", 2)]
    assert plant.follower.status()["historical"] == 2


def test_the_members_of_a_template_are_metrics(tahu):
    def motor(key, *members, is_definition=False, **fields):
        return metric(key, {"metrics": members, "isDefinition": is_definition}, "Template", **fields)

    plant = Plant(tahu, {"g/n": {"Force": "Motor/Force", "Heat": "Motor/Coil/Heat"}})
    members = metric("Force", -1, "Int16"), motor("Coil", metric("Heat", 20))
    plant.birth(motor("Motor", metric("Force", 99), is_definition=True), motor("Motor", *members, alias=3))
    assert plant.news()[1:] == [("Force", -1, "initial"), ("Heat", 20, "initial")]
    plant.send("NDATA", motor(3, motor("Coil", metric("Heat", 21))))
    plant.send("NDATA", motor(3, properties=quality(0)))
    assert plant.news() == [("Heat", 21), ("Force", BAD), ("Heat", BAD)]


@pytest.mark.parametrize(("repeats", "readings"), [(False, [2, 3]), (True, [2, 2, 3])])
def test_a_reading_that_is_sent_again_counts_once_unless_the_source_says_otherwise(tahu, repeats, readings):
    plant = Plant(tahu, {"g/n": {"Width": None}}, repeats=repeats).birth(metric("Width", 1))
    for value in (2, 2, 3):
        plant.send("NDATA", metric("Width", value))
    assert plant.news()[2:] == [("Width", value) for value in readings]


def test_a_metric_that_the_birth_lacks_is_reported_and_the_others_flow(tahu):
    plant = Plant(tahu, {"g/n": {"Force": None, "Heat": None}}).birth(metric("Force", 1))
    assert plant.news() == [("g/n", True), ("Force", 1, "initial"), ("a metric of g/n", False)]
    assert list(plant.follower.status()["tag_problems"]) == ["Heat"]
    plant.birth(metric("Force", 1), metric("Heat", 2))
    back, *_ = plant.follower.take()
    assert (back.up, back.tags) == (True, [LINE.tags["Heat"]])


def test_the_sequence_wraps_and_runs_through_other_devices(plant):
    for number in range(150):
        plant.send("DDATA", metric(1, 0), device="other")
        plant.send("NDATA", metric(7, number))
    assert plant.news() == [("Force", number) for number in range(150)]
    assert not plant.asks_after(10)


def test_messages_out_of_order_are_put_back(plant):
    for seq in (2, 3, 1):
        plant.send("NDATA", metric(7, 10 * seq), seq=seq)
    assert not plant.asks_after(10)
    assert plant.news() == [("Force", 10), ("Force", 20), ("Force", 30)]


def test_after_a_gap_nothing_is_taken_until_the_rebirth_which_may_have_new_aliases(plant):
    plant.send("NDATA", metric(7, 2), seq=2)
    assert not plant.asks_after(0.4)
    assert plant.asks_after(0.2)
    plant.send("NDATA", metric(7, 3), seq=3)
    assert plant.news() == [("g/n", False)]
    plant.birth(metric("Press/Force", 4, alias=8), metric("Other", 0, alias=7))
    plant.send("NDATA", metric(7, 99), metric(8, 5))
    assert plant.news() == [("g/n", True), ("Force", 4, "initial"), ("Force", 5)]
    assert plant.follower.status()["gaps"] == 1


def test_few_messages_wait_for_one_that_is_missing(plant):
    for seq in range(2, 103):
        plant.send("NDATA", metric(7, seq), seq=seq)
    assert plant.news() == [("g/n", False)]


def test_a_repeated_message_is_not_taken_for_one_of_the_next_round(plant):
    plant.send("NDATA", metric(7, 2))
    plant.send("NDATA", metric(7, 2), seq=1)
    assert plant.news() == [("Force", 2), ("g/n", False)]


def test_a_birth_without_a_current_value_leaves_the_tag_missing(tahu):
    plant = Plant(tahu).birth(metric("Press/Force", 50, isHistorical=True))
    assert plant.news()[1:] == [("Force", BAD, "initial")]


def test_an_unknown_alias_asks_for_a_rebirth_and_the_known_ones_flow(plant):
    plant.send("NDATA", metric(99, 0), metric(7, 2))
    assert plant.asks_after(0)
    assert plant.news() == [("Force", 2)]


def test_an_alias_of_two_metrics_is_not_believed(tahu):
    plant = Plant(tahu).birth(metric("Other", 0, alias=7), metric("Press/Force", 1, alias=7))
    plant.send("NDATA", metric("Press/Force", 2, alias=7))
    plant.send("NDATA", metric(7, 3))
    assert plant.news()[2:] == [("Force", 2), ("g/n", False)]


def test_requests_for_a_rebirth_are_ever_further_apart(tahu):
    plant = Plant(tahu)
    assert [second for second in range(200) if plant.asks_after(1)] == [0, 5, 15, 35, 75, 135, 195]


def test_a_node_that_always_sends_an_unknown_alias_is_not_asked_more_often(plant):
    asked = []
    for second in range(40):
        plant.send("NDATA", metric(99, 0))
        if plant.asks_after(1):
            asked.append(second)
            plant.birth(metric("Press/Force", 1, alias=7))
    assert asked == [0, 5, 15, 35]


def test_a_source_can_be_forbidden_to_ask(tahu):
    assert not Plant(tahu, rebirth=False).asks_after(100)


def test_a_rebirth_for_another_host_is_no_gap_and_what_differs_in_it_is_a_change(tahu):
    plant = Plant(tahu, {"g/n/d": {"Force": None, "Heat": None}})
    for force in (1, 2):
        plant.birth().send("DBIRTH", metric("Force", force), metric("Heat", 20), device="d")
    assert not plant.asks_after(10)
    assert plant.news() == [("g/n/d", True), ("Force", 1, "initial"), ("Heat", 20, "initial"), ("Force", 2)]


def test_a_device_that_is_left_out_of_a_rebirth_is_down(tahu):
    plant = Plant(tahu, {"g/n/d": {"Force": None}}).birth()
    plant.send("DBIRTH", metric("Force", 1), device="d")
    assert not plant.birth().asks_after(3)
    assert plant.news()[2:] == [("g/n/d", False)]
    plant.send("DDATA", metric("Force", 2), device="d")
    assert plant.asks_after(0)
    assert plant.news() == []


def test_a_device_dies_alone_and_a_node_with_all_its_devices(tahu):
    plant = Plant(tahu, {"g/n/a": {"Force": None}, "g/n/b": {"Heat": None}}).birth()
    plant.send("DBIRTH", metric("Force", 1, alias=1), device="a")
    plant.send("DBIRTH", metric("Heat", 1, alias=1), device="b")
    plant.news()
    plant.send("DDEATH", device="a")
    plant.send("DDATA", metric(1, 2), device="b")
    plant.death(0)
    assert plant.news() == [("g/n/a", False), ("Heat", 2), ("g/n/b", False)]
    assert not plant.asks_after(100)


def test_the_death_of_an_earlier_session_is_passed_over(plant):
    plant.birth(metric("Press/Force", 2, alias=7), session=1)
    plant.death(0)
    assert plant.news() == [("g/n", False), ("g/n", True), ("Force", 2, "initial")]


def test_a_retained_birth_is_passed_over(tahu):
    plant = Plant(tahu)
    plant.send_bytes("NBIRTH", tahu.encode(metric("Press/Force", 1), seq=0), retained=True)
    assert plant.news() == []


@pytest.mark.parametrize(
    ("data", "fault"),
    [
        (b'{"Force": 2}', "not a Sparkplug B payload"),
        (b"", "no seq"),
        (bytes(MAX_PAYLOAD_BYTES + 1), "bytes"),
        (b"\x18\x01" + b"\x12\x00" * (MAX_METRICS + 1), "metrics"),
    ],
    ids=["json", "empty", "large", "crowded"],
)
def test_a_malformed_message_is_a_gap(plant, data, fault):
    plant.send_bytes("NDATA", data)
    assert plant.news() == [("g/n", False)]
    assert fault in plant.follower.status()["problem"]
    assert plant.asks_after(0)


@pytest.mark.parametrize("address", ["g", "g/n/d/x", "g/+", "g/#", "g//d", "spBv1.0/g/n", "g/n\n"])
def test_an_address_names_one_node_or_device(address):
    with pytest.raises(ValueError, match="group/node"):
        SparkplugSource(sparkplug=address, tags={"Force": None})


def test_a_device_has_one_entry():
    sources = [SparkplugSource(sparkplug="g/n/d", tags={name: None}) for name in ("Force", "Heat")]
    with pytest.raises(UserError, match="Join them"):
        check_sources(sources, LINE)
