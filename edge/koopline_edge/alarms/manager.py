"""Runs a batch through every watch at once, then takes what they found one thing at a time, in tracking's order."""

from bisect import bisect_right
from collections import deque
from functools import partial
from typing import NamedTuple

from koopline_edge.alarms.conditions import KINDS, Condition, Crossing
from koopline_edge.alarms.messages import AlarmMessage
from koopline_edge.alarms.monitor import Monitor
from koopline_edge.alarms.new_normal import Normal
from koopline_edge.alarms.operators import ACTIONS, obey, return_from_shelf
from koopline_edge.alarms.process_alarms import REVIEW_EVERY, ProcessAlarms
from koopline_edge.alarms.quality import QualityWatch
from koopline_edge.alarms.quality_alarms import QualityAlarms
from koopline_edge.alarms.register import Register
from koopline_edge.alarms.states import Change
from koopline_edge.alarms.stretches import estimates_between, first_order_at, passages_between
from koopline_edge.alarms.system_alarms import SystemAlarms
from koopline_edge.alarms.trail import Passage
from koopline_edge.arrays import Plain
from koopline_edge.backtrace.findings import shown
from koopline_edge.batches import Compared, Estimated, RunChange, Tracked
from koopline_edge.config.alarms import AlarmSettings
from koopline_edge.config.line import Line
from koopline_edge.estimation.estimator import Estimator
from koopline_edge.estimation.model import Model
from koopline_edge.events import Command, JobResult, SourceState
from koopline_edge.outlet import Outlet


class _Review(NamedTuple):
    order: int
    serial: int
    time: int


class _Unshelve(NamedTuple):
    order: int
    cause: str
    time: int


_Step = Crossing | _Review | _Unshelve


