"""Gathers what tracking decides, row by row, and hands it over as the arrays of one batch."""

from collections import Counter

import numpy as np

from koopline_edge.arrays import Floats, Plain
from koopline_edge.batches import Exits, GivenUp, Readings, RunChange, Tracked
from koopline_edge.config.line import Line
from koopline_edge.events import Labels

# A row's order, serial, time and arrival, its part's id, and two arrays: an exit's signals and context, or
# readings and those that they replace. A context is the stage's setpoints, then the enable tag.
_Row = tuple[tuple[int, int, int, int], str, Floats, Floats | None]


class Output:
    def __init__(self, line: Line) -> None:
        self.next_order = 0
        # What was passed over or went wrong, by its description.
        self.counts: Counter[str] = Counter()
        self.lost: Counter[str] = Counter()
        self._categorical = [
            [column for column, signal in enumerate(stage.signals.values()) if signal.categorical]
            for stage in line.stages
        ]
        self._exits: dict[int, list[_Row]] = {}
        self._readings: dict[int, list[_Row]] = {}
        self._given_up: list[GivenUp] = []
        self._run_changes: list[RunChange] = []

    def exit(
        self,
        stage: int,
        serial: int,
        part: str,
        time: int,
        arrival: int,
        signals: Floats,
        context: Floats | None,
    ) -> None:
        """The arrays may be filled in later, up to the end of the batch."""
        row = (self.next_order, serial, time, arrival), part, signals, context
        self._exits.setdefault(stage, []).append(row)
        self.next_order += 1

    def reading(
        self,
        stage: int,
        serial: int,
        part: str,
        time: int,
        arrival: int,
        values: Floats,
        replaces: Floats | None,
    ) -> None:
        row = (self.next_order, serial, time, arrival), part, values, replaces
        self._readings.setdefault(stage, []).append(row)
        self.next_order += 1

    def give_up(self, stages: range, serial: int, part: str, time: int, arrival: int, reason: str) -> None:
        self.lost[reason] += 1
        for stage in stages:
            self._given_up.append(GivenUp(stage, self.next_order, serial, part, time, arrival, reason))
            self.next_order += 1

    def run_change(self, time: int, arrival: int, running: bool) -> None:
        self._run_changes.append(RunChange(self.next_order, time, arrival, running))
        self.next_order += 1

    def take(self, labels: Labels, clock: int, oldest_in_flight: int, oldest_remembered: int) -> Tracked:
        exits = [_exits(stage, rows) for stage, rows in sorted(self._exits.items())]
        readings = [_readings(stage, rows) for stage, rows in sorted(self._readings.items())]
        named = {
            code: labels[code]
            for group in exits
            for column in self._categorical[group.stage]
            for code in set(group.signals[:, column].tolist())
            if code in labels
        }
        lists = exits, readings, self._given_up, self._run_changes
        self._exits, self._readings, self._given_up, self._run_changes = {}, {}, [], []
        return Tracked(*lists, named, clock, self.next_order, oldest_in_flight, oldest_remembered)

    def snapshot(self) -> Plain:
        return {"next_order": self.next_order, "counts": dict(self.counts), "given_up": dict(self.lost)}

    def restore(self, state: Plain) -> None:
        self.next_order = state["next_order"]
        self.counts.update(state["counts"])
        self.lost.update(state["given_up"])


def _exits(stage: int, rows: list[_Row]) -> Exits:
    numbers, parts, vectors, contexts = zip(*rows, strict=True)
    order, serial, time, arrival = np.array(numbers, np.int64).T.copy()
    signals = np.array(vectors)
    signals[np.isinf(signals)] = np.nan
    context = _stack(contexts, signals.shape[1] + 1)
    return Exits(
        stage, order, serial, list(parts), time, arrival, signals, context[:, :-1], context[:, -1] != 0
    )


def _readings(stage: int, rows: list[_Row]) -> Readings:
    numbers, parts, vectors, replaced = zip(*rows, strict=True)
    order, serial, time, arrival = np.array(numbers, np.int64).T.copy()
    values = np.array(vectors)
    return Readings(
        stage, order, serial, list(parts), time, arrival, values, _stack(replaced, values.shape[1])
    )


def _stack(rows: tuple[Floats | None, ...], width: int) -> Floats:
    stacked = np.full((len(rows), width), np.nan)
    if given := [place for place, row in enumerate(rows) if row is not None]:
        stacked[given] = [rows[place] for place in given]
    return stacked
