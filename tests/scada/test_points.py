import json

import pytest

from koopline_edge.alarms.messages import AlarmMessage
from koopline_edge.config.line import Line
from koopline_edge.outlet import Message
from koopline_edge.scada.flat import flat_messages
from koopline_edge.scada.pacer import MOST_AT_ONCE, Pacer
from koopline_edge.scada.points import Grade, StatusCode, path_of
from koopline_edge.scada.table import TICK, PointTable
from koopline_edge.times import SECOND, format_time

START = 1_800_000_000 * SECOND
CONTROL = {"role": "control"}
LINE = Line.model_validate(
    {
        "name": "line",
        "stages": [
            {"name": "press", "quality": {"Width": {"lower": 12, "unit": "mm"}}},
            {"name": "oven", "signals": {"Heat": CONTROL, "Fan": CONTROL}, "quality": {"Hardness": {}}},
        ],
    }
)
WIDTH, STATUS, COUNTER = (
    "estimate/press/quality/Width/value",
    "estimate/press/status",
    "estimate/press/counter",
)


@pytest.fixture
def table():
    return PointTable(LINE, [], START)


def estimate(width=13.0, status="ok", late=False, part="A1"):
    figures = {"value": width, "low": width - 1, "high": width + 1}
    known = status != "none"
    content = {
        "id": "e",
        "part": part,
        "time": format_time(START),
        "stage": "press",
        "model": "m",
        "alarms": [],
    }
    content |= {
        "status": status,
        "late": late,
        "quality": {"Width": figures | {"p_out": 0.25}} if known else {},
        "forecast": {"Hardness": {"value": 70, "low": 68, "high": 72}} if known else {},
    }
    return Message(0, "estimate/press", json.dumps(content).encode())


def suggestion(control="Heat", part=None, expires=START + 10 * SECOND):
    content = {"id": "s", "time": format_time(START), "expires": format_time(expires), "stage": "oven"}
    content |= {"part": part, "setpoints": {control: {"from": 1, "to": 2}}, "expected": {}}
    return Message(0, "setpoint/oven", json.dumps(content).encode(), expires=expires)


def alarm(**fields):
    usual = dict.fromkeys(AlarmMessage.__struct_fields__) | {
        "state": "active",
        "quality": [],
        "priority": "low",
    }
    return AlarmMessage(**usual | fields)


def shown(table):
    changes = [change for update in table.current() for change in update.changes]
    return {change.point.path: (change.value, change.grade) for change in changes}


def test_before_any_part_figures_are_bad_and_the_status_is_zero(table):
    assert list(shown(table)) == [point.path for point in table.points]
    assert shown(table)[WIDTH] == (None, Grade.BAD)
    assert shown(table)[STATUS] == shown(table)[COUNTER] == (0, Grade.GOOD)


def test_an_estimate_is_a_set_of_bare_values_with_the_counter_last(table):
    assert list(flat_messages(table.follow([estimate()], START))) == [
        ("flat/estimate/press/quality/Width/value", b"13.0"),
        ("flat/estimate/press/quality/Width/low", b"12.0"),
        ("flat/estimate/press/quality/Width/high", b"14.0"),
        ("flat/estimate/press/quality/Width/p_out", b"0.25"),
        ("flat/estimate/press/forecast/Hardness/value", b"70.0"),
        ("flat/estimate/press/forecast/Hardness/low", b"68.0"),
        ("flat/estimate/press/forecast/Hardness/high", b"72.0"),
        ("flat/estimate/press/part", b"A1"),
        ("flat/estimate/press/status", b"1"),
        ("flat/estimate/press/counter", b"1"),
    ]


@pytest.mark.parametrize(
    ("status", "code", "width"),
    [
        ("degraded", 2, (13, Grade.UNCERTAIN)),
        ("unfamiliar", 3, (13, Grade.UNCERTAIN)),
        ("none", 4, (None, Grade.BAD)),
    ],
)
def test_a_doubtful_estimate_has_its_own_code_and_grade_and_still_counts(table, status, code, width):
    table.follow([estimate(12.5), estimate(status=status)], START)
    assert shown(table)[WIDTH] == width
    assert (shown(table)[STATUS][0], shown(table)[COUNTER][0]) == (code, 2)


