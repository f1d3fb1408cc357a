"""Messages that name their part: which pass of that id each belongs to, and whether it is news."""

from collections.abc import Callable, Iterator
from itertools import repeat

import numpy as np

from koopline_edge.arrays import Floats, Plain
from koopline_edge.config.line import Line
from koopline_edge.events import PartValues
from koopline_edge.times import SECOND
from koopline_edge.tracking.latest import Latest
from koopline_edge.tracking.ledger import Ledger
from koopline_edge.tracking.missing import mark_missing, missing_table
from koopline_edge.tracking.output import Output
from koopline_edge.tracking.register import NEVER

# A message without a time gets a new one each time it is delivered, so a repeat is told by its values.
_REPEAT_WINDOW = 600 * SECOND
# The clocks of two stages may differ by this much.
_CLOCK_TOLERANCE = 60 * SECOND

# An arrival, a time, a stage and a part; then the signals, whether all of them came, and the readings.
# None stands for no signals or no readings at all.
Message = tuple[int, int, int, str, Floats | None, bool, Floats | None]


class NamedParts:
    def __init__(self, line: Line, ledger: Ledger, output: Output, latest: Latest) -> None:
        self._ledger = ledger
        self._output = output
        self._latest = latest
        # For each stage, whether a message has brought signals, and which signals have come in messages.
        self.seen_at = [False] * len(line.stages)
        self._sent = [np.zeros(len(stage.signals), bool) for stage in line.stages]
        self._widths = [len(stage.signals) for stage in line.stages]
        self._missing = [missing_table(line, [*stage.signals, *stage.quality]) for stage in line.stages]

    def read(self, event: PartValues) -> list[Message]:
        contents = {stage: self._split(stage, block) for stage, block in event.values.items()}
        rows = zip(event.arrival.tolist(), event.time.tolist(), event.stage.tolist(), event.part, strict=True)
        return [row + next(contents[row[2]]) for row in rows]

    def take(self, messages: list[Message], catch_up: Callable[[int], int]) -> None:
        """`catch_up` applies all that falls due before an arrival, and says until when nothing more does."""
        ledger, register, latest = self._ledger, self._ledger.register, self._latest
        contexts = (
            {stage: latest.context(stage) for stage in {each[2] for each in messages}}
            if latest.in_use
            else {}
        )
        calm_until = NEVER
        for arrival, time, stage, part, signals, complete, readings in messages:
            if arrival > calm_until or arrival > ledger.deadlines.next:
                calm_until = catch_up(arrival)
            if signals is not None:
                self.seen_at[stage] = True
                serial = register.find(part)
                if serial is None:
                    serial = ledger.enter(part, time, arrival)
                elif ledger.next_stage(serial) > stage or register.is_repeat(serial):
                    serial = self._choose_pass(serial, stage, time, arrival, signals)
                if serial is not None:
                    ledger.visit(serial, stage, time, arrival, signals, contexts.get(stage), complete)
            if readings is not None:
                ledger.gauges.read_by_id(stage, part, time, arrival, readings)

    def snapshot(self) -> Plain:
        return {"seen_at": self.seen_at, "sent": self._sent}

    def restore(self, state: Plain) -> None:
        self.seen_at, self._sent = state["seen_at"], state["sent"]

    def _split(self, stage: int, block: Floats) -> Iterator[tuple[Floats | None, bool, Floats | None]]:
        width = self._widths[stage]
        marked = mark_missing(block, self._missing[stage])
        # Copies, so that the rows which are kept do not hold on to the whole block.
        signals = marked[:, :width].copy()
        unsent = np.isnan(marked)
        lacking = unsent[:, :width].sum(axis=1).tolist()
        readings: Iterator[Floats | None] = repeat(None)
        if unsent[:, width:].all():
            reports = [True] * len(block)
        else:
            results = (~unsent[:, width:]).sum(axis=1).tolist()
            # Readings alone say nothing of where the part is, unless the first stage has nothing else to send.
            reports = [
                count < width or not read or stage + width == 0
                for count, read in zip(lacking, results, strict=True)
            ]
            usable = np.isfinite(marked[:, width:])
            values = np.where(usable, marked[:, width:], np.nan)
            readings = (
                row if read else None for row, read in zip(values, usable.sum(axis=1).tolist(), strict=True)
            )
        sent = self._sent[stage]
        self._sent[stage] = sent | ~unsent[:, :width].all(axis=0)
        if self._latest.in_use and any(lacking):
            # Tags supply the signals that messages never bring.
            sent = sent | np.logical_or.accumulate(~unsent[:, :width])
            signals = np.where(sent, signals, self._latest.signals(stage))
            lacking = np.isnan(signals).sum(axis=1).tolist()
        for row, count, reported, read in zip(signals, lacking, reports, readings, strict=False):
            yield row if reported else None, not count, read

    def _choose_pass(self, newest: int, stage: int, time: int, arrival: int, signals: Floats) -> int | None:
        """The pass that a message adds to, which may be a new one, or None if the message is old news."""
        ledger, register = self._ledger, self._ledger.register
        chosen = None
        for serial in register.passes(newest):
            if ledger.next_stage(serial) <= stage:
                chosen = chosen if self._has_gone_by(serial, stage, time) else serial
            elif self._is_old_news(serial, stage, time, arrival, signals):
                return None
            if register.entered[serial - register.first] <= time:
                break
        return ledger.enter_again(newest, stage, time, arrival) if chosen is None else chosen

    def _has_gone_by(self, serial: int, stage: int, time: int) -> bool:
        """Whether a pass that skipped this stage was at a later one well before, so that this is its next lap."""
        visits = self._ledger.visits.get(serial, {})
        return (
            stage not in visits
            and self._ledger.register.is_repeat(serial)
            and any(later > stage and visit.time < time - _CLOCK_TOLERANCE for later, visit in visits.items())
        )

    def _is_old_news(self, serial: int, stage: int, time: int, arrival: int, signals: Floats) -> bool:
        ledger = self._ledger
        left = ledger.register.left[stage][serial - ledger.register.first]
        unsent = np.isnan(signals)
        if unsent.all():
            return True
        if left == NEVER:
            return False
        key = serial * ledger.stages + stage
        known = ledger.kept.get(key)
        agrees = known is not None and bool((unsent | np.isnan(known) | (signals == known)).all())
        if agrees and key in ledger.cut_short:
            gap = arrival - ledger.cut_short[key]
            if (gap < _REPEAT_WINDOW or unsent.any()) and (np.isnan(ledger.kept[key]) & ~unsent).any():
                ledger.deadlines.saw_gap(stage, gap)
                self._output.counts["late signals"] += 1
                return True
        recent = abs(time - left) <= _REPEAT_WINDOW
        if (recent and agrees) or (time <= left and (recent or unsent.any())):
            self._output.counts["duplicates" if agrees or known is None else "late signals"] += 1
            return True
        return False
