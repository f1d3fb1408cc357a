"""Seeded lines with known truth: how events are ordered, cut, repeated or paced never changes a stage vector."""

import numpy as np
import pytest

from koopline_edge.events import Tick
from koopline_trainer.parts import collect_parts
from tests.tracking.rig import (
    DAY,
    HOUR,
    LONG_AGO,
    Rig,
    assert_keeps_its_promises,
    make_line,
    messages,
    moment,
    samples,
)

SEEDS = range(6)
PARTS = 40
DISCRETE = make_line("""
    stages:
      - name: press
        track: {id: Id, done: Count}
        signals: {Peak: {aggregate: max}, Lot: {categorical: true}}
        quality: {Q: {}}
      - {name: oven, track: {fifo: Out}, signals: {Heat: {setpoint: HeatSP}, Draught: {aggregate: mean}}}
      - {name: cooler, track: {after: 7s}, signals: {Air: {}}, quality: {R: {}}}""")
CONTINUOUS = make_line("""
    running: Run
    stages:
      - {name: die, track: {every: 2s}, signals: {A: {aggregate: std}, B: {}}, quality: {Q: {}}}
      - {name: bath, track: {distance: 20, speed: Belt}, signals: {C: {aggregate: min}}, quality: {R: {}}}
      - {name: saw, track: {after: 3s}, signals: {D: {}}}""")
ROWS = make_line("""
    part: Id
    stages: [{name: a, signals: {A: {}, B: {}}}, {name: b, signals: {C: {}}, quality: {R: {}}}]""")
NAMED = make_line("""
    stages:
      - {name: a, signals: {A: {}, B: {categorical: true}}, quality: {Q: {}}}
      - {name: b, signals: {C: {}, D: {}}, quality: {R: {}}}""")


def discrete_plant(random):
    """Samples in time order, and the peak, heat and air that each part really had."""
    log, truth = [(0, "Count", 50), (0, "Out", 7), (0, "HeatSP", 9), (0, "Draught", 1)], {}
    for number in range(PARTS):
        start, part = 10 * number + 1, f"p{number}"
        peaks, heat, air = (
            random.integers(1, 99, 3).tolist(),
            int(random.integers(3)),
            int(random.integers(3)),
        )
        log += [(start, "Id", part), (start, "Peak", 0), (start + 1, "Lot", f"lot{number // 7}")]
        log += [(start + 2 + step, "Peak", peak) for step, peak in enumerate(peaks)]
        log += [(start + 6, "Count", 51 + number), (start + 7, "Q", number)]
        out = start + 30 + int(random.integers(3))
        log += [
            (out - 1, "Heat", heat),
            (out - 2, "Draught", int(random.integers(4))),
            (out, "Out", 8 + number),
        ]
        log += [(out + 6, "Air", air), (out + 7.5, "R", number)]
        truth[part] = max(peaks), heat, air
    return sorted(log, key=lambda sample: sample[0]), truth