def test_a_late_estimate_is_history_and_never_the_present_value(table):
    table.follow([estimate(13)], START)
    history, present = table.follow([estimate(99, late=True, part="old")], START)
    assert history.historical and history.changes[0].value == 99
    assert shown(table)[WIDTH] == (13, Grade.STALE)
    assert (shown(table)[STATUS][0], shown(table)[COUNTER][0]) == (StatusCode.LATE, 1)
    pacer = Pacer()
    pacer.add([history, present])
    assert pacer.take() == [present]


@pytest.mark.parametrize(("gap", "patience"), [(1, 60), (3600, 5 * 3600)])
def test_an_estimate_goes_stale_by_the_pace_of_its_stage(table, gap, patience):
    for number in range(4):
        table.follow([estimate()], START + number * gap * SECOND)
    due = START + (3 * gap + patience) * SECOND
    table.tick(due)
    assert shown(table)[WIDTH] == (13, Grade.GOOD)
    table.tick(due + 1)
    assert (shown(table)[WIDTH], shown(table)[STATUS][0]) == ((13, Grade.STALE), StatusCode.STALE)
    table.follow([estimate()], due + 2)
    assert shown(table)[WIDTH] == (13, Grade.GOOD)


def test_the_valid_flag_is_the_first_to_drop_and_drops_before_expiry(table):
    table.follow([suggestion()], START)
    table.tick(START + 9 * SECOND)
    assert shown(table)["setpoint/oven/line/valid"][0] is True
    lapse = table.tick(START + 10 * SECOND - 2 * TICK)
    assert next(flat_messages(lapse)) == ("flat/setpoint/oven/line/valid", b"0")
    assert shown(table)["setpoint/oven/line/controls/Heat/to"] == (None, Grade.BAD)
    assert shown(table)["setpoint/oven/line/controls/Heat/move"][0] is False


def test_a_suggestion_that_has_expired_is_not_shown(table):
    assert table.follow([suggestion(expires=START)], START) == []


def test_a_suggestion_says_which_controls_it_leaves_alone(table):
    table.follow([suggestion("Heat")], START)
    sent = dict(flat_messages(table.follow([suggestion("Fan")], START)))
    assert sent["flat/setpoint/oven/line/controls/Heat/move"] == b"0"
    assert sent["flat/setpoint/oven/line/controls/Fan/move"] == b"1"
    assert sent["flat/setpoint/oven/line/expires"] == b"1800000010"
    assert "flat/setpoint/oven/line/controls/Heat/to" not in sent


def test_advice_for_a_part_does_not_hide_advice_for_the_line(table):
    table.follow([suggestion("Heat"), suggestion("Fan", part="A1")], START)
    assert shown(table)["setpoint/oven/line/controls/Heat/to"][0] == 2
    assert shown(table)["setpoint/oven/part/part"][0] == "A1"


def test_flags_show_the_alarms_that_are_active_and_not_shelved():
    alarms = [
        alarm(
            priority="high",
            origin="press",
            stage="oven",
            quality=["Hardness"],
            text="Soft.",
            acknowledged=True,
        ),
        alarm(stage="oven", quality=["Width"], shelved=True),
        alarm(stage="oven", state="cleared"),
    ]
    flags = {
        path: value for path, (value, _) in shown(PointTable(LINE, alarms, START)).items() if "alarms" in path
    }
    assert flags == {
        "alarms/stage/press": True,
        "alarms/stage/oven": False,
        "alarms/quality/Width": False,
        "alarms/quality/Hardness": True,
        "alarms/active": 1,
        "alarms/unacknowledged": 0,
        "alarms/priority": 3,
        "alarms/text": "Soft.",
        "alarms/counter": 1,
    }


def test_the_heartbeat_changes_once_a_second(table):
    beats = [update for tick in range(1, 31) for update in table.tick(START + tick * TICK)]
    assert list(flat_messages(beats)) == [("flat/heartbeat", str(beat).encode()) for beat in (1, 2, 3)]


def test_a_name_stays_one_level_and_never_becomes_another_name():
    assert path_of("a", "kg/h + #1\n", "°C") == "a/kg%2Fh %2B %231%0A/°C"
    assert path_of("a%2Fb") != path_of("a/b")


def test_a_flood_keeps_only_the_newest_sets_and_does_not_push_out_advice(table):
    pacer = Pacer()
    pacer.add(table.follow([suggestion(), *(estimate(width) for width in range(1000))], START))
    advice, *estimates = pacer.take()
    assert advice.group == "setpoint/oven/line"
    assert [update.changes[-1].value for update in estimates] == list(range(1001 - MOST_AT_ONCE, 1001))
    assert pacer.skipped == 1000 - MOST_AT_ONCE
