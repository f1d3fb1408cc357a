"""Seeded nonsense: any events in any mix, on every kind of line."""

import numpy as np
import pytest
from msgspec import structs

from koopline_edge.errors import UserError
from koopline_edge.events import Command, Restart, Samples, SourceState, Tick
from tests.tracking.rig import (
    DAY,
    HOUR,
    Rig,
    assert_keeps_its_promises,
    flatten,
    make_line,
    messages,
    moment,
    samples,
)

FIRST = [
    "null",
    "{every: 1s}",
    "{id: Id}",
    "{done: Count, scrap: Reject}",
    "{id: Id, done: Count, scrap: Reject}",
    "{machines: [{id: Id, tags: {A0: Own}}, {id: Other, done: Count}]}",
]
LATER = [
    "null",
    "{after: 0s}",
    "{after: 3s}",
    "{distance: 4, speed: Belt}",
    "{id: Box}",
    "{id: Box, was: Id, done: Out}",
    "{id: Box, fifo: Out}",
    "{fifo: Out, at_most: 20s}",
]


def random_line(random):
    stages = []
    for stage, track in enumerate([random.choice(FIRST), *random.choice(LATER, 2)]):
        how = random.choice(["last", "mean", "max", "std"])
        signals = f"A{stage}: {{aggregate: {how}, setpoint: SP}}, B{stage}: {{categorical: true}}"
        signals = signals if random.random() < 0.85 else ""
        track = track if signals or "Own" not in track else "null"
        stages.append(
            f"{{name: s{stage}, track: {track}, signals: {{{signals}}}, quality: {{Q{stage}: {{}}}}}}"
        )
    top = "".join(key for key in ("running: Run\n", "part: Id\n", "enable: Auto\n") if random.random() < 0.4)
    tracking = f"{{max_in_flight: 30, remember: 30, silence: 5s, wait: {random.choice([0, 2, 2])}}}"
    return make_line(f"{top}tracking: {tracking}\nstages: [{', '.join(stages)}]")


def random_events(line, random):
    now, offset, pace = 0.0, 0.0, random.choice([1, 1, 30])
    names = list(line.tags)

    def stamp():
        return round(
            now * pace + offset + random.choice([0, -1, -20, 400 * DAY], p=[0.9, 0.06, 0.03, 0.01]), 1
        )

    def value():
        return random.choice([None, 0, 1, 2, 3, 4])

    for _ in range(150):
        now += random.choice([0, 0.05, 0.7, 8], p=[0.2, 0.3, 0.45, 0.05])
        offset += random.choice([0, HOUR, -HOUR], p=[0.98, 0.01, 0.01])
        kind, stage, part = random.random(), int(random.integers(3)), str(random.integers(5))
        if kind < 0.55:
            rows = [(now, stamp(), name, value()) for name in random.choice(names, random.integers(1, 12))]
            yield samples(line, rows, initial=kind < 0.03)
        elif kind < 0.7:
            sent = [name for name in names if random.random() < 0.6]
            yield messages(line, [(now, stamp(), stage, part, {name: value() for name in sent})])
        elif kind < 0.94:
            yield Tick(moment(now))
        elif kind < 0.97:
            yield SourceState(moment(now), "plc", kind < 0.955, random.permutation(len(names))[:4].tolist())
        elif kind < 0.975:
            yield Restart(moment(now))
        elif kind < 0.99:
            yield Command(moment(now), "scrap", {"part": part}, "operator")
        else:
            yield Command(moment(now), "resync", {"stage": f"s{stage}", "waiting": 1}, "operator")


def cut_in_two(event, random):
    if not isinstance(event, Samples):
        return [event]
    cut = int(random.integers(len(event.tag) + 1))
    columns = {name: getattr(event, name) for name in ("arrival", "time", "tag", "value")}
    halves = slice(cut), slice(cut, None)
    return [
        structs.replace(event, **{name: column[half] for name, column in columns.items()}) for half in halves
    ]


def run(line, events, random=None):
    """In as few batches as can be, or with `random` in many, with a restore now and then."""
    rig, batch = Rig(line), []
    for event in events:
        if isinstance(event, Command):
            rig.feed(*batch)
            batch = []
            try:
                rig.rows += flatten(rig.tracker.command(event))
            except UserError:
                continue
        elif random:
            for half in cut_in_two(event, random):
                rig.feed(half)
                if random.random() < 0.1:
                    rig.reload()
        else:
            batch.append(event)
    rig.feed(*batch)
    return rig.finish()


@pytest.mark.parametrize("seed", range(40))
def test_any_events_keep_the_promises_and_give_one_result_however_they_are_cut(seed):
    random = np.random.default_rng(seed)
    line = random_line(random)
    events = list(random_events(line, random))
    whole = run(line, events)
    assert_keeps_its_promises(whole)
    assert run(line, events, random).rows == whole.rows
