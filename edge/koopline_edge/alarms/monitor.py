"""The pattern of the whole line's signals: its watches, its present normal, and what has broken it."""

from functools import cached_property

import numpy as np

from koopline_edge.alarms.conditions import Condition, Crossing
from koopline_edge.alarms.process import SignalWatch
from koopline_edge.alarms.trail import Carrier, Passage, Trail
from koopline_edge.arrays import Bools, Floats, Plain
from koopline_edge.backtrace.findings import Finding, Suspect, finding_of, shown
from koopline_edge.backtrace.origins import PARTS, Cause, Origins
from koopline_edge.backtrace.pattern import Pattern
from koopline_edge.batches import Tracked
from koopline_edge.config.alarms import AlarmSettings
from koopline_edge.config.line import Line

# A level is out if the mean of this many parts comes this near to its limit.
_LATEST, _NEARLY = 10, 0.8


class Monitor:
    def __init__(self, line: Line, fitted: Plain, pause: int | None, settings: AlarmSettings) -> None:
        self.pattern = pattern = Pattern(line, fitted["pattern"])
        self._usual_evidence = fitted["usual_evidence"]
        self.watches = [
            SignalWatch(pattern, stage, channels, pause, settings)
            for stage, channels in enumerate(fitted["channels"])
        ]
        self.level_limits = np.concatenate([watch.limits[watch.channels.level] for watch in self.watches])
        self._trails = [Trail(PARTS) for _ in line.stages]
        self._signals = Carrier(line)
        self._setpoints = Carrier(line) if any(signal.setpoint for signal in line.signals.values()) else None
        # The present normal in standard units: the residuals that are accepted, and the signals that they give.
        self.accepted: Floats = np.zeros(len(pattern.names))
        self.shift: Floats = self.accepted
        # The normal to go back to, while the present one is on trial.
        self.proven: Floats | None = None

    @cached_property
    def _origins(self) -> Origins:
        return Origins(self.pattern, self._usual_evidence)

    def carry(self, tracked: Tracked) -> list[Passage]:
        passages = [
            Passage(
                exits.stage,
                exits.order,
                exits.serial,
                exits.part,
                exits.time,
                self._signals.extend(exits, exits.signals),
                self._setpoints.extend(exits, exits.setpoints) if self._setpoints else None,
            )
            for exits in tracked.exits
        ]
        for lost in tracked.given_up:
            for carrier in filter(None, (self._signals, self._setpoints)):
                carrier.drop(lost.stage, lost.serial)
        return passages

    def record(self, passages: list[Passage]) -> None:
        for passage in passages:
            self._trails[passage.stage].add(passage)

    def scan(self, passages: list[Passage]) -> list[Crossing]:
        return [crossing for passage in passages for crossing in self.watches[passage.stage].scan(passage)]

    def recent(self, stage: int, order: int) -> Passage | None:
        return self._trails[stage].until(order, PARTS)

    def standard(self, rows: Passage) -> Floats:
        """About the present normal."""
        return self.pattern.standard(rows.signals) - self.shift[: rows.signals.shape[1]]

    def causes(self, rows: Passage, known: list[int], stuck: list[int], tripped: int = -1) -> list[Cause]:
        end = rows.signals.shape[1]
        if not end:
            return []
        known = [signal for signal in known if signal < end]
        standard = self.standard(rows)
        is_own_cause = tripped >= 0 and self._tripped_itself(tripped, standard)
        return self._origins.rank(standard, rows.stage, known, stuck, tripped, is_own_cause=is_own_cause)

    def _tripped_itself(self, signal: int, standard: Floats) -> bool:
        """A setpoint's channels depend on no other signal. Nor does the level of any control or noise."""
        pattern = self.pattern
        is_out = abs(standard[-_LATEST:, signal].mean()) > _NEARLY * self.level_limits[signal]
        return bool(pattern.habits.stepwise[signal] or (is_out and pattern.roles[signal] != "state"))

    def finding(self, causes: list[Cause], rows: Passage) -> Finding:
        if not causes:
            return Finding()
        evidence = np.array([cause.evidence for cause in causes])
        # No fault is exactly as it is modelled, so great evidence is not taken at its full worth.
        weights = np.exp((evidence - evidence[0]) / max(2.0, 0.05 * evidence[0]))
        pattern, suspects = self.pattern, []
        for cause, share in zip(causes, (weights / weights.sum()).tolist(), strict=True):
            signal = cause.signal
            value = float(rows.signals[-1, signal])
            suspects.append(
                Suspect(
                    pattern.names[signal],
                    pattern.line.stages[pattern.stage_of[signal]].name,
                    round(share, 3),
                    shown(value),
                    shown(value - cause.residual * pattern.habits.scale[signal]),
                    [pattern.names[other] for other in dict.fromkeys([*pattern.twins[signal], *cause.alike])],
                    cause.shape,
                    cause.sensor,
                )
            )
        return finding_of(suspects)

    def accept(self, residuals: Floats) -> None:
        self.accepted = residuals
        self.shift = self.pattern.response @ residuals if residuals.any() else residuals
        for watch in self.watches:
            watch.use_normal(self.shift, residuals)

    def proven_shift(self) -> Floats:
        """In the signals' own units. Traces start from here, so that a change on trial can still be blamed."""
        shift = self.shift if self.proven is None else self.pattern.response @ self.proven
        return shift * self.pattern.habits.scale

    def start_model(self) -> None:
        """Drops what was measured against another model's pattern."""
        self.proven = None
        self.accept(np.zeros(len(self.accepted)))
        for watch in self.watches:
            watch.forget_earlier_parts()

    def forget(self, signals: Bools, *, sensors_too: bool) -> list[Condition]:
        """Starts afresh with some signals. Returns the conditions that this ends."""
        first = int(self.pattern.stage_of[signals].min(initial=len(self.watches)))
        return [
            ended
            for watch in self.watches[first:]
            for ended in watch.forget(signals, sensors_too=sensors_too)
        ]

    def snapshot(self) -> Plain:
        return {
            "accepted": self.accepted,
            "proven": self.proven,
            "watches": [watch.snapshot() for watch in self.watches],
            "trails": [trail.snapshot() for trail in self._trails],
            "carried": [carrier.snapshot() for carrier in filter(None, (self._signals, self._setpoints))],
        }

    def restore(self, state: Plain) -> None:
        self.accept(state["accepted"])
        self.proven = state["proven"]
        for watch, trail, watched, trailed in zip(
            self.watches, self._trails, state["watches"], state["trails"], strict=True
        ):
            watch.restore(watched)
            trail.restore(trailed)
        for carrier, carried in zip(
            filter(None, (self._signals, self._setpoints)), state["carried"], strict=True
        ):
            carrier.restore(carried)
