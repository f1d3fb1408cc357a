"""Follows parts by tags: samples are put in order, and each stage's followers play them out."""

from collections.abc import Iterator
from heapq import heapify, heappop
from math import isfinite
from operator import itemgetter
from typing import Any

import numpy as np

from koopline_edge.arrays import Floats, Plain
from koopline_edge.config.line import Line
from koopline_edge.events import Labels
from koopline_edge.times import micros
from koopline_edge.tracking.clocks import DAY
from koopline_edge.tracking.deadlines import FOR_EVER
from koopline_edge.tracking.floor import LATEST_REPORT, Cue, Floor, Follower, Queue
from koopline_edge.tracking.flow import Conveyor, Slicer
from koopline_edge.tracking.latches import Latches
from koopline_edge.tracking.ledger import Ledger
from koopline_edge.tracking.matching import Matcher
from koopline_edge.tracking.named import Message
from koopline_edge.tracking.named_readings import NamedReadings
from koopline_edge.tracking.output import Output
from koopline_edge.tracking.register import NEVER
from koopline_edge.tracking.rows import ROW_PAUSE, Rows, separate_repeats
from koopline_edge.tracking.sequencer import Release, Sequencer
from koopline_edge.tracking.station import Station
from koopline_edge.tracking.stream import NO_STAMP, Stream
from koopline_edge.tracking.triggered import Triggered


class _RunSwitch(Follower):
    """Follows the line's running tag. While that is unknown, the line is taken to go on as it was."""

    def __init__(self, floor: Floor, stations: list[Station]) -> None:
        super().__init__(floor)
        self._stations = stations

    def cues(self, latches: Latches) -> list[Cue]:
        line = self.floor.line
        return latches.changed_values(line.tags[line.running]) if line.running else []

    def hear(self, time: int, news: float) -> None:
        floor = self.floor
        if isfinite(news) and bool(news) != floor.running:
            floor.running = bool(news)
            stamp = floor.clocks.stamp(time) if time >= floor.began else floor.arrival
            floor.output.run_change(stamp, floor.arrival, floor.running)
            floor.ledger.set_running(floor.running, floor.arrival)
            for station in self._stations:
                station.line_ran(time)


