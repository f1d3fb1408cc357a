"""The parts in flight. Each leaves every stage once and in order, or is given up.

Messages and tags both end here, as visits: what is known of one part at one stage. A visit becomes an exit as
soon as it is complete and the part has left the stage before, or else at a deadline.
"""

from collections import OrderedDict
from collections.abc import Callable

import numpy as np
from msgspec import Struct, structs

from koopline_edge.arrays import Floats, Plain
from koopline_edge.batches import HISTORY_ENDED
from koopline_edge.config.line import Line
from koopline_edge.tracking.deadlines import Deadlines
from koopline_edge.tracking.gauges import Gauges
from koopline_edge.tracking.output import Output
from koopline_edge.tracking.packing import pack_numbers, pack_rows, unpack_numbers, unpack_rows
from koopline_edge.tracking.register import NEVER, Register

# The latest stage vectors are kept, to recognise duplicates and to give a reworked part its earlier stages.
_VALUES_KEPT = 200_000
_VECTORS_KEPT = 500, 10_000
# A stage whose messages lag behind the next one's is waited for this many times as long.
_LAG_PATIENCE = 12


class Visit(Struct):
    time: int
    # When the latest news of it came.
    arrival: int
    # NaN where nothing has come yet.
    signals: Floats
    context: Floats | None
    complete: bool


