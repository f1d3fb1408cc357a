"""A line on a test bench: the real tracker, estimator and alarms, with what they publish kept."""

from dataclasses import replace

import msgspec
import numpy as np

from koopline_edge import plain
from koopline_edge.config.alarms import AlarmSettings
from koopline_edge.engine import Engine
from koopline_edge.events import Command, Tick
from koopline_edge.times import micros
from koopline_trainer.history.rows import part_events
from koopline_trainer.simulator import demo_line, history


class Bench:
    def __init__(self, model, line=None, *, inline_jobs=True, **settings):
        self._arguments = (model, line, AlarmSettings(**settings))
        self._inline_jobs = inline_jobs
        self.engine = Engine(*self._arguments, inline_jobs=inline_jobs)
        self.messages, self.jobs, self.clock = [], [], 0

    def feed(self, *events):
        output = self.engine.process(events)
        self.clock = max(self.clock, *(int(np.max(event.arrival)) for event in events))
        self.messages += output.messages
        self.jobs += output.jobs
        return output

    def play(self, parts, rows=slice(None), *, gauge_delay=0.0):
        parts = parts.take(rows)
        self.feed(*part_events(parts, parts.readings, gauge_delay))
        return self

    def play_in_pieces(self, parts, size, *, restart_every):
        for start in range(0, len(parts), size):
            self.play(parts, slice(start, start + size))
            if start % restart_every == 0:
                self.restart()
        return self

    def wait(self, seconds):
        self.feed(Tick(self.clock + micros(seconds)))

    def command(self, action, **arguments):
        """Returns the reason if it was refused."""
        return self.feed(Command(self.clock, action, arguments, "ann")).commands[0][1]

    def restart(self):
        state = plain.decode(plain.encode(self.engine.snapshot()))
        self.engine = Engine(*self._arguments, inline_jobs=self._inline_jobs)
        self.engine.restore(state)
        self.jobs = self.engine.resume().jobs

    def payloads(self, topic):
        return [msgspec.json.decode(message.payload) for message in self.messages if message.topic == topic]

    def told(self, kind=None, change=None):
        return [
            alarm
            for alarm in self.payloads("alarm")
            if kind in (None, alarm["kind"]) and change in (None, alarm["change"])
        ]

    def raised(self, kind=None):
        return self.told(kind, "raised")

    @property
    def active(self):
        return self.payloads("alarms")[-1]["alarms"]


def made(count, *faults, seed=1):
    """Parts of the demo line."""
    return history(demo_line(), count, seed, faults).parts


def shifted(parts, rows, **amounts):
    """Adds to what some sensors or gauges report, and to nothing else."""
    signals, readings = parts.signals.copy(), parts.readings.copy()
    for name, amount in amounts.items():
        table, names = (
            (signals, parts.line.signals) if name in parts.line.signals else (readings, parts.line.quality)
        )
        table[rows, list(names).index(name)] += amount
    return replace(parts, signals=signals, readings=readings)


def number(alarm):
    return int(alarm["part"].removeprefix("P"))


def lead(alarm):
    return alarm["suspects"][0]["signal"]
