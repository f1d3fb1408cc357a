"""Parts that are named in their messages."""

import pytest

from koopline_edge.errors import UserError
from koopline_edge.events import Restart
from tests.tracking.rig import DAY, HOUR, Rig, moment, samples

LINE = """
stages:
  - {name: press, signals: {A: {missing: [-1]}, B: {}}, quality: {Q: {missing: [0]}, R: {}}}
  - {name: oven, signals: {C: {}}, quality: {S: {}}}
"""


@pytest.fixture
def rig():
    return Rig(LINE)


def run_parts(rig, names, transit=0):
    for name in names:
        rig.send(0, name, A=1, B=2)
        rig.wait(transit)
        rig.send(1, name, C=3)


def test_a_complete_message_leaves_at_once(rig):
    rig.send(0, "p", time=-5, A=1, B=2)
    assert (rig.exits(0), rig.times(0)) == ([("p", 1, 2)], [-5])


def test_several_messages_make_one_exit_at_the_time_of_the_last(rig):
    rig.send(0, "p", time=2, B=2)
    assert not rig.rows
    rig.send(0, "p", time=1, A=1)
    assert (rig.exits(0), rig.times(0)) == ([("p", 1, 2)], [2])


def test_bad_and_missing_values_are_not_waited_for(rig):
    rig.send(0, "p", A=-1, B=None, Q=0)
    assert rig.exits(0) == [("p", None, None)]
    assert not rig.readings(0)


def test_a_signal_that_never_comes_is_missing_at_the_deadline(rig):
    rig.send(0, "p", A=1)
    rig.wait(5)
    assert not rig.rows
    rig.wait(1)
    assert rig.exits(0) == [("p", 1, None)]


def test_a_late_signal_changes_nothing_but_lengthens_the_next_wait(rig):
    for part in "pq":
        rig.send(0, part, A=1)
        rig.wait(HOUR)
        rig.send(0, part, B=2)
    assert rig.exits(0) == [("p", 1, None), ("q", 1, 2)]
    assert rig.counts == {"late signals": 1}


def test_a_later_stage_waits_for_the_earlier_one(rig):
    rig.send(1, "p", time=9, C=3)
    rig.wait(3)
    rig.send(0, "p", time=1, A=1, B=2)
    assert [(row.stage, row.time, row.values) for row in rig.rows] == [(0, 1, (1, 2)), (1, 9, (3,))]


@pytest.mark.parametrize("stages", [(0, 1), (1, 0)])
def test_all_of_one_stage_may_come_before_any_of_the_other(rig, stages):
    for stage in stages:
        for part in range(80):
            rig.send(stage, str(part), time=-DAY + part + 100 * stage, A=part, B=2, C=part)
            rig.wait(0.25)
    assert rig.exits(0) == [(str(part), part, 2) for part in range(80)]
    assert rig.exits(1) == [(str(part), part) for part in range(80)]


def test_a_skipped_stage_is_left_with_no_signals(rig):
    rig.send(1, "p", C=3)
    rig.wait(6)
    assert (rig.exits(0), rig.exits(1)) == ([("p", None, None)], [("p", 3)])
    rig.send(0, "p", A=1, B=2)
    assert len(rig.rows) == 2


def test_a_stage_without_signals_is_passed_at_once():
    rig = Rig(
        "stages: [{name: a, quality: {P: {}}}, {name: b, signals: {A: {}}}, {name: c, quality: {Q: {}}}]"
    )
    rig.send(1, "p", A=1)
    rig.send(2, "p", Q=5)
    rig.send(0, "q", P=4)
    assert [(row.kind, row.stage, row.part) for row in rig.rows] == [
        *(("exit", stage, "p") for stage in range(3)),
        ("reading", 2, "p"),
        ("exit", 0, "q"),
        ("reading", 0, "q"),
    ]


@pytest.mark.parametrize("time", [0, None])
def test_messages_that_are_delivered_again_change_nothing(rig, time):
    for _ in range(2):
        rig.send(0, "p", time, A=1)
        rig.send(0, "p", time, A=1)
        rig.send(0, "p", time, B=2, Q=5)
        rig.send(1, "p", time, C=3)
        rig.wait(30)
    assert [row.kind for row in rig.rows] == ["exit", "reading", "exit"]


