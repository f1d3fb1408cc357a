"""Parts that are followed by id tags, counters and triggers."""

import pytest
from pydantic import ValidationError

from koopline_edge.errors import UserError
from koopline_edge.tracking.counter import PartCounter
from tests.tracking.rig import DAY, Rig, make_line


def two_stages(first, second, force="{}"):
    return Rig(f"""
        stages:
          - {{name: press, track: {first}, signals: {{Force: {force}}}, quality: {{Q: {{}}}}}}
          - {{name: oven, track: {second}, signals: {{Heat: {{}}}}, quality: {{R: {{}}}}}}""")


def press(rig, *parts):
    """Each part takes ten seconds, and has the next count as its force."""
    for part in parts:
        count, start = round(rig.now) // 10 + 1, round(rig.now) // 10 * 10
        rig.at(start + 2, Id=part)
        rig.at(start + 5, Force=count)
        rig.at(start + 10, Count=count)


@pytest.fixture
def rig():
    rig = two_stages("{id: Id, done: Count}", "{fifo: Out}")
    rig.set(initial=True, Id="", Count=0, Out=70, Heat=200)
    return rig


@pytest.mark.parametrize(
    ("values", "parts"),
    [
        ([17, 18, 18, 19, 22], [0, 1, 0, 1, 3]),
        ([1, 0, 1, 1, 0, 1], [1, 0, 1, 0, 0, 1]),
        ([0, 5, 0, 5], [0, 1, 0, 1]),
        ([65534, 65535, 0, 1], [0, 1, 1, 1]),
        ([32767, -32768, -32767], [0, 1, 1]),
        ([531, 532, 0, 1], [0, 1, 0, 1]),
        ([531, 532, 1], [0, 1, 1]),
        ([8, 12, 16, 24], [0, 1, 1, 2]),
        ([5, 6, 90_000, float("inf"), 90_001], [0, 1, 1, 0, 1]),
    ],
)
def test_counters_triggers_wraps_and_resets_are_told_apart(values, parts):
    counter = PartCounter()
    assert [counter.count(value, initial=False, opening=not at) for at, value in enumerate(values)] == parts


def test_a_counter_that_is_first_heard_in_mid_run_has_just_moved():
    rig = two_stages("{done: Count}", "{fifo: Out}")
    rig.at(0, Force=1, Heat=2)
    rig.at(5, Count=501)
    rig.at(20, Out=77)
    rig.finish()
    assert (rig.exits(0), rig.exits(1)) == ([("1", 1)], [("1", 2)])


def test_a_history_s_opening_count_is_no_part_on_a_server_that_began_at_zero(rig):
    rig.at(0, Id="a", Count=500, Force=0)
    rig.at(5, Count=501, Force=1)
    assert rig.finish().exits(0) == [("a", 1)]


def test_the_manual_s_example_follows_parts_from_press_to_oven():
    rig = Rig("""
        timezone: Europe/Berlin
        running: LineRunning
        product: Recipe
        stages:
          - name: press
            track: {id: PressPartId, done: PressCycleCount}
            signals:
              Force: {aggregate: max}
              DieTemperature: {role: control, setpoint: DieTemperatureSP, resolution: 0.5, settle: 120s}
              Supplier: {role: noise, categorical: true}
          - name: oven
            track: {after: 45s}
            quality:
              Porosity: {goal: min, upper: 2.0, weight: 2}""")
    rig.set(-9 * DAY, initial=True, LineRunning=1, Recipe=7, Supplier="Acme", PressCycleCount=40, Force=0)
    rig.set(-DAY, initial=True, DieTemperature=181, DieTemperatureSP=180, PressPartId="old")
    for number, peak in enumerate([90, 70]):
        for offset, values in enumerate([{"PressPartId": f"P{number}"}, {"Force": peak}, {"Force": 0}]):
            rig.at(10 * number + offset + 1, **values)
        rig.at(10 * number + 5, PressCycleCount=41 + number)
    rig.at(61, Porosity=1.5)
    rig.wait(30)
    assert rig.exits(0) == [("P0", 90, 181, "Acme", "7"), ("P1", 70, 181, "Acme", "7")]
    assert rig.rows[0].extra == (None, 180, None, None, True)
    assert (rig.times(0), rig.times(1), rig.readings(1)) == ([5, 15], [50, 60], [("P1", 1.5)])


