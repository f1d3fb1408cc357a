"""Continuous lines, rows of tags on lines without `track`, and clocks that go wrong."""

import pytest

from koopline_edge.events import Restart
from tests.tracking.rig import DAY, HOUR, LONG_AGO, Rig, moment


def flow(first="{every: 1s}", second="{after: 5s}", top=""):
    return Rig(f"""
        {top}
        stages:
          - {{name: die, track: {first}, signals: {{A: {{}}}}, quality: {{Q: {{}}}}}}
          - {{name: oven, track: {second}, signals: {{B: {{}}}}, quality: {{R: {{}}}}}}""")


def play(rig, seconds, *, start=0, pace=1):
    """Both signals count the seconds. `start` is the stamp of second zero."""
    for second in seconds:
        rig.set(start + second, A=second, B=second)
        rig.wait(1 / pace)


def assert_in_step(rig, count):
    """Each part has its own second at the first stage, and that five seconds on at the second."""
    assert rig.exits(0)[:count] == [(str(second + 1), second) for second in range(count)]
    assert rig.exits(1)[: count - 5] == [(str(second + 1), second + 5) for second in range(count - 5)]


def test_a_fixed_delay_pairs_each_slice_with_later_values():
    rig = flow()
    play(rig, range(20))
    assert_in_step(rig.finish(), 20)
    assert rig.times(1) == list(range(5, 25))


def test_a_live_line_goes_on_while_its_tags_are_silent_but_not_for_ever():
    rig = flow()
    play(rig, range(3))
    rig.wait(10)
    assert rig.exits(0)[-1] == ("12", 2)
    rig.wait(HOUR)
    assert (rig.times(0)[-1], rig.times(1)[-1]) == (62, 67)


def test_a_history_played_fast_is_settled_once_it_falls_silent():
    rig = flow(second="{after: 1h}")
    play(rig, range(20), start=LONG_AGO, pace=200)
    rig.wait(6)
    assert rig.exits(1) == [(str(second + 1), 19) for second in range(20)]
    rig.wait(100)
    assert len(rig.exits(0)) == 20


def test_a_history_may_go_on_after_a_pause():
    rig = flow(second="{after: 0s}")
    for seconds in (range(10), range(10, 20)):
        play(rig, seconds, start=LONG_AGO, pace=200)
        rig.wait(30)
    assert rig.exits(0) == rig.exits(1) == [(str(second + 1), second) for second in range(20)]


@pytest.mark.parametrize("names", ["AB", "BA"])
@pytest.mark.parametrize("first", ["{every: 1s}", "null"])
def test_a_history_may_be_sent_one_stage_after_the_other(first, names):
    rig = flow(first)
    for name in names:
        for second in range(400):
            rig.set(LONG_AGO + second, **{name: second})
            rig.wait(0.25 * (second % 10 == 0))
    rig.wait(8)
    assert_in_step(rig, 400)


def test_a_stopped_line_makes_no_parts_and_moves_none():
    rig = flow(top="running: Run")
    for second in range(30):
        rig.at(second, A=second, B=second, Run=not 3 <= second < 20)
    rig.finish()
    assert rig.times(0)[:5] == [0, 1, 2, 20, 21]
    assert rig.exits(1)[:4] == [("1", 22), ("2", 23), ("3", 24), ("4", 25)]
    assert [(row.time, *row.values) for row in rig.rows if row.kind == "run"] == [(3, False), (20, True)]


def test_distance_follows_the_speed_as_it_changes():
    rig = flow("{done: Count}", "{distance: 12, speed: Belt}")
    rig.at(0, Count=1, Belt=2, A=0, B=0)
    rig.at(2, Belt=0)
    rig.at(10, Belt=1, Count=2)
    rig.at(20, Belt=4)
    rig.wait(10)
    assert rig.times(1) == [18, 20.5]


def test_a_part_that_travelled_at_an_unknown_speed_gets_no_values():
    rig = flow("{done: Count}", "{distance: 12, speed: Belt}")
    rig.at(0, Count=1, Belt=1, A=0, B=7)
    rig.at(2, Belt=None)
    rig.at(8, Belt=1, Count=2)
    assert rig.finish().exits(1) == [("1", None), ("2", 7)]