def test_a_reading_waits_for_its_part_to_leave(rig):
    rig.send(1, "p", S=7)
    rig.send(0, "p", A=1, Q=5)
    rig.send(0, "p", Q=6, R=8)
    assert not rig.rows
    rig.send(0, "p", B=2)
    rig.send(1, "p", C=3)
    assert [(row.kind, row.values) for row in rig.rows] == [
        ("exit", (1, 2)),
        ("reading", (6, 8)),
        ("exit", (3,)),
        ("reading", (7,)),
    ]


def test_a_reading_alone_makes_no_part(rig):
    rig.send(0, "stranger", Q=5)
    rig.wait(DAY)
    assert not rig.finish().rows


def test_a_lab_reading_weeks_later_finds_its_part(rig):
    run_parts(rig, map(str, range(2000)))
    rig.wait(20 * DAY)
    rig.send(1, "3", S=7)
    assert (rig.readings(1), rig.rows[-1].time) == ([("3", 7)], 0)


def test_a_correction_names_the_reading_that_it_replaces(rig):
    rig.send(0, "p", 0, A=1, B=2, Q=5, R=1)
    rig.send(0, "p", 0, Q=6, R=1)
    rig.send(0, "p", 0, A=1, B=2, Q=5, R=1)
    assert [(row.values, row.extra) for row in rig.rows[1:]] == [
        ((5, 1), (None, None)),
        ((6, None), (5, None)),
    ]


def test_a_reused_id_is_a_new_part_and_readings_go_by_their_time(rig):
    for lap in range(3):
        rig.send(0, "carrier", 100 * lap, A=lap, B=2)
    for lap in range(3):
        rig.send(1, "carrier", 100 * lap + 50, C=lap)
    rig.send(1, "carrier", 150, S=7)
    rig.send(0, "carrier", 0, A=0, B=2)
    assert [(row.serial, row.values) for row in rig.rows[3:]] == [(0, (0,)), (1, (1,)), (2, (2,)), (1, (7,))]


def test_a_part_is_given_up_when_a_later_one_with_its_id_overtakes_it(rig):
    rig.send(0, "p", 0, A=1, B=2)
    rig.send(0, "p", 10, A=5, B=2)
    rig.send(1, "p", 20, C=3)
    assert [(row.kind, row.serial) for row in rig.rows[2:]] == [("lost", 0), ("exit", 1)]
    assert rig.lost(1) == [("p", "its id was reused")]


def test_a_carrier_s_next_lap_does_not_fill_a_stage_that_it_skipped(rig):
    for lap in range(3):
        if lap != 1:
            rig.send(0, "carrier", 1000 * lap, A=lap, B=2)
        rig.send(1, "carrier", 1000 * lap + 50, C=lap)
    vectors = [(row.serial, row.values) for row in rig.rows]
    assert vectors[-2:] == [(2, (2, 2)), (2, (2,))]
    assert (1, (1,)) in vectors


def test_rework_is_a_new_pass_that_keeps_its_earlier_stages(rig):
    run_parts(rig, "p")
    rig.wait(60)
    rig.send(1, "p", C=4)
    assert (rig.exits(0), rig.exits(1)) == ([("p", 1, 2)] * 2, [("p", 3), ("p", 4)])


def test_one_far_future_time_does_not_block_its_id(rig):
    rig.send(0, "p", 9000 * DAY, A=1, B=2)
    rig.send(1, "p", 1, C=3)
    rig.send(0, "p", 100, A=4, B=2)
    rig.send(1, "p", 101, C=5)
    assert rig.exits(1) == [("p", 3), ("p", 5)]
    assert not rig.lost(1)


@pytest.mark.parametrize("transit", [2, 3 * DAY])
def test_an_overtaken_part_is_given_up_at_the_line_s_own_pace(rig, transit):
    rig.send(0, "lost", A=1, B=2)
    run_parts(rig, "abc", transit)
    assert not rig.lost(1)
    rig.wait(max(620, 8 * transit))
    assert rig.lost(1) == [("lost", "overdue")]
    assert rig.tracker.status()["given_up"] == {"overdue": 1}


def test_a_pause_loses_nobody(rig):
    run_parts(rig, "abc", 2)
    rig.send(0, "p", A=1, B=2)
    rig.wait(14 * DAY)
    rig.send(1, "p", C=3)
    assert rig.exits(1)[-1] == ("p", 3)
    assert not rig.lost(1)


