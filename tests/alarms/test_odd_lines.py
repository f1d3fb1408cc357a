"""Lines at the edge of what a line file allows train, and run without a warning or a false alarm."""

import numpy as np
import pytest

from koopline_edge.config.line import Line
from koopline_edge.estimation.model import Model
from koopline_edge.events import label_code
from koopline_edge.times import SECOND
from koopline_trainer.parts import Parts
from koopline_trainer.training import train
from tests.alarms.bench import Bench, lead, shifted

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

QUALITY = {"quality": {"Size": {}}}
LINES = {
    "no signals at all": [QUALITY],
    "stages without signals or quality": [
        {},
        {"signals": {"Heat": {}}},
        {},
        QUALITY,
        {"signals": {"Flow": {}}},
    ],
    "constant, absent and huge signals": [
        {"signals": dict.fromkeys(["Heat", "Constant", "Zero", "Absent", "Huge"]), **QUALITY}
    ],
    "only labels": [{"signals": {"Supplier": {"role": "noise", "categorical": True}}, **QUALITY}],
    "a product named at the last stage": [
        {"signals": {"Heat": {}}, **QUALITY},
        {"signals": {"Product": {}}, "quality": {"Gloss": {}}},
    ],
    "more signals than parts": [{"signals": dict.fromkeys(["Heat", *map(str, range(150))]), **QUALITY}],
}


def parts_of(line, count, seed):
    random = np.random.default_rng(seed)
    labels = {label_code(text): text for text in "ab"}
    fixed = {"Constant": 7.0, "Zero": 0.0, "Absent": np.nan}
    signals = random.normal(size=(count, len(line.signals)))
    for column, (name, signal) in enumerate(line.signals.items()):
        scaled = signals[:, column] * (1e12 if name == "Huge" else 1)
        signals[:, column] = (
            random.choice(list(labels), count) if signal.categorical else fixed.get(name, scaled)
        )
    time = np.tile(np.arange(count)[:, None] * SECOND, len(line.stages))
    readings = random.normal(size=(count, len(line.quality)))
    return Parts(
        line, [f"P{row}" for row in range(count)], np.ones(time.shape, bool), time, signals, readings, labels
    )


@pytest.mark.parametrize("name", LINES)
def test_an_odd_line_is_quiet_until_something_is_wrong(name):
    stages = [{"name": f"s{number}", **stage} for number, stage in enumerate(LINES[name])]
    line = Line.model_validate(
        {"name": "odd", "stages": stages, "product": "Product" if "product" in name else None}
    )
    bench = Bench(Model(train(parts_of(line, 120, 0), effort=0.02)))
    faults = {"Size": 10.0, **({"Heat": 10.0} if "Heat" in line.signals else {})}
    parts = shifted(parts_of(line, 160, 1), slice(100, None), **faults)
    assert not bench.play(parts, slice(100)).raised()
    bench.restart()
    assert bench.play(parts, slice(100, None)).raised("quality")
    assert [lead(alarm) for alarm in bench.raised("process")] == [name for name in faults if name == "Heat"]
