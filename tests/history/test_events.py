"""The order in which a history reaches the engine."""

import numpy as np
import pytest

from koopline_edge.events import BAD, PartValues, label_code
from koopline_edge.times import SECOND
from koopline_trainer.history import read_history, rows, samples
from koopline_trainer.parts import collect_parts
from koopline_trainer.simulator import demo_line, history, write_history
from tests.support.history import assert_same_parts, small_line, written

ROWS = "Speed,Temp,Width\n1,,7\n2,5,\n3,6,9\n"


def played(line, paths, gauge_delay):
    """Each value that is sent, as its arrival, its time, its part or tag, and the value."""
    names, sent = list(line.tags), []
    for event in read_history(line, paths, need_quality=False).events(gauge_delay):
        if isinstance(event, PartValues):
            subjects, values = event.part, [row[~np.isnan(row)].tolist() for row in event.values[0]]
        else:
            subjects, values = [names[tag] for tag in event.tag], event.value.tolist()
        sent += zip(event.arrival / SECOND, event.time / SECOND, subjects, values, strict=True)
    return sent


def test_a_reading_follows_its_own_part_and_a_blank_signal_is_not_waited_for(tmp_path):
    assert played(small_line(time=None), written(tmp_path, ROWS), 0) == [
        (0, 0, "1", [1, BAD]),
        (0, 0, "1", [7]),
        (1, 1, "2", [2, 5]),
        (2, 2, "3", [3, 6]),
        (2, 2, "3", [9]),
    ]


def test_a_delayed_reading_keeps_the_time_of_its_part(tmp_path):
    assert played(small_line(time=None), written(tmp_path, ROWS), 1.5)[2] == (1.5, 0, "1", [7])


@pytest.mark.parametrize(
    ("content", "gauge_delay"),
    [(ROWS, None), ("Speed,Temp\n1,\n2,5\n3,6\n", 0), ("Speed,Temp,Width\n1,,\n2,5,\n3,6,\n", 0)],
)
def test_readings_may_be_withheld_absent_or_empty(tmp_path, content, gauge_delay):
    sent = played(small_line(time=None), written(tmp_path, content), gauge_delay)
    assert [values for *_, values in sent] == [[1, BAD], [2, 5], [3, 6]]


def test_a_simulated_history_comes_back_as_it_was_written(tmp_path, monkeypatch):
    monkeypatch.setattr(rows, "ROWS_PER_EVENT", 77)
    made = history(demo_line(), 300, 0).parts
    _, path = write_history(made, tmp_path)
    found = collect_parts(made.line, read_history(made.line, [path], need_quality=True).events(30))
    assert found.ids == made.ids
    np.testing.assert_allclose(found.signals, made.signals, rtol=1e-5)
    np.testing.assert_allclose(found.readings, made.readings, rtol=1e-5)
    assert_same_parts(collect_parts(made.line, rows.part_events(made, made.readings, 30)), made)


def test_a_tracked_lines_samples_come_once_each_in_order_of_arrival(tmp_path, monkeypatch):
    monkeypatch.setattr(samples, "VALUES_PER_EVENT", 256)
    random = np.random.default_rng(0)
    tags = random.choice(["Speed", "Temp", "Width"], 2000).tolist()
    logged = list(
        zip(
            tags,
            (1_700_000_000 + random.permutation(2000)).tolist(),
            random.random(2000).tolist(),
            strict=True,
        )
    )
    paths = written(
        tmp_path, "tag,time,value\n" + "".join(f"{tag},{time},{value}\n" for tag, time, value in logged)
    )
    sent = played(small_line(track={"every": "1s"}), paths, 30.5)
    assert sent == sorted((time + 30.5 * (tag == "Width"), time, tag, value) for tag, time, value in logged)


@pytest.mark.parametrize("lab", ["Serial,time,Width\nA,2,7\n", "Serial,Width\nA,7\nZ,8\n"])
def test_a_lab_result_names_its_part_among_a_tracked_lines_samples(tmp_path, lab):
    line = small_line(signals=["Speed"], track={"id": "Serial"}, part="Serial")
    sent = played(line, written(tmp_path, "time,Serial,Speed\n0,A,1\n2,B,\n9,,3\n", lab), 1)
    assert sorted(sent[:3]) == [
        (0, 0, "Serial", label_code("A")),
        (0, 0, "Speed", 1),
        (2, 2, "Serial", label_code("B")),
    ]
    assert sent[3:] == [(3, 2, "A", [7]), (9, 9, "Speed", 3)]