def test_a_reading_goes_to_the_nearest_exit_and_none_to_material_that_was_not_seen():
    rig = flow()
    rig.set(2, R=9)
    play(rig, range(20))
    rig.set(10.4, R=1)
    rig.set(12.6, R=2)
    assert rig.finish().readings(1) == [("6", 1), ("9", 2)]


def test_a_dead_source_leaves_its_signals_missing():
    rig = flow(second="{after: 0s}")
    rig.set(initial=True, B=7)
    for second in range(9):
        rig.at(second, A=second)
        if second in (2, 7):
            rig.source(second == 7, "B")
        if second == 7:
            rig.set(6.5, initial=True, B=8)
    assert [value for _, value in rig.finish().exits(1)] == [7, 7, 7, None, None, None, None, 8, 8]


def test_a_first_stage_without_track_feeds_a_delay():
    rig = flow("null")
    play(rig, range(20))
    assert_in_step(rig.finish(), 20)


def test_named_parts_feed_a_delay_whose_tags_are_silent():
    rig = flow("null")
    rig.send(0, "first", A=1)
    rig.set(initial=True, B=7)
    rig.wait(1)
    rig.send(0, "second", A=2)
    rig.wait(10)
    assert (rig.exits(1), rig.times(1)) == ([("first", 7), ("second", 7)], [5, 6])


@pytest.mark.parametrize("names", [("Id", "A", "B"), ("A", "B", "Id"), ("A", "Id", "B")])
@pytest.mark.parametrize("apart", [0, 0.001])
def test_the_line_s_part_tag_names_each_row_in_whatever_order_it_is_written(names, apart):
    rig = flow("null", "null", "part: Id")
    rig.set(initial=True, Id="old", A=-1, B=-1)
    for part in range(4):
        for name in names:
            rig.set(**{name: part})
            rig.wait(apart)
        rig.wait(0.01)
    rig.wait(3)
    assert rig.exits(0) == rig.exits(1) == [(str(part), part) for part in range(4)]


def test_rows_without_ids_keep_their_stages_together_when_one_does_not_change():
    rig = flow("null", "null")
    rig.set(initial=True, A=0, B=0)
    for second, values in enumerate([{"A": 1}, {"A": 2, "B": 5, "R": 8}, {"A": 3}]):
        rig.set(LONG_AGO + second, **values)
    rig.wait(6)
    assert (rig.exits(1), rig.readings(1)) == ([("1", 0), ("2", 5), ("3", 5)], [("2", 8)])


@pytest.mark.parametrize("top", ["", "part: Id"])
def test_rows_that_share_a_stamp_are_still_parts_of_their_own(top):
    rig = flow("null", "null", top)
    for number, stamp in [(1, 0), (2, 1), (2, 1), (3, 1), (4, 2)]:
        rig.set(LONG_AGO + stamp, A=number, B=number, R=number, **({"Id": number} if top else {}))
    rig.wait(6)
    assert (
        rig.exits(0) == rig.exits(1) == rig.readings(1) == [(str(number), number) for number in range(1, 5)]
    )
    assert rig.times(1) == [LONG_AGO + stamp for stamp in (0, 1, 1, 2)]


def test_messages_without_parts_are_paired_first_in_first_out():
    rig = flow("null", "null")
    for second in range(6):
        rig.at(second, A=second)
        if second >= 2:
            rig.at(second + 0.01, B=second - 2)
    rig.wait(3)
    assert rig.exits(1) == rig.exits(0)[:4] == [(str(second + 1), second) for second in range(4)]


@pytest.mark.parametrize("step", [HOUR, -HOUR, 20, -20, 9000 * DAY])
def test_a_clock_step_on_a_live_line_moves_no_value_to_another_part(step):
    rig = flow()
    play(rig, range(20))
    play(rig, range(20, 40), start=step)
    rig.set(step + 39, Q=1)
    assert_in_step(rig.finish(), 40)
    assert (rig.times(0), rig.readings(0)) == (list(range(40)), [("40", 1)])


@pytest.mark.parametrize("step", [HOUR, -HOUR, -20])
def test_one_source_s_clock_may_step_while_another_s_does_not(step):
    rig = flow()
    for second in range(60):
        rig.at(second, A=second)
        rig.set(second + step * (20 <= second < 40), B=second)
    assert_in_step(rig.finish(), 60)