def continuous_plant(random):
    log = []
    for second in range(3 * PARTS):
        log += [(second, name, int(random.integers(3))) for name in "ABCD"]
        log += [(second, "Belt", 1 + second // 20 % 3), (second, "Run", not 50 <= second < 63)]
        log += [(second, name, second) for name in "QR" if random.random() < 0.2]
    return [*log, (3 * PARTS, "D", 5)]


def row_plant(random):
    log = []
    for row in range(PARTS):
        log += [
            (row, "Id", f"p{row}"),
            *((row, name, int(random.integers(3))) for name in "ABC"),
            (row, "R", row),
        ]
    return log


PLANTS = {
    "discrete": (DISCRETE, lambda random: discrete_plant(random)[0]),
    "continuous": (CONTINUOUS, continuous_plant),
    "rows": (ROWS, row_plant),
}


def changes_only(line, log):
    held = {}
    for time, name, value in log:
        if name in line.quality or held.get(name) != value:
            yield time, name, value
        held[name] = value


def deliver(line, rows, random=None, *, build=samples, tick=0.25, reload=False, quiet=12):
    """Rows in arrival order, with ticks between. With `random` they are cut into events and batches anywhere."""
    rig, rows = Rig(line), sorted(rows, key=lambda row: row[0])
    ticks = np.arange(rows[0][0], rows[-1][0] + quiet, tick).tolist()
    events, run = [], []
    for item in sorted([*rows, *((at,) for at in ticks)], key=lambda item: item[0]):
        if run and (len(item) == 1 or (random and random.random() < 0.3)):
            events.append(build(line, run))
            run = []
        if len(item) == 1:
            events.append(Tick(moment(item[0])))
        else:
            run.append(item)
    events += [build(line, run)] if run else []
    while events:
        size = int(random.integers(1, 40)) if random else len(events)
        rig.feed(*events[:size])
        events = events[size:]
        if reload:
            rig.reload()
    return rig


def replay(line, log):
    rig = Rig(line)
    rig.feed(samples(line, [(LONG_AGO + time, LONG_AGO + time, name, value) for time, name, value in log]))
    return rig.finish()


def results(rig):
    """All that an estimate depends on: the rows and their order, without arrivals."""
    return [row._replace(arrival=0) for row in rig.rows if row.kind != "lost"]


@pytest.mark.parametrize("seed", SEEDS)
def test_each_part_gets_the_values_that_it_really_had(seed):
    log, truth = discrete_plant(np.random.default_rng(seed))
    parts = collect_parts(
        DISCRETE, [samples(DISCRETE, [(time, time, name, value) for time, name, value in log])]
    )
    assert dict(zip(parts.ids, map(tuple, parts.signals[:, [0, 2, 4]].tolist()), strict=True)) == truth
    assert parts.readings.tolist() == [[number, number] for number in range(PARTS)]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("pace", [1, 200, 1e6])
@pytest.mark.parametrize("plant", PLANTS)
def test_any_order_within_the_wait_at_any_pace_gives_what_replay_gives(plant, pace, seed):
    random = np.random.default_rng(seed)
    line, make = PLANTS[plant]
    log = make(random)
    sent = list(changes_only(line, log))
    sent += [sent[row] for row in random.integers(len(sent), size=20)]
    rows = [
        (time / pace + random.uniform(0, 1.9), LONG_AGO + time, name, value) for time, name, value in sent
    ]
    # A line at its own pace has not ended when it falls silent, and a history played fast has.
    live = deliver(line, rows, random, quiet=0.1).finish() if pace == 1 else deliver(line, rows, random)
    assert results(live) == results(replay(line, log))


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("plant", PLANTS)
def test_cuts_and_restores_change_nothing_even_when_clocks_and_values_go_wrong(plant, seed):
    random = np.random.default_rng(seed)
    line, make = PLANTS[plant]
    pace, step, stepped_at = (
        random.choice([1, 50]),
        random.choice([-HOUR, -15, 15, HOUR]),
        random.uniform(5, PARTS),
    )
    rows = []
    for time, name, value in make(random):
        delay = random.choice([0, 0.2, 5, 30], p=[0.9, 0.07, 0.02, 0.01])
        stamp = time + step * (time > stepped_at) + random.choice([0, 900 * DAY], p=[0.995, 0.005])
        rows.append((time / pace + delay, stamp, name, None if random.random() < 0.01 else value))
    whole = deliver(line, rows, tick=1).finish()
    cut = deliver(line, rows, random, tick=1, reload=True).finish()
    assert cut.rows == whole.rows
    assert cut.tracker.status() == whole.tracker.status()
    assert_keeps_its_promises(whole)


def named_messages(random):
    rows = []
    for number in range(PARTS):
        for stage, names in enumerate(["ABQ", "CDR"]):
            values = {name: 10 * number + place for place, name in enumerate(names)}
            pieces = [values] if random.random() < 0.5 else [{name: value} for name, value in values.items()]
            rows += [(number + 10 * stage, stage, f"p{number}", piece) for piece in pieces]
    return rows


@pytest.mark.parametrize("seed", SEEDS)
def test_messages_in_any_order_and_number_give_each_part_its_values_once(seed):
    random = np.random.default_rng(seed)
    sent = named_messages(random)
    sent += [sent[row] for row in random.integers(len(sent), size=60)]
    rig = deliver(NAMED, [(random.uniform(0, 4), *row) for row in sent], random, build=messages)
    assert sorted(rig.exits(0)) == sorted(
        (f"p{part}", 10 * part, str(10 * part + 1)) for part in range(PARTS)
    )
    assert sorted(rig.exits(1)) == sorted((f"p{part}", 10 * part, 10 * part + 1) for part in range(PARTS))
    assert sorted(rig.readings(1)) == sorted((f"p{part}", 10 * part + 2) for part in range(PARTS))


@pytest.mark.parametrize("seed", SEEDS)
def test_cuts_and_restores_change_nothing_even_when_messages_are_lost_late_or_reuse_ids(seed):
    random = np.random.default_rng(seed)
    tracking = NAMED.tracking.model_copy(update={"give_up_after": 20, "max_in_flight": 15, "remember": 15})
    line = NAMED.model_copy(update={"tracking": tracking})
    rows = [
        (
            time + random.choice([0, 3, 30], p=[0.8, 0.1, 0.1]),
            time,
            stage,
            part[:2] if seed % 2 else part,
            values,
        )
        for time, stage, part, values in named_messages(random)
        if random.random() < 0.9
    ]
    whole = deliver(line, rows, build=messages).finish()
    assert deliver(line, rows, random, build=messages, reload=True).finish().rows == whole.rows
    assert_keeps_its_promises(whole)
