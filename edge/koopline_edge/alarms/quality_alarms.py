"""Traces quality that is going wrong, and gathers the indices with one cause into one alarm."""

from collections.abc import Callable
from functools import cached_property, partial

import msgspec
import numpy as np

from koopline_edge.alarms.conditions import Crossing
from koopline_edge.alarms.messages import Priority
from koopline_edge.alarms.monitor import Monitor
from koopline_edge.alarms.register import Alarm, Register, join, same_upset
from koopline_edge.alarms.states import Change, State
from koopline_edge.alarms.wording import quality_text
from koopline_edge.arrays import Floats, Ints, Plain
from koopline_edge.backtrace.findings import Finding
from koopline_edge.backtrace.origins import CLEAR_EVIDENCE
from koopline_edge.backtrace.quality import Tracer
from koopline_edge.config.line import Line
from koopline_edge.estimation.model import Model
from koopline_edge.outlet import Job, Outlet

OWNER = "alarms"


class QualityAlarms:
    def __init__(
        self,
        model: Model,
        line: Line,
        features_of: Callable[[int, Ints], Floats],
        monitor: Monitor,
        register: Register,
        outlet: Outlet,
    ) -> None:
        self._model, self._line, self._features_of = model, line, features_of
        self._monitor, self._register, self._outlet = monitor, register, outlet
        # The frozen inputs of the traces that are awaited, by alarm.
        self.awaited: dict[str, Plain] = {}

    @cached_property
    def _tracer(self) -> Tracer:
        return Tracer(self._model)

    def begin(self, crossing: Crossing) -> None:
        alarms = self._register.of_kind("quality")
        same_index = [
            alarm for alarm in alarms if any(seen.column == crossing.condition.column for seen in alarm.seen)
        ]
        if related := same_index or [alarm for alarm in alarms if same_upset(alarm, crossing)]:
            join(related[0], crossing)
            self._escalate(related[0], crossing, crossing.order)
            return
        alarm = self._register.start("quality", crossing)
        alarm.priority = self._priority(crossing)
        self.awaited[alarm.id] = self._request(crossing)
        self._submit(alarm.id)

    def traced(self, key: str, result: Plain | None, order: int) -> None:
        if self.awaited.pop(key, None) is None:
            return
        alarm = self._register.open[key]
        alarm.finding = msgspec.convert(result, Finding) if result else Finding()
        alarm.cause = (
            f"quality {alarm.finding.origin} {[suspect.signal for suspect in alarm.finding.suspects[:1]]}"
        )
        alarm.text = quality_text(self._line, alarm.crossing, alarm.finding)
        time = alarm.crossing.time
        if twin := next(
            (other for other in self._register.of_kind("quality") if _same_cause(other, alarm)), None
        ):
            twin.holding += alarm.holding
            twin.seen += alarm.seen
            self._register.change(alarm, Change.CLEARED, order, time)
            self._escalate(twin, alarm.crossing, order)
            return
        self._register.change(alarm, Change.RAISED, order, time)
        if not alarm.holding:
            self._register.change(alarm, Change.CLEARED, order, time)

    def resume(self) -> None:
        for key in list(self.awaited):
            self._submit(key)

    def request_again(self) -> None:
        """The awaited traces were frozen in another model's features."""
        self.awaited = {key: self._request(self._register.open[key].crossing) for key in self.awaited}

    def _escalate(self, alarm: Alarm, crossing: Crossing, order: int) -> None:
        if alarm.priority != "high" and self._priority(crossing) == "high":
            alarm.priority, alarm.crossing = "high", crossing
            alarm.text = quality_text(self._line, crossing, alarm.finding)
            self._register.change(alarm, Change.WORSENED, order, crossing.time)

    def _priority(self, crossing: Crossing) -> Priority:
        """High once parts are being made out of limits, and medium while there is still time."""
        what, stage, index = crossing.condition
        return (
            "high" if what.endswith("limit") and index < self._line.quality_columns[stage].stop else "medium"
        )

    def _request(self, crossing: Crossing) -> Plain:
        """Empty for a part so old that its features are forgotten."""
        what, reached, index = crossing.condition
        if not (features := self._features(reached, crossing.serial)):
            return {}
        home = self._line.stage_of_index(index)
        latest = [
            rows
            for stage in range(reached, home + 1)
            if (rows := self._monitor.recent(stage, crossing.order))
        ]
        causes = [
            cause for rows in latest[:1] + latest[1:][-1:] for cause in self._monitor.causes(rows, [], [])[:1]
        ]
        fault = max(causes, key=lambda cause: cause.evidence, default=None)
        ahead = [self._features(rows.stage, int(rows.serial[-1])) for rows in latest if rows.stage > reached]
        return {
            "features": features,
            "ahead": [part for part in ahead if part],
            "shift": self._monitor.proven_shift(),
            "index": index,
            "estimate": crossing.estimate,
            "reading": crossing.value if what.startswith("reading") else None,
            "fault": fault.signal if fault and fault.evidence > CLEAR_EVIDENCE else None,
        }

    def _features(self, reached: int, serial: int) -> list[Floats]:
        features = [self._features_of(stage, np.array([serial]))[0] for stage in range(reached + 1)]
        return [] if any(np.isnan(own).any() for own in features) else features

    def _submit(self, key: str) -> None:
        request = self.awaited[key]
        result = (
            self._outlet.submit(Job(OWNER, key, partial(_trace, self._tracer, request))) if request else {}
        )
        if result is not None:
            self.traced(key, result, self._register.open[key].crossing.order)


def _trace(tracer: Tracer, request: Plain) -> Plain:
    walk = tracer.walk(request["features"], request["shift"], request["ahead"])
    trace = tracer.trace(walk, request["index"], request["estimate"], request["reading"], request["fault"])
    finding: Plain = msgspec.to_builtins(trace.finding)
    return finding


def _same_cause(older: Alarm, newer: Alarm) -> bool:
    if older.state is State.SUPPRESSED or newer.finding.origin is None:
        return False
    if not older.finding.suspects or not newer.finding.suspects:
        return older.cause == newer.cause
    lead = older.finding.suspects[0]
    return newer.finding.suspects[0].signal in (lead.signal, *lead.group)