def test_published_times_follow_a_clock_that_is_put_right():
    rig = flow()
    play(rig, range(20), start=-HOUR)
    play(rig, range(20, 40))
    assert_in_step(rig.finish(), 40)
    assert (rig.times(0)[10], rig.times(0)[30]) == (10 - HOUR, 30)


def test_a_slow_line_loses_no_part_to_a_step_back():
    rig = flow("{id: Id, done: Count}", "{fifo: Out}")
    for count in range(1, 9):
        rig.set(rig.now - HOUR * (count > 4), Id=count, Count=count, A=count)
        rig.wait(30)
    assert rig.exits(0) == [(str(count), count) for count in range(1, 9)]


def test_a_step_back_in_a_history_played_fast_is_followed():
    rig = flow()
    play(rig, range(20), start=LONG_AGO, pace=200)
    play(rig, range(20, 40), start=LONG_AGO - HOUR, pace=200)
    rig.wait(10)
    assert_in_step(rig, 40)
    assert rig.times(0)[19:21] == [LONG_AGO + 19, LONG_AGO - HOUR + 20]


@pytest.mark.parametrize(("start", "pace"), [(0, 1), (LONG_AGO, 200)])
@pytest.mark.parametrize("when", [0, 20, 40])
@pytest.mark.parametrize("offset", [9000 * DAY, -9000 * DAY])
def test_one_wild_stamp_moves_no_value_to_another_part(start, pace, when, offset):
    rig = flow()
    play(rig, range(when), start=start, pace=pace)
    rig.set(start + offset, B=when, R=1)
    play(rig, range(when, 40), start=start, pace=pace)
    rig.wait(10)
    assert_in_step(rig, 40)
    assert rig.times(0)[:40] == [start + second for second in range(40)]
    assert not rig.readings(1)


@pytest.mark.parametrize("pause", [0, 3])
def test_a_history_that_is_sent_twice_counts_once(pause):
    rig = flow("{done: Count}", "{fifo: Out}")
    for _ in range(2):
        for count in range(1, 30):
            rig.set(LONG_AGO + 100 * count, Count=count, A=count)
        rig.wait(pause)
    rig.wait(10)
    assert rig.exits(0) == [(str(count), count) for count in range(1, 30)]


@pytest.mark.parametrize("track", ["null", "{after: 5s}", "{fifo: Out}"])
def test_a_named_part_with_a_far_future_time_blocks_no_other(track):
    rig = flow("null", track)
    rig.set(initial=True, B=-1)
    for number in range(4):
        rig.wait(1)
        rig.set(B=number)
        rig.send(0, str(number), rig.now + 9000 * DAY * (number == 1), A=number)
        rig.at(rig.now + 5, B=number, **({"Out": number + 1} if "fifo" in track else {}))
    rig.wait(5)
    assert [row for row in rig.exits(1) if row[0] != "1"] == [("0", 0), ("2", 2), ("3", 3)]


def test_first_values_with_old_stamps_make_no_parts():
    rig = flow()
    rig.set(-3 * DAY, B=7)
    rig.set(-DAY, A=1)
    rig.set(A=2)
    assert rig.finish().exits(1) == [("1", 7)]


def test_an_old_first_value_does_not_hold_up_a_live_line():
    rig = flow()
    rig.set(-DAY, B=7)
    for second in range(8):
        rig.at(second, A=second)
    assert rig.times(0) == [0, 1, 2, 3, 4]


def test_an_old_value_that_comes_late_does_not_replace_a_newer_one():
    rig = flow()
    rig.at(0, B=7)
    for second in range(20):
        rig.at(second, A=second)
        if second in (10, 15):
            rig.set(-second, B=-second)
    assert {value for _, value in rig.finish().exits(1)} == {7}


def test_a_backlog_after_a_restart_gives_the_parts_that_were_missed():
    rig = flow()
    play(rig, range(20))
    rig.now = 50
    rig.feed(Restart(moment(50)))
    rig.wait(1)
    play(rig, range(20, 51), pace=1000)
    play(rig, range(51, 60))
    assert_in_step(rig.finish(), 60)


def test_a_gateway_may_send_its_values_in_bundles():
    rig = flow()
    for first in range(0, 60, 10):
        rig.wait(first + 9 - rig.now)
        play(rig, range(first, first + 10), pace=1e6)
    assert rig.finish().exits(1)[25:55] == [(str(second + 1), second + 5) for second in range(25, 55)]
