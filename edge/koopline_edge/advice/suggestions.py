"""Sends suggestions, watches the controls to see whether they were followed, and reports what happened next."""

from collections import Counter
from math import isnan

import msgspec
import numpy as np
from msgspec import Struct

from koopline_edge.advice.controls import Controls, tidy
from koopline_edge.advice.dials import Dial
from koopline_edge.advice.evidence import Evidence
from koopline_edge.advice.journal import ExitRows, Journal
from koopline_edge.advice.messages import Expected, Move, Outcome, Result, Suggestion
from koopline_edge.advice.solver import Position
from koopline_edge.arrays import Floats, Plain
from koopline_edge.config.line import Line
from koopline_edge.outlet import Message, Outlet
from koopline_edge.times import format_time, micros

_MOST_OPEN = 5000
_OUTCOMES_KEPT = 20
_DIGITS = 6
# How much of the latest outcome enters the running share of followed suggestions.
_HEED_RATE = 0.3
HEEDED = 0.5


class Moment(Struct, frozen=True):
    order: int
    arrival: int


class Sent(Struct):
    """A suggestion whose outcome is still open."""

    id: str
    stage: int
    part: str | None
    # The part's serial, or for the line the serial of the last part that had left the stage.
    serial: int
    # From and to, by the control's number.
    moves: dict[int, tuple[float, float]]
    # The mean expected of each quality index from the stage on.
    expected: list[float]
    applied: bool | None = None


