import pytest

from koopline_edge.connectors.sparkplug.backlog import Backlog
from koopline_edge.connectors.sparkplug.reporter import Reporter
from koopline_edge.scada.points import Change, Grade, Point, Update
from tests.sparkplug.peers import by_name, quality

WIDTH = Point((), "estimate/press/Width", "float", "The estimate", "mm", 12.5, 13.5)
EXPIRES = Point((), "setpoint/press/expires", "time", "When it lapses")
NOW = 1_798_884_000_000


def update(value, time=NOW, grade=Grade.GOOD, point=WIDTH, historical=False):
    return Update(point.path.rpartition("/")[0], [Change(point, value, grade, time * 1000)], historical)


class Node:
    def __init__(self, tahu, size=100):
        self.backlog, self.sent = Backlog(size), []
        self.reporter = Reporter(
            [WIDTH, EXPIRES], self.backlog, lambda _, data: self.sent.append(tahu.decode(data))
        )

    def birth(self):
        self.reporter.birth(
            3, [update(None, NOW - 9000, Grade.BAD), update(NOW * 1000, NOW - 9500, point=EXPIRES)], NOW
        )
        return self

    def report(self, *updates):
        for each in updates:
            self.reporter.report(each, NOW)

    def data(self, *keys):
        return [
            tuple(entry.get(key) for key in keys) for payload in self.sent[1:] for entry in payload["metrics"]
        ]


@pytest.fixture
def node(tahu):
    return Node(tahu).birth()


def test_a_birth_declares_every_metric_in_order_of_time(node):
    (birth,) = node.sent
    metrics = by_name(birth)
    assert (birth["seq"], birth["timestamp"]) == (0, NOW)
    assert [entry["timestamp"] for entry in birth["metrics"]] == [NOW - 9500, NOW - 9000, NOW, NOW]
    assert metrics["bdSeq"] == {"name": "bdSeq", "type": "Int64", "value": 3, "timestamp": NOW}
    rebirth = "Node Control/Rebirth"
    assert metrics[rebirth] == {"name": rebirth, "type": "Boolean", "value": False, "timestamp": NOW}
    assert [metrics[EXPIRES.path][key] for key in ("type", "value", "alias")] == ["DateTime", NOW, 2]
    width = metrics[WIDTH.path]
    assert [width[key] for key in ("type", "value", "alias")] == ["Double", None, 1]
    assert {key: given["value"] for key, given in width["properties"].items()} == {
        "Quality": 0,
        "readOnly": True,
        "documentation": "The estimate",
        "engUnit": "mm",
        "engLow": 12.5,
        "engHigh": 13.5,
    }


def test_data_goes_by_alias_and_only_on_a_change_of_value_or_quality(node):
    node.report(update(1.0), update(1.0), update(2.0), update(2.0, grade=Grade.UNCERTAIN), update(3.0))
    assert node.data("name", "alias", "value", "properties") == [
        (None, 1, 1, quality(192)),
        (None, 1, 2, None),
        (None, 1, 2, quality(500)),
        (None, 1, 3, quality(192)),
    ]


def test_the_sequence_wraps_and_a_birth_begins_it_again(node):
    node.report(*(update(float(number)) for number in range(257)))
    assert [payload["seq"] for payload in node.birth().sent] == [*range(256), 0, 1, 0]


def test_times_are_the_sources_unless_they_go_back_or_lie_ahead(node):
    times = [NOW - 5000, NOW - 6000, NOW - 4000, NOW + 10**9, NOW - 3_600_000]
    node.report(*(update(float(time), time) for time in times))
    assert node.data("timestamp") == [(NOW - 5000,), (NOW - 4999,), (NOW - 4000,), (NOW,), (NOW,)]


def test_a_late_estimate_is_historical_and_keeps_its_time(node):
    node.report(update(1.0, NOW - 60_000, historical=True))
    assert node.data("value", "timestamp", "isHistorical") == [(1, NOW - 60_000, True)]


def test_the_backlog_keeps_the_latest_estimates_and_no_advice(tahu):
    node = Node(tahu, size=3)
    node.report(*(update(float(number), NOW - 10 + number) for number in range(5)), update(1, point=EXPIRES))
    assert not node.sent
    node.birth().reporter.send_backlog(NOW)
    assert node.data("value", "timestamp", "isHistorical") == [(n, NOW - 10 + n, True) for n in (2, 3, 4)]
    assert node.backlog.lost == 2


def test_only_what_the_broker_has_not_vouched_for_is_sent_again(node):
    node.report(update(1.0))
    node.backlog.ask()
    node.report(update(2.0))
    node.backlog.confirm()
    node.backlog.ask()
    node.report(update(3.0))
    node.backlog.take_back()
    assert [value for _, _, value, _ in node.backlog.take(10)] == [2, 3]


def test_the_backlog_of_a_metric_that_a_new_model_lacks_is_counted_as_lost(node):
    node.reporter.use([EXPIRES])
    assert not node.reporter.is_born
    node.backlog.add([(WIDTH.path, NOW, 1.0, 192)])
    node.reporter.send_backlog(NOW)
    assert (len(node.sent), node.backlog.lost) == (1, 1)


def test_a_damaged_backlog_file_is_reported_and_stops_nothing(tmp_path, caplog):
    (tmp_path / "backlog").write_bytes(b"\x93broken")
    backlog = Backlog(10)
    backlog.load(tmp_path / "backlog")
    assert not len(backlog)
    assert "cannot be used" in caplog.text
