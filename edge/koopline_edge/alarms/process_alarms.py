"""Gathers broken patterns and stuck sensors into one alarm for each cause, and ends those that were planned."""

from itertools import zip_longest

import msgspec
import numpy as np

from koopline_edge.alarms.conditions import Crossing
from koopline_edge.alarms.grouping import explaining, lead_of, owns
from koopline_edge.alarms.monitor import Monitor
from koopline_edge.alarms.new_normal import Normal, is_tail, next_headings, next_normal, under_way
from koopline_edge.alarms.plans import Plan, drop_disguised, note_changes
from koopline_edge.alarms.register import Alarm, Register, join
from koopline_edge.alarms.states import Change, State
from koopline_edge.alarms.trail import Passage
from koopline_edge.alarms.wording import process_text
from koopline_edge.arrays import Plain
from koopline_edge.backtrace.origins import CLEAR_EVIDENCE, PARTS, Cause
from koopline_edge.config.alarms import AlarmSettings

# Open alarms are reviewed at every tenth part to leave the line, and traced again once they are this old.
REVIEW_EVERY = 10
_SECOND_LOOK = 20
_RECHECK_EVERY = 100
# Another signal takes the blame only with this many times the evidence of the one first named.
_SWAY = 1.05
# A new normal is on trial for this many times `new_normal_after`. A large change can take that long to settle.
_SETTLING = 10