class Suggestions:
    def __init__(
        self, line: Line, evidence: Evidence, controls: Controls, journal: Journal, outlet: Outlet
    ) -> None:
        self._line, self._evidence, self._controls = line, evidence, controls
        self._journal, self._outlet = journal, outlet
        self._indices = list(line.quality)
        self.dials = [Dial() for _ in controls.names]
        self.for_line: list[Sent] = []
        self._for_parts: list[dict[int, Sent]] = [{} for _ in line.stages]
        # For each stage, the running share of suggestions for single parts that were followed.
        self.heed = [1.0] * len(line.stages)
        self._seen = [-1] * len(line.stages)
        self.counts: Counter[str] = Counter()
        self.outcomes: list[Outcome] = []

    def position(self) -> Position:
        setpoints, measured = np.array([(dial.setpoint, dial.measured) for dial in self.dials]).T
        measured = np.where(np.isnan(measured), self._evidence.mean, measured)
        known = ~np.isnan(setpoints)
        setpoints = np.where(known, setpoints, measured)
        possible = [[at, *dial.rivals] for at, dial in zip(setpoints.tolist(), self.dials, strict=True)]
        low, _ = self._controls.bounds(np.array([max(each) for each in possible]))
        _, high = self._controls.bounds(np.array([min(each) for each in possible]))
        return Position(setpoints, measured, low, high, known & ~self._controls.locked)

    def send(self, moment: Moment, sent: Sent, mean: Floats, variance: Floats, lifetime: float) -> Suggestion:
        """`mean` and `variance` are for all quality indices, with rows for now and as advised."""
        kind = "line" if sent.part is None else "part"
        self.counts[f"{kind}_sent"] += 1
        sent.id = self._next_id()
        first = self._line.quality_columns[sent.stage].start
        rows = np.vstack([mean, np.sqrt(np.maximum(variance, 0))])[:, first:].T.tolist()
        figures = [[tidy(figure, _DIGITS) for figure in row] for row in rows]
        sent.expected = [row[1] for row in figures]
        issued, life = moment.arrival - self._outlet.clock_ahead, micros(lifetime)
        # While arrivals are ahead of the box's clock they run at half speed, and so get less far in that time.
        expires = moment.arrival + life - min(self._outlet.clock_ahead, life // 2)
        name = self._line.stages[sent.stage].name
        suggestion = Suggestion(
            sent.id,
            format_time(issued),
            format_time(issued + life),
            name,
            sent.part,
            {
                self._controls.names[n]: Move(tidy(start, 9), tidy(to))
                for n, (start, to) in sent.moves.items()
            },
            {
                index: Expected((row[0], row[1]), (row[2], row[3]))
                for index, row in zip(self._indices[first:], figures, strict=True)
            },
        )
        payload, on_box = msgspec.json.encode(suggestion), (issued, issued + life)
        self._outlet.publish(Message(moment.order, f"setpoint/{name}", payload, False, expires, on_box))
        if sent.part is None:
            self.for_line.append(sent)
            for number, (_, to) in sent.moves.items():
                self.dials[number].advised = to
        else:
            waiting = self._for_parts[sent.stage]
            waiting[sent.serial] = sent
            if len(waiting) > _MOST_OPEN:
                del waiting[next(iter(waiting))]
        return suggestion

    def reply(self, suggestion: str, applied: bool) -> None:
        """A reply to a suggestion that is no longer open is only counted."""
        self.counts["replied_applied" if applied else "replied_declined"] += 1
        for group in (self.for_line, *(reversed(waiting.values()) for waiting in self._for_parts)):
            if sent := next((sent for sent in group if sent.id == suggestion), None):
                sent.applied = applied

    def catch_up(self, stage: int, moment: Moment) -> None:
        """Looks at the parts that have left the stage since the last look."""
        if not self._controls.places[stage]:
            return
        rows = self._journal.exits[stage].recent(moment.order, after=self._seen[stage])
        if not len(rows.order):
            return
        self._seen[stage] = int(rows.order[-1])
        waiting, serials = self._for_parts[stage], rows.serial.tolist()
        own = {row: waiting.pop(serial) for row, serial in enumerate(serials) if serial in waiting}
        for row, sent in own.items():
            self._close_for_part(sent, rows, row, moment)
        for number, column in self._controls.places[stage]:
            usable = ~np.isnan(rows.signals[:, column])
            usable[[row for row, sent in own.items() if number in sent.moves]] = False
            if usable.any():
                values, tags = rows.signals[usable, column].tolist(), rows.setpoints[usable, column].tolist()
                finest, resolution = (
                    self._controls.finest.item(number),
                    self._controls.resolution.item(number),
                )
                self.dials[number].see(values, tags, rows.time[usable].tolist(), finest, resolution)

    def follows_for_parts(self, stage: int) -> bool:
        return self.heed[stage] > HEEDED and self.counts["part_followed"] > 0

    def reached(self, sent: Sent) -> bool:
        return _followed(sent, {number: self.dials[number].setpoint for number in sent.moves})

    def is_unmistakable(self, sent: Sent) -> bool:
        """Whether it was followed so exactly that an operator's own move, or a jittery control, would hardly pass."""
        dials = ((self.dials[number], start, to) for number, (start, to) in sent.moves.items())
        return bool(sent.applied) or all(
            abs(dial.setpoint - to) <= dial.blur <= abs(to - start) / 3 for dial, start, to in dials
        )

    def close_for_line(self, moment: Moment) -> None:
        """Reports the outcomes of the open suggestions for the line."""
        closing, self.for_line = self.for_line, []
        for sent in closing:
            # The later half of the parts made since, to leave out those that met the control on its way.
            made = self._journal.exits[sent.stage].recent(moment.order, 1).serial[0] - sent.serial
            first, estimates, readings = sent.serial + made // 2, [], []
            for stage in range(sent.stage, len(self._line.stages)):
                width = len(self._line.stages[stage].quality)
                exits = self._journal.exits[stage].recent(moment.order)
                read = self._journal.readings[stage].recent(moment.order)
                estimates += _means(exits.value[exits.serial > first], width)
                readings += _means(read.values[read.serial > first], width)
            self._report(sent, self.reached(sent), estimates, readings, moment)

    def snapshot(self) -> Plain:
        return {
            "dials": msgspec.to_builtins(self.dials),
            "for_line": msgspec.to_builtins(self.for_line),
            "for_parts": [msgspec.to_builtins(list(waiting.values())) for waiting in self._for_parts],
            "heed": self.heed,
            "seen": self._seen,
            "counts": dict(self.counts),
            "outcomes": msgspec.to_builtins(self.outcomes),
        }

    def restore(self, state: Plain) -> None:
        self.dials = msgspec.convert(state["dials"], list[Dial])
        self.for_line = msgspec.convert(state["for_line"], list[Sent])
        for_parts = msgspec.convert(state["for_parts"], list[list[Sent]])
        self._for_parts = [{sent.serial: sent for sent in waiting} for waiting in for_parts]
        self.heed, self._seen, self.counts = state["heed"], state["seen"], Counter(state["counts"])
        self.outcomes = msgspec.convert(state["outcomes"], list[Outcome])

    def _close_for_part(self, sent: Sent, rows: ExitRows, row: int, moment: Moment) -> None:
        # A sensor may read steadily above or below its setpoint.
        settings = {
            number: rows.signals[row, column] + self.dials[number].setpoint - self.dials[number].measured
            for number, column in self._controls.places[sent.stage]
        }
        followed = _followed(sent, settings)
        self.heed[sent.stage] += _HEED_RATE * (followed - self.heed[sent.stage])
        read = self._journal.readings[sent.stage].recent(moment.order, after=int(rows.order[row]))
        readings = _means(read.values[read.serial == sent.serial], rows.value.shape[1])
        self._report(sent, followed, rows.value[row].tolist(), readings, moment)

    def _report(
        self, sent: Sent, followed: bool, estimates: list[float], readings: list[float], moment: Moment
    ) -> None:
        self.counts[f"{'line' if sent.part is None else 'part'}_followed"] += followed
        names = self._indices[self._line.quality_columns[sent.stage].start :]
        quality = {
            name: Result(expected, *(None if isnan(each) else tidy(each, _DIGITS) for each in seen))
            for name, expected, *seen in zip(names, sent.expected, estimates, readings, strict=False)
        }
        stage = self._line.stages[sent.stage].name
        outcome = Outcome(
            self._next_id(),
            format_time(moment.arrival),
            sent.id,
            stage,
            sent.part,
            followed,
            sent.applied,
            quality,
        )
        self.outcomes = [*self.outcomes[1 - _OUTCOMES_KEPT :], outcome]
        self._outlet.publish(Message(moment.order, "outcome", msgspec.json.encode(outcome)))

    def _next_id(self) -> str:
        self.counts["messages"] += 1
        return f"{self._outlet.run}-s{self.counts['messages']}"


def _followed(sent: Sent, settings: dict[int, float]) -> bool:
    """Whether every control stands much nearer to where it was sent than it did."""
    return all(
        abs(settings[number] - to) < 0.45 * abs(to - start) for number, (start, to) in sent.moves.items()
    )


def _means(rows: Floats, width: int) -> list[float]:
    """NaN for a column without values."""
    if not len(rows):
        return [np.nan] * width
    counts = (~np.isnan(rows)).sum(axis=0)
    means: list[float] = (np.nansum(rows, axis=0) / np.where(counts, counts, np.nan)).tolist()
    return means