def test_a_part_leaves_one_wait_after_its_trigger(rig):
    press(rig, "a")
    rig.wait(2)
    assert not rig.rows
    rig.wait(0.25)
    assert [(row.part, row.time, row.arrival) for row in rig.rows] == [("a", 10, 12)]


def test_an_id_alone_ends_a_part_when_it_changes_or_clears():
    rig = two_stages("{id: Id}", "{after: 1s}")
    rig.at(0, Id="a", Force=1)
    rig.at(10, Id="b", Force=2)
    rig.at(20, Id=0, Force=0)
    rig.at(30, Id="c", Force=3)
    rig.wait(100)
    assert (rig.exits(0), rig.times(0)) == ([("a", 1), ("b", 2)], [10, 20])
    assert rig.finish().exits(0)[-1] == ("c", 3)


def test_an_id_that_lingers_in_its_tag_does_not_hold_up_the_next_stage():
    rig = two_stages("{id: Id}", "{id: OvenId, done: Out}")
    rig.at(0, Id="a", Force=1, Out=5)
    rig.at(10, OvenId="a", Heat=200)
    rig.at(20, Out=6)
    rig.wait(3)
    assert (rig.exits(0), rig.exits(1)) == ([("a", 1)], [("a", 200)])


def test_id_values_and_count_may_share_one_stamp(rig):
    for count in range(1, 4):
        rig.at(count, Id=f"p{count}", Force=count, Count=count)
    assert rig.finish().exits(0) == [("p1", 1), ("p2", 2), ("p3", 3)]


def test_one_scan_may_count_a_part_and_load_the_next(rig):
    rig.at(0, Id="p1")
    for count in range(1, 4):
        rig.at(10 * count - 5, Force=count)
        rig.at(10 * count, Id=f"p{count + 1}", Count=count)
    assert rig.finish().exits(0) == [("p1", 1), ("p2", 2), ("p3", 3)]


def test_an_id_may_be_cleared_just_before_its_count(rig):
    rig.at(1, Id="a", Force=1)
    rig.at(5, Id="")
    rig.at(6, Count=1)
    assert rig.finish().exits(0) == [("a", 1)]


def test_a_new_id_without_a_count_ends_the_part_before_with_its_own_values(rig):
    rig.at(1, Id="a", Force=1)
    rig.at(11, Id="b", Force=2)
    rig.at(20, Count=1)
    assert rig.finish().exits(0) == [("a", 1), ("b", 2)]
    assert rig.counts == {"missed triggers": 1}


def test_a_queue_is_first_in_first_out_and_values_latch(rig):
    press(rig, "a", "b", "c")
    rig.at(40, Out=71)
    rig.at(50, Out=72, Heat=210)
    rig.at(60, Out=73)
    rig.at(70, Out=74)
    assert rig.finish().exits(1) == [("a", 200), ("b", 210), ("c", 210)]
    assert rig.counts == {"triggers without a part": 1}


def test_parts_without_ids_are_numbered_and_a_counter_s_jump_keeps_them_in_step():
    rig = two_stages("{done: Count}", "{fifo: Out}")
    rig.set(initial=True, Count=10, Out=0)
    rig.at(1, Count=11, Force=1)
    rig.at(3, Count=13, Force=3)
    rig.at(11, Out=1, Heat=1)
    rig.at(13, Out=3, Heat=3)
    rig.finish()
    assert rig.exits(0) == rig.exits(1) == [("1", 1), ("2", None), ("3", 3)]


def test_travel_times_bring_a_queue_back_in_step_by_themselves():
    rig = two_stages("{id: Id, done: Count}", "{fifo: Out, at_least: 25s, at_most: 35s}")
    rig.set(initial=True, Out=0, Count=0)
    press(rig, "a", "b")
    rig.at(21, Out=1, Heat=0)
    rig.at(50, Out=2, Heat=2)
    rig.finish()
    assert (rig.exits(1), rig.lost(1)) == ([("b", 2)], [("a", "it missed its trigger")])


