"""Runs the watches on Koopline's own inputs, and raises their alarms."""

from collections.abc import Callable

from koopline_edge.alarms.conditions import Condition, Crossing
from koopline_edge.alarms.register import Register, join
from koopline_edge.alarms.states import Change
from koopline_edge.alarms.system import Flow, Gauge
from koopline_edge.alarms.wording import system_text
from koopline_edge.arrays import Plain
from koopline_edge.backtrace.findings import Finding
from koopline_edge.batches import Compared, Exits, GivenUp
from koopline_edge.config.alarms import AlarmSettings
from koopline_edge.config.line import Line
from koopline_edge.events import SourceState
from koopline_edge.times import micros


class SystemAlarms:
    def __init__(self, line: Line, fitted: Plain, register: Register, settings: AlarmSettings) -> None:
        self._line, self._register, self._patience = line, register, micros(settings.source_down_after)
        self._flow = Flow(line, fitted["pause"], settings)
        self.gauges = [
            Gauge(stage, own.start, gauge, settings)
            for stage, (own, gauge) in enumerate(zip(line.quality_columns, fitted["gauges"], strict=True))
        ]
        # A source's place here is its condition's column.
        self._sources: list[str] = []
        # When each source that is down will have been so for too long.
        self._deadlines: dict[str, int] = {}

    def scan(
        self, exits: list[Exits], compared: list[Compared], given_up: list[GivenUp], clock: int, end: int
    ) -> list[Crossing]:
        crossings = self._flow.pauses([*exits, *(group.readings for group in compared)], clock, end)
        crossings += self._flow.losses(exits, given_up)
        read = {group.readings.stage: group for group in compared}
        for group in exits:
            crossings += self.gauges[group.stage].scan(group, read.pop(group.stage, None))
        for stage, alone in read.items():
            crossings += self.gauges[stage].scan(None, alone)
        return crossings

    @property
    def waiting(self) -> bool:
        return bool(self._deadlines)

    def restart(self, arrival: int) -> None:
        self._flow.restart(arrival)
        for gauge in self.gauges:
            gauge.restart(arrival)

    def forget_accuracy(self) -> list[Condition]:
        """Returns the conditions that this ends."""
        return [condition for gauge in self.gauges for condition in gauge.forget_accuracy()]

    def note_source(self, state: SourceState, order: int) -> Crossing | None:
        """Returns the end of the source's condition, if it has come back."""
        if state.source not in self._sources:
            self._sources.append(state.source)
        condition = Condition("source", column=self._sources.index(state.source))
        if state.up:
            self._deadlines.pop(state.source, None)
            return Crossing(order, condition, False, state.arrival)
        if not any(condition in alarm.holding for alarm in self._register.open.values()):
            self._deadlines.setdefault(state.source, state.arrival + self._patience)
        return None

    def dead_sources(self, clock: int, order_at: Callable[[int], int]) -> list[Crossing]:
        due = [(source, deadline) for source, deadline in self._deadlines.items() if deadline <= clock]
        for source, _ in due:
            del self._deadlines[source]
        return [
            Crossing(
                order_at(deadline), Condition("source", column=self._sources.index(source)), True, deadline
            )
            for source, deadline in due
        ]

    def begin(self, crossing: Crossing) -> None:
        what, stage, column = crossing.condition
        for alarm in self._register.of_kind("system"):
            first = alarm.crossing.condition
            # A dead source explains whatever else stops arriving, and one gauge's indices fail together.
            if what != "source" and (
                first[:2] == (what, stage) or (first.what == "source" and what in ("silence", "missing"))
            ):
                join(alarm, crossing)
                return
        alarm = self._register.start("system", crossing)
        source = self._sources[column] if what == "source" else ""
        alarm.text = system_text(self._line, crossing, source)
        alarm.cause = f"{what} {stage} {source}"
        alarm.finding = Finding(self._line.stages[stage].name if stage >= 0 else None)
        if what == "silence":
            alarm.priority = "high" if self._line.running else "low"
        elif what in ("source", "tracking"):
            alarm.priority = "high"
        self._register.change(alarm, Change.RAISED, crossing.order, crossing.time)

    def snapshot(self) -> Plain:
        return {
            "flow": self._flow.snapshot(),
            "gauges": [gauge.snapshot() for gauge in self.gauges],
            "sources": self._sources,
            "deadlines": self._deadlines,
        }

    def restore(self, state: Plain) -> None:
        self._flow.restore(state["flow"])
        for gauge, saved in zip(self.gauges, state["gauges"], strict=True):
            gauge.restore(saved)
        self._sources, self._deadlines = list(state["sources"]), dict(state["deadlines"])
