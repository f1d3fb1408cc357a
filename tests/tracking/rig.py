"""A tracker with a clock that tests move by hand. Times are in seconds."""

from typing import NamedTuple

import numpy as np
import yaml

from koopline_edge import plain
from koopline_edge.config.line import Line
from koopline_edge.events import BAD, Command, PartValues, Samples, SourceState, Tick, label_code, label_text
from koopline_edge.times import micros
from koopline_edge.tracking import Tracker

NOW = 1_800_000_000
# A history's stamps, as seconds from now.
LONG_AGO = -250_000_000
HOUR, DAY = 3600, 86_400


def make_line(text):
    return Line.model_validate({"name": "line", **yaml.safe_load(text)})


def moment(seconds):
    return micros(NOW) + micros(seconds)


def in_seconds(time):
    return (int(time) - micros(NOW)) / 1e6


def encode(line, name, value, labels):
    """None stands for a value of bad quality."""
    if value is None or value == "":
        return BAD
    if name not in line.text_tags:
        return float(value)
    labels[label_code(label_text(value))] = label_text(value)
    return label_code(label_text(value))


def samples(line, rows, initial=False):
    """Each row is an arrival, a time, a tag and a value."""
    labels = {}
    arrival, time, names, raw = zip(*rows, strict=True)
    values = [encode(line, name, value, labels) for name, value in zip(names, raw, strict=True)]
    times = (np.array([moment(each) for each in column]) for column in (arrival, time))
    return Samples(*times, np.array([line.tags[name] for name in names]), np.array(values), labels, initial)


def messages(line, rows):
    """Each row is an arrival, a time, a stage's number, a part and its values by name."""
    labels, blocks = {}, {}
    for _, _, stage, _, values in rows:
        names = [*line.stages[stage].signals, *line.stages[stage].quality]
        row = [encode(line, name, values[name], labels) if name in values else np.nan for name in names]
        blocks.setdefault(stage, []).append(row)
    arrival, time, stages, parts, _ = zip(*rows, strict=True)
    times = (np.array([moment(each) for each in column]) for column in (arrival, time))
    values = {stage: np.array(block, float) for stage, block in blocks.items()}
    return PartValues(*times, np.array(stages), list(parts), values, labels)


class Row(NamedTuple):
    order: int
    kind: str
    stage: int
    serial: int
    part: str
    time: float
    arrival: float
    values: tuple
    extra: tuple


def _plain(values, labels):
    return tuple(None if np.isnan(value) else labels.get(value, round(value, 6)) for value in values.tolist())


def flatten(tracked):
    """A batch as rows in their order."""
    rows = []
    for kind, groups in (("exit", tracked.exits), ("reading", tracked.readings)):
        for group in groups:
            values, extra = (
                (group.signals, group.setpoints) if kind == "exit" else (group.values, group.replaces)
            )
            for at, part in enumerate(group.part):
                times = in_seconds(group.time[at]), in_seconds(group.arrival[at])
                details = _plain(extra[at], {}) + ((bool(group.enabled[at]),) if kind == "exit" else ())
                identity = int(group.order[at]), kind, group.stage, int(group.serial[at]), part
                rows.append(Row(*identity, *times, _plain(values[at], tracked.labels), details))
    for lost in tracked.given_up:
        times = in_seconds(lost.time), in_seconds(lost.arrival)
        rows.append(Row(lost.order, "lost", lost.stage, lost.serial, lost.part, *times, (lost.reason,), ()))
    for change in tracked.run_changes:
        times = in_seconds(change.time), in_seconds(change.arrival)
        rows.append(Row(change.order, "run", 0, 0, "", *times, (change.running,), ()))
    return sorted(rows)


class Rig:
    def __init__(self, line):
        self.line = make_line(line) if isinstance(line, str) else line
        self.tracker = Tracker(self.line)
        self.now = 0.0
        self.rows = []

    def feed(self, *events):
        self.rows += flatten(self.tracker.process(events))

    def send(self, stage, part, time=None, **values):
        """A message that names its part."""
        self.feed(messages(self.line, [(self.now, self.now if time is None else time, stage, part, values)]))

    def set(self, time=None, /, initial=False, **values):
        """Tag values that arrive now."""
        time = self.now if time is None else time
        self.feed(
            samples(self.line, [(self.now, time, name, value) for name, value in values.items()], initial)
        )

    def at(self, time, /, **values):
        """Tag values that arrive at the time they are taken."""
        self.wait(time - self.now)
        self.set(**values)

    def source(self, up, *names):
        self.feed(SourceState(moment(self.now), "plc", up, [self.line.tags[name] for name in names]))

    def wait(self, seconds):
        """Lets time pass with ticks: four a second as in the daemon, and fewer in a long wait."""
        count = min(int(seconds * 4), 400)
        self.feed(*(Tick(moment(self.now + seconds * step / count)) for step in range(1, count + 1)))
        self.now += seconds

    def command(self, action, **arguments):
        self.rows += flatten(self.tracker.command(Command(moment(self.now), action, arguments, "operator")))

    def finish(self):
        self.rows += flatten(self.tracker.finish())
        return self

    def reload(self):
        state = plain.decode(plain.encode(self.tracker.snapshot()))
        self.tracker = Tracker(self.line)
        self.tracker.restore(state)

    def _of(self, kind, stage):
        return [(row.part, *row.values) for row in self.rows if row.kind == kind and row.stage == stage]

    def exits(self, stage):
        return self._of("exit", stage)

    def readings(self, stage):
        return self._of("reading", stage)

    def lost(self, stage):
        return self._of("lost", stage)

    def times(self, stage):
        return [row.time for row in self.rows if row.kind == "exit" and row.stage == stage]

    @property
    def counts(self):
        return self.tracker.status()["counts"]


def assert_keeps_its_promises(rig):
    """Every part leaves or is given up at every stage once and in order, and readings follow their exits."""
    assert [row.order for row in rig.rows] == list(range(len(rig.rows)))
    assert [row.arrival for row in rig.rows] == sorted(row.arrival for row in rig.rows)
    settled, left = {}, set()
    for row in rig.rows:
        if row.kind in ("exit", "lost"):
            assert settled.get(row.serial, 0) == row.stage
            settled[row.serial] = row.stage + 1
        if row.kind == "exit":
            left.add((row.serial, row.stage))
        if row.kind == "reading":
            assert (row.serial, row.stage) in left
    assert settled == dict.fromkeys(range(len(settled)), len(rig.line.stages))