@pytest.mark.parametrize(
    ("arguments", "leaving"), [({"next": "b"}, ["b", "c"]), ({"waiting": 1}, ["c"]), ({"waiting": 4}, ["a"])]
)
def test_a_person_can_bring_a_queue_back_in_step(rig, arguments, leaving):
    press(rig, "a", "b", "c")
    rig.wait(5)
    rig.command("resync", stage="oven", **arguments)
    rig.at(50, Out=71)
    rig.at(60, Out=72)
    assert [part for part, _ in rig.finish().exits(1)] == leaving


@pytest.mark.parametrize(
    ("arguments", "refusal"),
    [
        ({"stage": "kiln", "waiting": 0}, "Its stages are press, oven"),
        ({"stage": "press", "waiting": 0}, "not taking parts from"),
        ({"stage": "oven"}, "Give either"),
        ({"stage": "oven", "next": "z"}, "not on the line"),
        ({"stage": "oven", "waiting": -1}, "wrong arguments"),
    ],
)
def test_a_wrong_resync_is_refused(rig, arguments, refusal):
    with pytest.raises(UserError, match=refusal):
        rig.command("resync", **arguments)


def test_a_scrap_tag_takes_its_part_out_of_the_queue():
    rig = two_stages("{id: Id, done: Count, scrap: Reject}", "{fifo: Out}")
    rig.set(initial=True, Count=0, Out=0, Reject=0, Heat=200)
    press(rig, "a")
    rig.at(11, Reject=1)
    press(rig, "b")
    rig.at(40, Out=1)
    rig.finish()
    assert (rig.lost(1), rig.exits(1)) == ([("a", "scrapped")], [("b", 200)])


def test_parallel_machines_each_have_their_own_tags():
    machines = (
        "{machines: [{id: IdA, done: A, tags: {Force: ForceA}}, {id: IdB, done: B, tags: {Force: ForceB}}]}"
    )
    rig = two_stages(machines, "{fifo: Out}", "{aggregate: max, missing: [999]}")
    rig.at(0, IdA="a", ForceA=1, Out=5, Heat=200)
    rig.at(1, IdB="b", ForceB=2)
    rig.at(2, ForceB=999)
    rig.at(2.5, ForceB=1)
    rig.at(5, B=1)
    rig.at(9, A=1)
    rig.at(20, Out=6)
    rig.finish()
    assert (rig.exits(0), rig.exits(1)) == ([("b", 2), ("a", 1)], [("b", 200)])


@pytest.mark.parametrize("track", ["{id: Box, was: Was, done: Out}", "{id: Box, fifo: Out}"])
def test_a_part_may_get_a_new_id_and_still_answers_to_the_old(track):
    rig = two_stages("{id: Id, done: Count}", track)
    press(rig, "a", "b")
    rig.at(30, Box="box", Heat=200, **({"Was": "a"} if "was" in track else {}))
    rig.at(31, Out=1)
    rig.wait(3)
    rig.reload()
    rig.send(0, "a", Q=4)
    rig.send(1, "box", R=5)
    rig.wait(3)
    assert [(row.kind, row.serial, row.part) for row in rig.rows[2:]] == [
        ("exit", 0, "box"),
        ("reading", 0, "box"),
        ("reading", 0, "box"),
    ]


def test_a_reading_that_names_a_reused_id_does_not_overtake_its_tags(rig):
    press(rig, "a")
    rig.send(0, "a", Q=1)
    press(rig, "a2", "a")
    rig.send(0, "a", Q=3)
    rig.at(32, Id="a2")
    rig.wait(4)
    rig.send(0, "a2", Q=4)
    rig.at(45, Count=4)
    assert [(row.serial, *row.values) for row in rig.finish().rows if row.kind == "reading"] == [
        (0, 1),
        (2, 3),
        (3, 4),
    ]


def test_an_id_that_comes_round_again_is_a_new_part(rig):
    press(rig, "a", "b", "a")
    rig.finish()
    assert [(row.serial, row.part) for row in rig.rows if row.kind == "exit"] == [
        (0, "a"),
        (1, "b"),
        (2, "a"),
    ]