class TagTracking:
    def __init__(self, line: Line, ledger: Ledger, output: Output, labels: Labels, named: list[bool]) -> None:
        # Past the line's tags come one that never has a value, one for messages and one for their readings.
        self._message_tag, reading_tag = len(line.tags) + 1, len(line.tags) + 2
        is_reading = np.zeros(reading_tag + 1, bool)
        is_reading[[line.tags[name] for name in line.quality]] = True
        first_track = line.stages[0].track
        grain = micros(first_track.every) if first_track and first_track.every else 1
        stage_tags = [
            [line.tags[name] for name in (*stage.signals, *(stage.track.tags if stage.track else ()))]
            + [self._message_tag] * (not number)
            for number, stage in enumerate(line.stages)
            if stage.signals
        ]
        self.sequencer = Sequencer(is_reading, stage_tags, micros(line.tracking.wait), grain, output.counts)
        self._latches = Latches(len(is_reading))
        self._floor = floor = Floor(line, ledger, output, self.sequencer.clocks, labels)
        self.queues = [Queue(ledger, stage) for stage in range(len(line.stages))]
        self._matchers = [Matcher(floor, stage) for stage in range(len(line.stages))]
        floor.record_stay = [matcher.record for matcher in self._matchers]
        self._by_stage: list[list[Station]] = []
        for stage in range(len(line.stages)):
            self._by_stage.append(self._make_stations(stage, named))
        self._stations = [station for stations in self._by_stage for station in stations]
        first_machines = [station for station in self._by_stage[0] if isinstance(station, Triggered)]
        self._named_readings = NamedReadings(floor, reading_tag, first_machines)
        self._has_tracks = any(stage.track for stage in line.stages)
        self._followers = [
            _RunSwitch(floor, self._stations),
            *self._stations,
            *self._matchers,
            self._named_readings,
        ]
        for number, follower in enumerate(self._followers):
            follower.number = number
        ledger.on_exit = self._part_left

    @property
    def running(self) -> bool:
        return self._floor.running

    def take_over(self, values: Floats) -> None:
        """Begins from what messages have established: the tags' values, and the parts so far."""
        self._latches.held[: len(values)] = values
        ledger, register = self._floor.ledger, self._floor.ledger.register
        for stage, times in enumerate(register.left):
            for serial, time in enumerate(times, register.first):
                if time != NEVER:
                    self._matchers[stage].record(serial, time, time)
                    if ledger.next_stage(serial) == stage + 1:
                        self._send_on(stage, serial, time)

    def hear_messages(self, messages: list[Message]) -> list[Message]:
        """Takes over the readings that must wait behind the tags, and returns the other messages.

        Parts that enter the line move line time too, since the tags may be silent.
        """
        others, readings, samples = [], [], []
        for message in messages:
            arrival, time, stage, part, signals, _, values = message
            if signals is None and values is not None and self._has_tracks:
                readings.append((stage, part, time, values))
                samples.append((arrival, NO_STAMP, NEVER, self._named_readings.tag))
                continue
            others.append(message)
            if stage == 0 and signals is not None:
                samples.append((arrival, time, time, self._message_tag))
        if samples:
            arrivals, times, sampled, tags = np.array(samples, np.int64).T
            tickets = np.zeros(len(tags))
            tickets[tags == self._named_readings.tag] = self._named_readings.hold(readings)
            self.sequencer.add(Stream(arrivals, times, sampled, tags, tickets))
        return others

    def catch_up(self, arrival: int) -> None:
        while arrival > self.sequencer.due:
            self._play(self.sequencer.release(arrival))

    def tick(self, arrival: int) -> None:
        next_timer = min(follower.due for follower in self._followers)
        self._play(self.sequencer.release_in_silence(arrival, next_timer, ROW_PAUSE))

    def finish(self, arrival: int) -> None:
        self._play(self.sequencer.release_all(arrival))

    def takes_from_queue(self, stage: int) -> bool:
        return any(station.takes_from_queue for station in self._by_stage[stage])

    def values(self) -> list[Floats]:
        """Every tag value that may yet be looked at."""
        return [self._latches.held, self.sequencer.samples().value]

    def snapshot(self) -> Plain:
        return {
            "sequencer": self.sequencer.snapshot(),
            "latches": self._latches.snapshot(),
            "floor": self._floor.snapshot(),
            "queues": [queue.snapshot() for queue in self.queues],
            "followers": [follower.snapshot() for follower in self._followers],
        }

    def restore(self, state: Plain) -> None:
        self.sequencer.restore(state["sequencer"])
        self._latches.restore(state["latches"])
        self._floor.restore(state["floor"])
        for queue, saved in zip(self.queues, state["queues"], strict=True):
            queue.restore(saved)
        for follower, saved in zip(self._followers, state["followers"], strict=True):
            follower.restore(saved)

    def _make_stations(self, stage: int, named: list[bool]) -> list[Station]:
        floor, queue, matcher = self._floor, self.queues[stage], self._matchers[stage]
        track = floor.line.stages[stage].track
        matcher.first_stage = self._matchers[0]
        if track is None:
            return [Rows(floor, stage, queue, named)] if floor.line.stages[stage].signals else []
        floor.ledger.passes_at_once[stage] = False
        if track.every:
            return [Slicer(floor, queue, track.every)]
        if not track.triggers:
            return [Conveyor(floor, stage, queue, track)]
        upstream = [each for stations in self._by_stage for each in stations if isinstance(each, Triggered)]
        machines = [Triggered(floor, stage, queue, track, machine, upstream) for machine in track.triggers]
        if track.id and not track.fifo:
            matcher.occupied_since = machines[0].occupied_since
        return [*machines]

    def _part_left(self, stage: int, serial: int, stamp: int, arrival: int) -> None:
        floor = self._floor
        time = floor.exit_times.pop(serial * floor.ledger.stages + stage, None)
        if time is None:
            time, floor.arrival = stamp + floor.clocks.shift, arrival
            if self._matchers[stage].last_exit <= arrival + DAY < time - DAY:
                # One far-future stamp must not block those behind it. It keeps its place in a queue, and no more.
                floor.output.counts["far-future stamps"] += 1
                if stage + 1 < len(self.queues):
                    self.queues[stage + 1].add(serial, max(floor.time, self._matchers[stage].last_exit))
                return
            self._matchers[stage].record(serial, time, time)
        self._send_on(stage, serial, time)

    def _send_on(self, stage: int, serial: int, time: int) -> None:
        if stage + 1 < len(self.queues):
            self.queues[stage + 1].add(serial, max(time, self._floor.time - LATEST_REPORT))
            for station in self._by_stage[stage + 1]:
                station.approach(serial, time)

    def _play(self, release: Release | None) -> None:
        if release is None:
            return
        floor, samples, level = self._floor, release.samples, release.levels[-1]
        if floor.began == FOR_EVER:
            floor.began = int(samples.time[floor.clocks.is_news(samples)].min(initial=FOR_EVER))
        self._latches.load(
            samples if self._has_tracks else separate_repeats(samples, floor.clocks.is_reading)
        )
        cues = [
            (time, each.number, news) for each in self._followers for time, news in each.cues(self._latches)
        ]
        cues.sort(key=itemgetter(0, 1))
        self._act(release, self._in_order([cue for cue in cues if cue[0] <= level], level))
        floor.reach(level)
        if release.ending:
            floor.arrival = release.arrivals[-1]
            for follower in self._followers:
                follower.end()
            self._act(release, self._in_order([cue for cue in cues if cue[0] > level], FOR_EVER - 1))
            floor.time = level
            floor.timers = [(each.due, each.number) for each in self._followers if each.due < FOR_EVER]
            heapify(floor.timers)
        for station in self._stations:
            station.fill(self._latches)

    def _in_order(self, cues: list[tuple[int, int, Any]], until: int) -> Iterator[tuple[int, Follower, Any]]:
        """Cues, and the timers that fall due among them, which have None for news."""
        timers, followers = self._floor.timers, self._followers
        for time, number, news in (*cues, (until, len(followers), None)):
            while timers and timers[0] < (time, number):
                due, waking = heappop(timers)
                follower = followers[waking]
                if follower.due == due and (until < FOR_EVER - 1 or follower.outlasts_the_source):
                    follower.due = FOR_EVER
                    yield due, follower, None
            if news is not None:
                yield time, followers[number], news

    def _act(self, release: Release, actions: Iterator[tuple[int, Follower, Any]]) -> None:
        floor, ledger = self._floor, self._floor.ledger
        step, last_step = 0, len(release.levels) - 1
        for time, follower, news in actions:
            while step < last_step and release.levels[step] < time:
                floor.reach(release.levels[step])
                step += 1
            if release.arrivals[step] > ledger.deadlines.next:
                ledger.expire(release.arrivals[step])
            floor.arrival = release.arrivals[step]
            if time > floor.time:
                floor.time = time
            if news is None:
                follower.fire(time)
            else:
                follower.hear(time, news)