class ProcessAlarms:
    def __init__(self, monitor: Monitor, register: Register, settings: AlarmSettings) -> None:
        self._monitor, self._register, self._wait = monitor, register, settings.new_normal_after
        self._pattern = monitor.pattern
        self._plans: dict[str, Plan] = {}
        # How much further signals may go after the latest new normal, and until which part.
        self._headings: dict[int, float] = {}
        self._settled_at = -1
        # Labels whose change has yet to prove itself, and the latest part at which that was interrupted or pending.
        self._labels: list[int] = []
        self._labels_at: int | None = None

    def begin(self, crossing: Crossing) -> None:
        condition = crossing.condition
        alarms = self._register.of_kind("process")
        if before := next((alarm for alarm in alarms if condition in alarm.seen), None):
            join(before, crossing)
            return
        rows = self._monitor.recent(condition.stage, crossing.order)
        assert rows is not None
        stuck = [condition.column] if condition.what == "stuck" else []
        pattern, plans = self._pattern, self._plans
        alarm = next(
            (alarm for alarm in alarms if owns(pattern, alarm, crossing, is_tail=plans[alarm.id].tail)), None
        )
        if alarm is None:
            causes = self._monitor.causes(rows, self._leads(alarms), stuck, condition.column)
            candidates = [alarm for alarm in alarms if condition.column not in (plans[alarm.id].calm or ())]
            alarm = explaining(pattern, candidates, causes, crossing)
            if alarm is None:
                self._start(crossing, rows, causes)
                return
        join(alarm, crossing)
        note_changes(plans[alarm.id], self._monitor, rows, None)
        if stuck and not any(suspect.shape == "stuck" for suspect in alarm.finding.suspects[:1]):
            self._revise(alarm, rows, self._monitor.causes(rows, [], stuck))
        if alarm.state is State.SUPPRESSED and not self._is_quiet(alarm):
            self._announce(alarm, crossing.order, crossing.time)

    def review(self, order: int, serial: int, read_up_to: list[int | None]) -> Normal | None:
        """Returns a new normal, if it is time for one. `read_up_to` is the latest part that each gauge has read."""
        alarms = self._register.of_kind("process")
        self._plans = {alarm.id: self._plans[alarm.id] for alarm in alarms}
        troubled = bool(self._register.of_kind("quality"))
        if (proven := self._monitor.proven) is not None and (troubled or serial >= self._settled_at):
            self._monitor.proven, self._settled_at = None, -1
            if troubled:
                # Quality has gone wrong while the change was on trial, so it was no new normal after all.
                self._labels_at = serial
                return Normal(proven, proven != self._monitor.accepted, proven - self._monitor.accepted)
        for alarm in alarms:
            plan, age = self._plans[alarm.id], serial - alarm.crossing.serial
            if not plan.looked_again and age >= _SECOND_LOOK:
                self._look_again(alarm, plan, order)
            elif plan.looked_again and serial - plan.checked_at >= _RECHECK_EVERY:
                plan.checked_at = serial
                self._recheck(alarm, order)
            if labels := [signal for signal in plan.changes if self._pattern.categorical[signal]]:
                self._labels, self._labels_at = labels, serial
            if troubled:
                plan.good_since = max(plan.good_since, serial)
            if normal := self._ripe(alarm, alarms, order, serial, read_up_to):
                return normal
            if alarm.state is not State.SUPPRESSED:
                continue
            patience = self._wait * (_SETTLING if self._awaits_gauge(plan, read_up_to) else 2)
            overdue = serial - (plan.remnant_since or alarm.crossing.serial) > patience
            if troubled or not plan.changes or overdue:
                self._announce(alarm, order, int(self._rows(order).time[-1]))
        return None

    def snapshot(self) -> Plain:
        plans = {name: plan for name, plan in self._plans.items() if name in self._register.open}
        return {
            "plans": msgspec.to_builtins(plans, str_keys=True),
            "settling": list(self._headings),
            "headings": list(self._headings.values()),
            "settled_at": self._settled_at,
            "labels": self._labels,
            "labels_at": self._labels_at,
        }

    def restore(self, state: Plain) -> None:
        self._plans = msgspec.convert(state["plans"], dict[str, Plan], str_keys=True)
        self._headings = dict(zip_longest(state["settling"], state.get("headings", ()), fillvalue=0))
        self._settled_at = state["settled_at"]
        self._labels, self._labels_at = state["labels"], state["labels_at"]

    def _start(self, crossing: Crossing, rows: Passage, causes: list[Cause]) -> None:
        alarm = self._register.start("process", crossing)
        plan = self._plans[alarm.id] = Plan(crossing.serial, crossing.serial)
        is_recent = self._labels_at is not None and crossing.serial - self._labels_at <= 2 * _SECOND_LOOK
        others = self._register.of_kind("process")
        if is_recent and not any(self._plans[other.id].changes.keys() & self._labels for other in others):
            # A stop or a quality alarm cut the last attempt short, and a label shows no sign of having changed.
            plan.changes = dict.fromkeys(self._labels, 0.0)
        note_changes(plan, self._monitor, rows, causes[0] if causes else None)
        if causes:
            self._note_tail(plan, causes[0], rows)
        self._describe(alarm, rows, causes)
        if not self._is_quiet(alarm):
            self._announce(alarm, crossing.order, crossing.time)

    def _is_quiet(self, alarm: Alarm) -> bool:
        plan, roles = self._plans[alarm.id], self._pattern.roles
        if any(held.what == "stuck" for held in alarm.holding):
            return False
        upsets_states = any(held.column >= 0 and roles[held.column] == "state" for held in alarm.holding)
        return plan.expected or (plan.material and not upsets_states)

    def _note_tail(self, plan: Plan, lead: Cause, rows: Passage) -> None:
        headings = self._headings if rows.serial[-1] < self._settled_at else {}
        is_set_again = lead.signal in plan.changes and headings.get(lead.signal) == 0
        if is_set_again or is_tail(lead, self._monitor, rows, headings):
            plan.changes.setdefault(lead.signal, lead.residual)
            plan.expected = plan.tail = True

    def _announce(self, alarm: Alarm, order: int, time: int) -> None:
        self._register.change(alarm, Change.RAISED, order, time)

    def _describe(self, alarm: Alarm, rows: Passage, causes: list[Cause]) -> None:
        planned = [self._pattern.names[signal] for signal in self._plans[alarm.id].changes]
        alarm.finding = self._monitor.finding(causes, rows)
        alarm.text = process_text(self._pattern.line, alarm.crossing, alarm.finding, planned)
        alarm.priority = "low" if planned else "medium"
        alarm.cause = f"process {self._lead(alarm)}"

    def _revise(self, alarm: Alarm, rows: Passage, causes: list[Cause]) -> None:
        self._describe(alarm, rows, causes)
        self._register.change(alarm, Change.WORSENED, int(rows.order[-1]), int(rows.time[-1]))

    def _look_again(self, alarm: Alarm, plan: Plan, order: int) -> None:
        """The first trace had only the first few faulty parts to go on."""
        plan.looked_again = True
        rows = self._rows(order)
        # If a new normal has settled the alarm's first condition, the question is what keeps it open.
        tripped = alarm.holding[0] if plan.remnant_since else alarm.crossing.condition
        causes = self._trace_again(alarm, rows, tripped.column)
        if not causes:
            return
        lead, was_planned = causes[0], bool(plan.changes)
        drop_disguised(plan, self._monitor, rows, causes)
        fresh = Plan(0, 0)
        note_changes(fresh, self._monitor, rows, lead)
        plan.crept = fresh.crept
        if lead.signal in fresh.changes and self._pattern.habits.stepwise[lead.signal]:
            plan.changes.setdefault(lead.signal, fresh.changes[lead.signal])
        if plan.remnant_since:
            self._note_tail(plan, lead, rows)
        first = self._lead(alarm)
        named = max((cause.evidence for cause in causes if cause.signal == first), default=0.0)
        is_other = lead.evidence > max(CLEAR_EVIDENCE, _SWAY * named) and first not in lead.alike
        is_unplanned = is_other and not plan.expected and lead.signal not in plan.changes
        if is_unplanned and first is not None and self._pattern.habits.routine[first]:
            # Where changes are routine, this one counted only because it was thought to be the cause.
            plan.changes.pop(first, None)
        # Only a later stage can show that the states which should have followed did not.
        is_other |= lead.sensor and lead.signal == first and not alarm.finding.suspects[0].sensor
        if is_other or (was_planned and not plan.changes):
            self._revise(alarm, rows, causes)
        plan.fault = None if plan.signals else self._lead(alarm)

    def _recheck(self, alarm: Alarm, order: int) -> None:
        """An alarm that stands on after the signal that it names has recovered must name another."""
        if not alarm.holding or any(held.column == self._lead(alarm) for held in alarm.holding):
            return
        rows = self._rows(order)
        causes = self._trace_again(alarm, rows, max(held.column for held in alarm.holding))
        clear = [cause.signal for cause in causes if cause.evidence > CLEAR_EVIDENCE]
        if clear and self._lead(alarm) not in clear:
            self._revise(alarm, rows, causes)

    def _trace_again(self, alarm: Alarm, rows: Passage, tripped: int) -> list[Cause]:
        others = [other for other in self._register.of_kind("process") if other is not alarm]
        stuck = [held.column for held in alarm.holding if held.what == "stuck"]
        return self._monitor.causes(rows, self._leads(others), stuck, tripped)

    def _ripe(
        self, alarm: Alarm, alarms: list[Alarm], order: int, serial: int, read_up_to: list[int | None]
    ) -> Normal | None:
        plan = self._plans[alarm.id]
        settling = plan.tail and serial < self._settled_at
        wait = _SECOND_LOOK if settling else self._wait
        if not plan.looked_again or serial - plan.good_since < wait or not plan.signals:
            return None
        if (is_early := self._awaits_gauge(plan, read_up_to)) and plan.calm is not None:
            return None
        held = [condition.column for condition in alarm.holding]
        normal = next_normal(
            plan, self._monitor, self._rows(order), min(wait, PARTS) // 2, held, self._kept(plan, alarms)
        )
        if normal is None:
            return None
        if is_early:
            plan.calm = np.flatnonzero(
                ~under_way(normal, self._monitor) & (self._pattern.roles == "state")
            ).tolist()
            return None
        if self._monitor.proven is None:
            self._monitor.proven, self._headings = self._monitor.accepted, {}
        self._headings = next_headings(self._headings, plan, normal, self._monitor)
        if not plan.tail:
            self._settled_at = serial + _SETTLING * self._wait
        # What is left of the alarm after this, if anything, has some other cause.
        self._plans[alarm.id] = Plan(serial, serial, remnant_since=serial)
        self._labels, self._labels_at = (
            [signal for signal in plan.changes if self._pattern.categorical[signal]],
            None,
        )
        return normal

    def _kept(self, plan: Plan, alarms: list[Alarm]) -> list[int]:
        """The signals that a new normal must leave alone."""
        kept = self._leads([alarm for alarm in alarms if not self._plans[alarm.id].signals])
        kept += [fault for alarm in alarms if (fault := self._plans[alarm.id].fault) is not None]
        if plan.is_of_states(self._pattern):
            # A slow drift would otherwise be accepted bit by bit, each time that another state settles.
            kept += set(range(len(self._pattern.names))) - {*self._headings, *plan.signals}
        return kept

    def _awaits_gauge(self, plan: Plan, read_up_to: list[int | None]) -> bool:
        """Estimates cannot vouch for a change that the model has never seen. Where a gauge reports, it must agree."""
        first = self._pattern.stage_of[plan.signals].min(initial=len(read_up_to))
        return any(
            latest is not None and latest < plan.good_since + REVIEW_EVERY for latest in read_up_to[first:]
        )

    def _rows(self, order: int) -> Passage:
        rows = self._monitor.recent(len(self._pattern.stages) - 1, order)
        assert rows is not None
        return rows

    def _lead(self, alarm: Alarm) -> int | None:
        return lead_of(self._pattern, alarm)

    def _leads(self, alarms: list[Alarm]) -> list[int]:
        return [lead for lead in map(self._lead, alarms) if lead is not None]
