import json
import logging
import sys

import numpy as np
import pytest

from koopline_edge.config.line import Line
from koopline_edge.config.sources import OpcUaSource
from koopline_edge.daemon.logs import JsonLine
from koopline_edge.engine import Engine
from koopline_edge.estimation.bundle import read_bundle
from koopline_edge.estimation.model import Model
from koopline_edge.events import BAD, Command, Samples, SourceState, Tick, label_code
from koopline_edge.times import SECOND
from koopline_edge.tracking import Tracker
from koopline_edge.web.commissioning import TagBoard, waiting_parts
from koopline_edge.web.recent import PARTS_KEPT, Recent
from koopline_trainer.simulator import Simulation, demo_line

TAGGED = Line.model_validate(
    {
        "name": "cell",
        "stages": [
            {
                "name": "press",
                "track": {"id": "Part", "done": "Strokes"},
                "signals": {"Force": {"missing": [-1]}},
            },
            {
                "name": "oven",
                "track": {"fifo": "Exits"},
                "signals": {"Heat": {}},
                "quality": {"Hardness": {}},
            },
        ],
    }
)


def samples(second, **values):
    labels = {label_code(value): value for value in values.values() if isinstance(value, str)}
    coded = [label_code(value) if isinstance(value, str) else value for value in values.values()]
    times = np.full(len(values), second * SECOND)
    return Samples(
        times, times, np.array([TAGGED.tags[name] for name in values]), np.array(coded, float), labels
    )


@pytest.mark.parametrize("batch", [1, 7, 300])
def test_the_latest_parts_are_kept_however_the_batches_are_cut(seals_model, batch):
    engine, simulation = Engine(Model(read_bundle(seals_model))), Simulation(demo_line(), 1)
    recent, published = Recent(engine.line), []
    while len(published) < 2 * PARTS_KEPT:
        output = engine.process([simulation.step(0, batch).event()])
        recent.observe(output)
        published += [json.loads(sent.payload) for sent in output.messages if sent.topic == "estimate/mixing"]
    series, latest = recent.series(0, 0), published[-PARTS_KEPT:]
    assert series["part"] == [estimate["part"] for estimate in latest]
    assert series["value"] == pytest.approx(
        [each["quality"]["CompoundViscosity"]["value"] for each in latest]
    )


def test_a_stages_figures_are_not_passed_off_as_current_when_late_stale_or_an_earlier_parts(seals_model):
    engine, simulation = Engine(Model(read_bundle(seals_model))), Simulation(demo_line(), 1)
    recent = Recent(engine.line)

    def status_after(event, seconds=0, **options):
        recent.observe(engine.process([event], **options))
        return recent.last_exit(1, recent.exits(1)["arrival"][-1].item() + seconds * SECOND)["status"]

    recent.observe(engine.process([(entering := simulation.step(0, 5)).event()]))
    assert status_after(simulation.step(1, 1).event(), 60) == "ok"
    assert status_after(simulation.step(1, 1).event(), 61) == "stale"
    assert status_after(last := simulation.step(1, 1).event(), behind=True) == "late"
    assert status_after(Command(last.arrival[0].item(), "scrap", {"part": entering.ids[3]}, "ann")) == "none"


def test_each_tag_shows_its_last_value_its_age_and_its_quality():
    board = TagBoard(TAGGED, [OpcUaSource(opcua="opc.tcp://127.0.0.1", tags={"Part": "i=1"})])
    for second in range(1, 201):
        board.listen([samples(second, Part=f"A{second}", Strokes=second, Force=3.0)])
    board.listen([samples(201, Force=-1, Heat=BAD), SourceState(0, "plc", False, [TAGGED.tags["Strokes"]])])
    assert {row["tag"]: (row["quality"], row["age"]) for row in board.rows(210 * SECOND)} == {
        "Force": ("bad", 9),
        "Heat": ("bad", 9),
        "Hardness": ("never seen", None),
        "Strokes": ("source down", 10),
        "Part": ("good", 10),
        "Exits": ("never seen", None),
    }
    assert next(row["value"] for row in board.rows(0) if row["tag"] == "Part") == "A200"
    assert [row["tag"] for row in board.rows(0, has_broker=False) if row["quality"] != "source down"] == [
        "Part"
    ]


def test_a_part_that_waits_for_a_counter_names_it():
    tracker = Tracker(TAGGED)
    tracker.process(
        [samples(1, Part="A", Strokes=0, Exits=0, Force=1), samples(2, Strokes=1), Tick(9 * SECOND)]
    )
    (waiting,) = waiting_parts(TAGGED, tracker.ledger, 9 * SECOND)
    assert (waiting["part"], waiting["stage"]) == ("A", "oven") and "Exits" in waiting["reason"]


def test_a_json_log_entry_is_one_line_whatever_it_holds():
    try:
        raise ValueError("bad")
    except ValueError:
        record = logging.LogRecord(
            "edge", logging.ERROR, "", 1, "Part %s.", ("a\n\x1b\u2028\udc80",), sys.exc_info()
        )
    line = JsonLine().format(record)
    entry = json.loads(line)
    assert line.isprintable() and entry["exception"].endswith("ValueError: bad")
    assert (entry["level"], entry["event"], entry["message"]) == ("error", "Part %s.", record.getMessage())