@pytest.mark.parametrize(("how", "value"), [("last", 4), ("mean", 5), ("min", 2), ("max", 10), ("std", 3)])
def test_an_aggregate_weighs_values_by_how_long_they_held(how, value):
    rig = two_stages("{id: Id, done: Count}", "{after: 1s}", f"{{aggregate: {how}}}")
    rig.at(0, Force=99)
    rig.at(1, Force=2)
    for time, values in [(2, {"Id": "a"}), (4, {"Force": 10}), (6, {"Force": 4}), (7, {"Force": 4})]:
        rig.at(time, **values)
    rig.at(10, Count=1)
    rig.at(11, Force=-99)
    assert rig.finish().exits(0) == [("a", value)]


def test_an_aggregate_of_a_mostly_unknown_tag_is_missing():
    rig = two_stages("{id: Id, done: Count}", "{after: 1s}", "{aggregate: max}")
    rig.at(0, Id="a", Force=1)
    rig.at(2, Force=None)
    rig.at(10, Count=1)
    assert rig.finish().exits(0) == [("a", None)]


def test_readings_do_not_latch_and_go_to_the_part_in_the_stage_or_the_last_to_leave(rig):
    rig.set(initial=True, Q=9)
    rig.at(2, Id="a", Force=1)
    rig.at(4, Q=1)
    rig.at(10, Count=1)
    press(rig, "b", "c")
    rig.at(31, Q=3)
    press(rig, "d")
    assert rig.finish().readings(0) == [("a", 1), ("c", 3)]


def test_a_lab_reading_belongs_to_the_time_sampled_and_can_be_corrected(rig):
    press(rig, "a", "b", "c")
    rig.wait(DAY)
    for value in (5, 5, 6):
        rig.set(18, Q=value)
        rig.wait(5)
    assert [(row.part, row.values, row.extra) for row in rig.rows[3:]] == [
        ("b", (5,), (None,)),
        ("b", (6,), (5,)),
    ]


def test_values_that_a_source_repeats_on_connecting_make_no_parts(rig):
    press(rig, "a")
    for _ in range(2):
        rig.wait(30)
        rig.source(False, "Id", "Count", "Force")
        rig.wait(30)
        rig.source(True, "Id", "Count", "Force")
        rig.set(10, initial=True, Id="a", Count=1, Force=1)
    rig.at(200, Id="b")
    rig.at(205, Count=2)
    assert rig.finish().exits(0) == [("a", 1), ("b", 1)]


def test_parts_that_left_while_their_source_was_down_get_no_values(rig):
    press(rig, "a", "b")
    rig.at(22, Out=71)
    rig.source(False, "Out", "Heat")
    rig.wait(60)
    rig.source(True, "Out", "Heat")
    rig.set(50, initial=True, Out=72, Heat=250)
    assert rig.finish().exits(1) == [("a", 200), ("b", None)]


def test_a_trigger_that_comes_too_late_gets_no_value_of_the_next_part():
    rig = two_stages("{done: Count}", "{after: 1s}")
    rig.at(0, Count=5, Force=1)
    rig.at(11, Force=2)
    rig.wait(5)
    rig.set(10, Count=6)
    rig.at(20, Count=7)
    rig.finish()
    assert (rig.exits(0), rig.times(0)) == ([("1", None), ("2", 2)], [10, 20])


@pytest.mark.parametrize(
    ("first", "second", "remedy"),
    [
        ("{after: 1s}", "{after: 1s}", "Track it with every"),
        ("{every: 1s}", "{every: 1s}", "only the first stage"),
        ("{id: A}", "{distance: 3}", "distance and speed go together"),
        ("{id: A, every: 1s}", "{after: 1s}", "choose one way"),
        ("{}", "{after: 1s}", "choose one way"),
        ("{done: A, fifo: B}", "{after: 1s}", "not both"),
        ("{id: A}", "{done: B, was: C}", "was needs id"),
        ("{id: A}", "{after: 1s, at_most: 2s}", "need fifo or done"),
        ("{machines: [{id: A, tags: {Typo: B}}]}", "{after: 1s}", "Typo, which is not a signal"),
    ],
)
def test_a_track_that_cannot_work_is_refused_with_its_remedy(first, second, remedy):
    with pytest.raises(ValidationError, match=remedy):
        make_line(f"stages: [{{name: a, track: {first}}}, {{name: b, track: {second}}}]")