def test_a_part_that_comes_after_it_was_given_up_is_still_scored():
    rig = Rig(LINE + "tracking: {give_up_after: 10s}")
    run_parts(rig, "p", 30)
    assert (rig.lost(1), rig.exits(0)[-1], rig.exits(1)) == ([("p", "overdue")], ("p", 1, 2), [("p", 3)])


def test_a_stop_counts_against_no_part():
    rig = Rig(LINE + "running: Run\ntracking: {give_up_after: 60s}")
    rig.send(0, "p", A=1, B=2)
    rig.at(10, Run=0)
    rig.at(HOUR, Run=1)
    rig.wait(30)
    assert not rig.lost(1)
    rig.wait(40)
    assert rig.lost(1) == [("p", "overdue")]


def test_a_restart_counts_against_no_deadline(rig):
    rig.send(0, "p", A=1)
    rig.now = HOUR
    rig.feed(Restart(moment(HOUR)))
    rig.wait(2)
    rig.send(0, "p", B=2)
    assert rig.exits(0) == [("p", 1, 2)]


def test_parts_in_flight_and_remembered_are_bounded():
    rig = Rig(LINE + "tracking: {max_in_flight: 10, remember: 20}")
    for part in range(3000):
        rig.send(0, str(part), A=1, B=2)
    rig.send(0, "2979", Q=1)
    rig.send(0, "2980", Q=1)
    status, tracked = rig.tracker.status(), rig.tracker.process([])
    assert (status["in_flight"], status["given_up"]) == (10, {"too many parts in flight": 2990})
    assert (tracked.oldest_in_flight, tracked.oldest_remembered) == (2990, 2980)
    assert rig.readings(0) == [("2980", 1, None)]
    assert len(rig.tracker.snapshot()["parts"]["register"]["ids"]) < 1100


def test_the_end_of_a_history_settles_every_part(rig):
    rig.send(0, "p", A=1)
    rig.finish()
    assert (rig.exits(0), rig.lost(1)) == ([("p", 1, None)], [("p", "the history ended")])


def test_a_scrapped_part_is_given_up_at_its_remaining_stages(rig):
    rig.send(0, "p", A=1, B=2)
    rig.command("scrap", part="p")
    assert rig.lost(1) == [("p", "scrapped")]
    with pytest.raises(UserError, match="not on the line"):
        rig.command("scrap", part="p")
    with pytest.raises(UserError, match="wrong arguments"):
        rig.command("scrap", part=[1])


def test_tags_supply_setpoints_and_the_signals_that_messages_leave_out():
    rig = Rig("""
        enable: Auto
        stages: [{name: a, signals: {A: {setpoint: SP}, B: {}, Humidity: {}, Lot: {categorical: true}}}]""")
    rig.set(Humidity=40, Lot="x", SP=9, Auto=1)
    rig.wait(10)
    rig.send(0, "p", A=1, B=2)
    rig.source(False, "Humidity", "Auto")
    rig.send(0, "q", A=1, B=2)
    rig.wait(10)
    assert [(row.values, row.extra) for row in rig.rows] == [
        ((1, 2, 40, "x"), (9, None, None, None, True)),
        ((1, 2, None, "x"), (9, None, None, None, False)),
    ]


def test_a_live_line_allows_no_advice_until_its_enable_tag_is_heard():
    rig = Rig(LINE + "enable: Auto")
    rig.feed(Restart(moment(0)))
    rig.send(0, "p", A=1, B=2)
    rig.set(Auto=1)
    rig.send(0, "q", A=1, B=2)
    assert [row.extra[-1] for row in rig.rows] == [False, True]


def test_labels_are_forgotten_unless_they_are_in_use():
    rig = Rig("stages: [{name: a, track: {id: Id}, signals: {Lot: {categorical: true}}}]")
    rig.set(Lot="first")
    for start in range(0, 12_000, 1000):
        rig.feed(samples(rig.line, [(at, at, "Id", f"p{at}") for at in range(start, start + 1000)]))
    assert rig.finish().exits(0) == [(f"p{at}", "first") for at in range(12_000)]
    assert len(rig.tracker.snapshot()["labels"]) < 6500


def test_a_reading_with_only_a_time_goes_to_the_nearest_named_part(rig):
    for part in range(5):
        rig.send(0, str(part), A=1, B=2)
        rig.wait(10)
    rig.set(19, Q=5)
    rig.wait(5)
    assert rig.readings(0) == [("2", 5, None)]