class Ledger:
    def __init__(self, line: Line, output: Output) -> None:
        self.stages = len(line.stages)
        self._most = line.tracking.max_in_flight
        self.register = Register(self.stages, max(line.tracking.remember, self._most))
        self.deadlines = Deadlines(self.stages, line.tracking)
        self.gauges = Gauges(self.register, output, self._most)
        # A part passes a stage with nothing to wait for as soon as it has left the one before.
        self.passes_at_once = [not stage.signals for stage in line.stages] + [False]
        # Is told the stage, serial, time and arrival of each exit.
        self.on_exit: Callable[[int, int, int, int], None] | None = None
        self.visits: dict[int, dict[int, Visit]] = {}
        # Keyed by serial × stages + stage: recent exits' signals, and the last news of those that were cut short.
        self.kept: OrderedDict[int, Floats] = OrderedDict()
        self.cut_short: dict[int, int] = {}
        self._output = output
        self._blank = [np.full(len(stage.signals), np.nan) for stage in line.stages]
        widest = max(1, *map(len, self._blank))
        self._most_kept = int(np.clip(_VALUES_KEPT // widest, *_VECTORS_KEPT))
        self._oldest = 0
        self._last_news = 0
        self._stopped_since: int | None = None

    @property
    def oldest_in_flight(self) -> int:
        register = self.register
        serial = max(self._oldest, register.first)
        while serial < register.count and register.next_stage[serial - register.first] == self.stages:
            serial += 1
        self._oldest = serial
        return serial

    def next_stage(self, serial: int) -> int:
        place = serial - self.register.first
        return self.register.next_stage[place] if place >= 0 else self.stages

    def enter(self, part: str, time: int, arrival: int) -> int:
        crowded_out = self.register.count - self._most
        if crowded_out >= 0:
            self.close(crowded_out, arrival, "too many parts in flight")
        serial = self.register.enter(part, time)
        self.deadlines.waiting[0][serial] = arrival
        if self.gauges.unknown:
            self.gauges.claim(part, serial, time, arrival)
        return serial

    def enter_again(self, earlier: int, stage: int, time: int, arrival: int) -> int:
        """A new pass that begins at `stage`. It keeps what the earlier pass had at the stages before."""
        register = self.register
        place = earlier - register.first
        left = [times[place] for times in register.left]
        if stage and left[stage] == NEVER != left[stage - 1]:
            self.deadlines.saw_transit(stage, time - left[stage - 1])
        inherited = {
            before: Visit(left[before], arrival, signals, None, True)
            for before in range(stage)
            if (signals := self.kept.get(earlier * self.stages + before)) is not None
        }
        serial = self.enter(register.ids[place], time, arrival)
        if inherited:
            self.visits[serial] = inherited
        self._output.counts["repeated passes"] += 1
        return serial

    def visit(
        self,
        serial: int,
        stage: int,
        time: int,
        arrival: int,
        signals: Floats,
        context: Floats | None,
        complete: bool,
    ) -> None:
        """Takes signals for a stage that the part has yet to leave."""
        self._last_news = arrival
        if serial > self.deadlines.furthest[stage]:
            self.deadlines.furthest[stage] = serial
        if complete and serial not in self.visits and self.next_stage(serial) == stage:
            self._leave(serial, stage, time, arrival, signals, context)
            if not self.passes_at_once[stage + 1]:
                return
        else:
            self._add(serial, stage, Visit(time, arrival, signals, context, complete))
        self._advance(serial, arrival)

    def expire(self, arrival: int) -> None:
        """Applies every deadline before `arrival`."""
        deadlines = self.deadlines
        for due, serial in deadlines.passed(arrival):
            if self._stage_lags(serial, due):
                deadlines.set(serial, due + deadlines.patience(self.next_stage(serial)))
            else:
                self._advance(serial, due, force=True)
        for serial in deadlines.overdue(arrival):
            if self._stopped_since is None:
                self.close(serial, arrival, "overdue")

    def close(self, serial: int, arrival: int, reason: str) -> None:
        """Scores the stages where the part was seen, and gives up the rest."""
        if serial in self.visits:
            self._advance(serial, arrival, force=True)
        stage = self.next_stage(serial)
        if stage == self.stages:
            return
        register = self.register
        place = serial - register.first
        time = register.left[stage - 1][place] if stage else register.entered[place]
        register.next_stage[place] = self.stages
        del self.deadlines.waiting[stage][serial]
        self.gauges.drop(serial, range(stage, self.stages))
        self._output.give_up(range(stage, self.stages), serial, register.ids[place], time, arrival, reason)

    def finish(self, arrival: int) -> None:
        for serial in range(self.oldest_in_flight, self.register.count):
            self.close(serial, arrival, HISTORY_ENDED)

    def set_running(self, running: bool, arrival: int) -> None:
        """Nobody is given up while the line is stopped, and the stop counts against nobody."""
        if not running:
            self._stopped_since = arrival
        elif self._stopped_since is not None:
            self.deadlines.excuse(self._stopped_since, arrival)
            self._stopped_since = None

    def vectors(self) -> list[Floats]:
        """Every stage vector that may yet appear in an exit."""
        return [
            *self.kept.values(),
            *(visit.signals for visits in self.visits.values() for visit in visits.values()),
        ]

    def snapshot(self) -> Plain:
        return {
            "register": self.register.snapshot(),
            "deadlines": self.deadlines.snapshot(),
            "gauges": self.gauges.snapshot(),
            "visits": [
                [serial, stage, *structs.astuple(visit)]
                for serial, visits in self.visits.items()
                for stage, visit in visits.items()
            ],
            "kept": pack_rows(self.kept),
            "cut_short": pack_numbers(self.cut_short),
            "last_news": self._last_news,
            "stopped_since": self._stopped_since,
        }

    def restore(self, state: Plain) -> None:
        self.register.restore(state["register"])
        self.deadlines.restore(state["deadlines"])
        self.gauges.restore(state["gauges"])
        self.visits = {}
        for serial, stage, *visit in state["visits"]:
            self.visits.setdefault(serial, {})[stage] = Visit(*visit)
        self.kept = unpack_rows(state["kept"])
        self.cut_short = dict(unpack_numbers(state["cut_short"]))
        self._oldest, self._last_news, self._stopped_since = 0, state["last_news"], state["stopped_since"]

    def _add(self, serial: int, stage: int, news: Visit) -> None:
        visits = self.visits.setdefault(serial, {})
        if known := visits.get(stage):
            older, newer = (known, news) if news.time >= known.time else (news, known)
            signals = np.where(np.isnan(newer.signals), older.signals, newer.signals)
            if np.array_equal(signals, known.signals, equal_nan=True):
                self._output.counts["duplicates"] += 1
                return
            self.deadlines.saw_gap(stage, news.arrival - known.arrival)
            complete = known.complete or news.complete or not np.isnan(signals).any()
            news = Visit(newer.time, news.arrival, signals, newer.context, complete)
        visits[stage] = news
        self.deadlines.set(serial, news.arrival + self.deadlines.patience(self.next_stage(serial)))

    def _stage_lags(self, serial: int, due: int) -> bool:
        """Whether an earlier stage's messages for this part may still be behind others that are coming in."""
        stage, visits = self.next_stage(serial), self.visits[serial]
        patience = self.deadlines.patience(stage)
        return (
            stage not in visits
            and self.deadlines.furthest[stage] < serial
            and due - self._last_news < patience
            and due - max(visit.arrival for visit in visits.values()) < _LAG_PATIENCE * patience
        )

    def _advance(self, serial: int, arrival: int, *, force: bool = False) -> None:
        """Takes a part through every stage that is ready, and with `force` through all where it was seen."""
        visits = self.visits.get(serial, {})
        while (stage := self.next_stage(serial)) < self.stages:
            visit = visits.get(stage)
            if not ((visit and visit.complete) or self.passes_at_once[stage] or (force and visits)):
                break
            if visit is None:
                visit = self._unseen(serial, stage, visits)
            else:
                del visits[stage]
            if not visit.complete:
                self.cut_short[serial * self.stages + stage] = visit.arrival
            self._leave(serial, stage, visit.time, arrival, visit.signals, visit.context)
        if not visits:
            self.visits.pop(serial, None)
            self.deadlines.clear(serial)

    def _unseen(self, serial: int, stage: int, later: dict[int, Visit]) -> Visit:
        """Stands in for a stage that was skipped, or has no signals."""
        place = serial - self.register.first
        time = self.register.left[stage - 1][place] if stage else self.register.entered[place]
        if self.passes_at_once[stage]:
            return Visit(time, 0, self._blank[stage], None, True)
        self._output.counts["skipped stages"] += 1
        return Visit(time, later[min(later)].arrival, self._blank[stage], None, False)

    def _leave(
        self, serial: int, stage: int, time: int, arrival: int, signals: Floats, context: Floats | None
    ) -> None:
        register, deadlines = self.register, self.deadlines
        place = serial - register.first
        earlier = register.earlier[place]
        if earlier >= 0 and self.next_stage(earlier) <= stage:
            self.close(earlier, arrival, "its id was reused")
        part = register.ids[place]
        register.left[stage][place] = time
        register.next_stage[place] = stage + 1
        deadlines.saw_transit(stage, arrival - deadlines.waiting[stage].pop(serial))
        if stage + 1 < self.stages:
            deadlines.waiting[stage + 1][serial] = arrival
        self.kept[serial * self.stages + stage] = signals
        if len(self.kept) > self._most_kept:
            self.cut_short.pop(self.kept.popitem(last=False)[0], None)
        self._output.exit(stage, serial, part, time, arrival, signals, context)
        if self.gauges.held:
            self.gauges.release(stage, serial, part, time, arrival)
        if self.on_exit:
            self.on_exit(stage, serial, time, arrival)
