"""The whole engine behind tracking: the estimates do not depend on how tags are delivered."""

import json
from itertools import pairwise

import numpy as np
import pytest

from koopline_edge.engine import Engine
from koopline_edge.estimation.bundle import read_bundle
from koopline_edge.estimation.model import Model
from koopline_edge.events import Tick
from koopline_trainer.simulator import demo_line, history
from tests.support.seals import by_part_and_stage, numbers
from tests.tracking.rig import LONG_AGO, moment, samples

PARTS = 60


def tracked_by_tags(line):
    tracks = [{"id": "Id", "done": "Count"}, {"fifo": "Out"}, {"after": 9}]
    stages = [stage.model_dump() | {"track": track} for stage, track in zip(line.stages, tracks, strict=True)]
    return type(line).model_validate(line.model_dump() | {"stages": stages})


def tag_log(line):
    parts = history(demo_line(), PARTS, 5).parts
    log = []
    for row, part in enumerate(parts.ids):
        for stage, delay in enumerate([0, 12, 21]):
            names = list(line.stages[stage].signals) + list(line.stages[stage].quality)
            values = [
                *parts.signals[row, line.signal_columns[stage]],
                *parts.readings[row, line.quality_columns[stage]],
            ]
            counts = [{"Id": part, "Count": row + 1}, {"Out": row + 1}, {}][stage]
            sent = {
                name: parts.labels.get(value, value)
                for name, value in zip(names, values, strict=True)
                if not np.isnan(value)
            }
            log += [(5 * row + delay, name, value) for name, value in (sent | counts).items()]
    return sorted(log, key=lambda sample: sample[0])


def estimates(outputs):
    sent = [
        message for output in outputs for message in output.messages if message.topic.startswith("estimate/")
    ]
    return by_part_and_stage(json.loads(message.payload) for message in sent)


@pytest.mark.parametrize("seed", range(3))
def test_any_order_within_the_wait_and_any_batching_gives_replay_s_estimates(seals_model, seed):
    model, random = Model(read_bundle(seals_model)), np.random.default_rng(seed)
    line = tracked_by_tags(model.line)
    log = [(time, LONG_AGO + time, name, value) for time, name, value in tag_log(line)]
    replay = Engine(model, line)
    expected = estimates(
        [replay.process([samples(line, [(row[1], *row[1:]) for row in log])]), replay.finish()]
    )

    rows = sorted(((row[0] / 50 + random.uniform(0, 1.9), *row[1:]) for row in log), key=lambda row: row[0])
    cuts = [0, *np.unique(random.integers(1, len(rows), 100)), len(rows)]
    events = [samples(line, rows[start:end]) for start, end in pairwise(cuts)]
    live = Engine(model, line)
    found = estimates([live.process([event]) for event in [*events, Tick(moment(rows[-1][0] + 6))]])

    assert len(expected) == 3 * PARTS
    assert found.keys() == expected.keys()
    for key, estimate in expected.items():
        assert (found[key]["time"], found[key]["status"]) == (estimate["time"], estimate["status"])
        assert numbers(found[key]) == pytest.approx(numbers(estimate), rel=1e-4)