class Alarms:
    ACTIONS = ACTIONS

    def __init__(
        self, model: Model, line: Line, settings: AlarmSettings, estimator: Estimator, outlet: Outlet
    ) -> None:
        fitted = model.bundle.sections["alarms"]
        self._settings, self._last_stage = settings, len(line.stages) - 1
        self._register = Register(line, outlet)
        self._monitor = Monitor(line, fitted["process"], fitted["pause"], settings)
        self._quality_watch = QualityWatch(line, fitted["quality"], settings)
        self._process = ProcessAlarms(self._monitor, self._register, settings)
        self._quality = QualityAlarms(
            model, line, estimator.features_of, self._monitor, self._register, outlet
        )
        self._system = SystemAlarms(line, fitted, self._register, settings)
        self._running, self._listed = True, False
        # How many parts have left the last stage while the line ran.
        self._finished = 0
        # Within a batch: the order from which each list of active alarms holds.
        self._timeline: list[tuple[int, list[str]]] = []

    def process(self, estimated: Estimated) -> list[list[list[str]]]:
        """For each group of estimates, the alarms that were active at each row."""
        tracked = estimated.tracked
        self._timeline = [(-1, self._register.active)]
        timers = self._timers(tracked) if self._register.shelves or self._system.waiting else []
        if not self._listed and tracked.exits:
            # The broker may still retain the list of an earlier run.
            self._register.publish_list(int(tracked.exits[0].order[0]), int(tracked.exits[0].time[0]))
            self._listed = True
        passages = self._monitor.carry(tracked)
        self._quality_watch.note_products(estimated.scored)
        if tracked.run_changes:
            self._follow_runs(estimated, passages, timers)
        else:
            self._follow(estimated, passages, timers)
        self._quality_watch.forget_before(tracked.oldest_remembered)
        if len(self._timeline) == 1:
            return [[self._register.active] * len(exits.part) for exits in tracked.exits]
        starts, lists = zip(*self._timeline, strict=True)
        return [
            [lists[bisect_right(starts, order) - 1] for order in exits.order.tolist()]
            for exits in tracked.exits
        ]

    def handle(self, event: Command | JobResult | SourceState, order: int) -> None:
        if isinstance(event, Command):
            obey(event, order, self._register, self._settings)
        elif isinstance(event, JobResult):
            self._quality.traced(event.key, event.value, order)
        elif back := self._system.note_source(event, order):
            self._end([back.condition], order, back.time)

    def resume(self) -> None:
        self._quality.resume()

    def take_over(self, previous: "Alarms", order: int, time: int) -> None:
        """Carries on from the alarms of the model that this one replaces. Call `resume` afterwards.

        Open alarms and their scores carry over, so each stays or clears as this model finds the next parts.
        """
        self.restore(previous.snapshot())
        self._monitor.start_model()
        self._quality.request_again()
        self._end(self._system.forget_accuracy(), order, time, "new model")

    def listing(self) -> list[AlarmMessage]:
        """The active alarms, most urgent first, then those that cleared before anyone had seen them."""
        return [*self._register.listing(), *self._register.unseen()]

    def status(self) -> Plain:
        monitor = self._monitor
        names = monitor.pattern.names
        normals = {
            "new_normal": monitor.shift * monitor.pattern.habits.scale,
            "proven_normal": monitor.proven_shift(),
        }
        keys = ("alarm", "kind", "priority", "acknowledged", "shelved", "since", "text")
        return {
            "silenced": not self._running,
            "active": [{key: getattr(message, key) for key in keys} for message in self._register.listing()],
            **{
                key: {name: shown(by) for name, by in zip(names, shifts, strict=True) if by}
                for key, shifts in normals.items()
            },
        }

    def snapshot(self) -> Plain:
        return {
            "running": self._running,
            "listed": self._listed,
            "finished": self._finished,
            "register": self._register.snapshot(),
            "monitor": self._monitor.snapshot(),
            "quality": self._quality_watch.snapshot(),
            "traces": self._quality.awaited,
            "process": self._process.snapshot(),
            "system": self._system.snapshot(),
        }

    def restore(self, state: Plain) -> None:
        self._running, self._listed, self._finished = state["running"], state["listed"], state["finished"]
        self._register.restore(state["register"])
        self._monitor.restore(state["monitor"])
        self._quality_watch.restore(state["quality"])
        self._quality.awaited = dict(state["traces"])
        self._process.restore(state["process"])
        self._system.restore(state["system"])

    def _timers(self, tracked: Tracked) -> list[_Step]:
        order_at = partial(first_order_at, tracked)
        due = [(cause, until) for cause, until in self._register.shelves.items() if until <= tracked.clock]
        return [
            *self._system.dead_sources(tracked.clock, order_at),
            *(_Unshelve(order_at(until), cause, until) for cause, until in due),
        ]

    def _follow_runs(self, estimated: Estimated, passages: list[Passage], timers: list[_Step]) -> None:
        """Takes the stretches between the line's stops and starts one by one."""
        start, tracked = 0, estimated.tracked
        for change in (*tracked.run_changes, None):
            end, clock = (change.order, change.arrival) if change else (tracked.next_order, tracked.clock)
            due = [timer for timer in timers if timer.order <= end]
            timers = [timer for timer in timers if timer.order > end]
            self._follow(
                estimates_between(estimated, start, end, clock), passages_between(passages, start, end), due
            )
            if change:
                self._change_run(change)
            start = end

    def _change_run(self, change: RunChange) -> None:
        self._running = change.running
        self._system.restart(change.arrival)
        if not change.running:
            self._quality_watch.forget()
            ended = self._monitor.forget(self._monitor.pattern.stage_of >= 0, sensors_too=True)
            ended += [
                held
                for alarm in self._register.open.values()
                for held in alarm.holding
                if alarm.kind != "system"
            ]
            self._end([*ended, Condition("silence")], change.order, change.time, "line stopped")
            self._note_active(change.order)

    def _follow(self, estimated: Estimated, passages: list[Passage], timers: list[_Step]) -> None:
        tracked, monitor = estimated.tracked, self._monitor
        if not self._running:
            for timer in sorted(timers, key=_sequence):
                self._take(timer)
            return
        read_before = [gauge.last_serial for gauge in self._system.gauges]
        saved = [monitor.watches[passage.stage].snapshot() for passage in passages]
        monitor.record(passages)
        others = timers + self._system.scan(
            tracked.exits, estimated.compared, tracked.given_up, tracked.clock, tracked.next_order
        )
        others += self._quality_watch.scan(estimated.scored, estimated.compared)
        crossings = monitor.scan(passages)
        finished = passages[-1] if passages and passages[-1].stage == self._last_stage else None
        first_review = -(self._finished + 1) % REVIEW_EVERY
        self._finished += len(finished.part) if finished else 0
        if not (others or crossings or self._register.open or monitor.proven is not None):
            return
        if finished:
            due = (
                column[first_review::REVIEW_EVERY].tolist()
                for column in (finished.order, finished.serial, finished.time)
            )
            others += map(_Review, *due)
        steps = deque(sorted([*others, *crossings], key=_sequence))
        while steps:
            step = steps.popleft()
            if not isinstance(step, _Review):
                self._take(step)
            elif normal := self._review(step, read_before, estimated.compared):
                # The rows after this one were judged by the old normal. The watches go back and take them again.
                for passage, state in zip(passages, saved, strict=True):
                    monitor.watches[passage.stage].restore(state)
                monitor.scan(passages_between(passages, 0, step.order + 1))
                self._accept(normal, step)
                passages = passages_between(passages, step.order + 1, tracked.next_order)
                saved = [monitor.watches[passage.stage].snapshot() for passage in passages]
                later = [other for other in others if other.order > step.order]
                steps = deque(sorted([*later, *monitor.scan(passages)], key=_sequence))

    def _review(
        self, review: _Review, read_before: list[int | None], compared: list[Compared]
    ) -> Normal | None:
        if not self._register.of_kind("process") and self._monitor.proven is None:
            return None
        read_up_to = list(read_before)
        for readings in (group.readings for group in compared):
            if count := int(readings.order.searchsorted(review.order)):
                read_up_to[readings.stage] = max(
                    read_up_to[readings.stage] or 0, int(readings.serial[:count].max())
                )
        normal = self._process.review(review.order, review.serial, read_up_to)
        self._note_active(review.order)
        return normal

    def _accept(self, normal: Normal, review: _Review) -> None:
        self._monitor.accept(normal.residuals)
        self._end(
            self._monitor.forget(normal.afresh, sensors_too=False), review.order, review.time, "new normal"
        )
        self._note_active(review.order)

    def _take(self, step: _Step) -> None:
        if isinstance(step, _Unshelve):
            return_from_shelf(self._register, step.cause, step.order, step.time)
        elif isinstance(step, Crossing) and step.on:
            keepers = {
                "quality": self._quality.begin,
                "process": self._process.begin,
                "system": self._system.begin,
            }
            keepers[KINDS[step.condition.what]](step)
        elif isinstance(step, Crossing):
            self._end([step.condition], step.order, step.time)
        self._note_active(step.order)

    def _end(self, conditions: list[Condition], order: int, time: int, by: str | None = None) -> None:
        for alarm in list(self._register.open.values()):
            alarm.holding = [condition for condition in alarm.holding if condition not in conditions]
            # An alarm that awaits its trace is still announced when that comes.
            if not alarm.holding and alarm.id not in self._quality.awaited:
                self._register.change(alarm, Change.CLEARED, order, time, by)

    def _note_active(self, order: int) -> None:
        if self._register.active is not self._timeline[-1][1]:
            self._timeline.append((order, self._register.active))


def _sequence(step: _Step) -> tuple[int, int, int]:
    """Timers ran out before their row came. Within a row, beginnings go first so that an alarm does not lapse."""
    if isinstance(step, _Review):
        return step.order, 4, 0
    if isinstance(step, _Unshelve) or step.condition.what in ("source", "silence"):
        return step.order, 0, step.time
    return step.order, 3 if not step.on else 1 if step.condition.what.endswith(("limit", "stuck")) else 2, 0
