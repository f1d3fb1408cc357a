"""The latest estimates, readings and messages. Taking a batch in only keeps references to its arrays."""

from collections import deque
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from koopline_edge.arrays import Floats, Plain
from koopline_edge.batches import Status
from koopline_edge.config.line import Line
from koopline_edge.engine import Output
from koopline_edge.errors import UserError
from koopline_edge.estimates import Estimate
from koopline_edge.scada.staleness import GAPS_JUDGED, is_stale
from koopline_edge.store.records import read_log
from koopline_edge.times import SECOND, format_time

PARTS_KEPT = 200
# Indices may be read one at a time, so a part can have many rows of readings.
_READINGS_KEPT = 5 * PARTS_KEPT
_MESSAGES_KEPT = 30
_MOST_UNJOINED = 32
_RECORDS_RECALLED = 2000
_LIMITS = ("target", "lower", "upper")
# Of the first, a row has one. Of the others, it has one for each of the stage's own quality indices.
_OF_PART = ("serial", "part", "time", "arrival", "status")
_OF_INDEX = ("value", "low", "high", "correction", *_LIMITS)
_STATUS_NAMES = [status.name.lower() for status in Status]


class _Tail:
    """The last rows of some columns, which come in pieces and are joined when asked for."""

    def __init__(self, names: tuple[str, ...], kept: int) -> None:
        self._names, self._kept = names, kept
        self._pieces: deque[tuple[Any, ...]] = deque()
        self._rows = 0

    @property
    def is_full(self) -> bool:
        return self._rows >= self._kept

    def add(self, *columns: Any) -> None:
        self._pieces.append(columns)
        self._rows += len(columns[0])
        while self._rows - len(self._pieces[0][0]) >= self._kept:
            self._rows -= len(self._pieces.popleft()[0])
        if len(self._pieces) > _MOST_UNJOINED:
            self.columns()

    def add_older(self, *columns: Any) -> None:
        if not self.is_full:
            self._pieces.appendleft(columns)
            self._rows += len(columns[0])

    def columns(self) -> Plain:
        """Empty until there is a row."""
        if len(self._pieces) > 1 or self._rows > self._kept:
            joined = tuple(_join(pieces)[-self._kept :] for pieces in zip(*self._pieces, strict=True))
            self._pieces, self._rows = deque([joined]), len(joined[0])
        return dict(zip(self._names, self._pieces[0], strict=True)) if self._pieces else {}


def _join(pieces: tuple[Any, ...]) -> Any:
    return (
        [text for piece in pieces for text in piece]
        if isinstance(pieces[0], list)
        else np.concatenate(pieces)
    )


class Recent:
    def __init__(self, line: Line) -> None:
        self._exits = [_Tail((*_OF_PART, *_OF_INDEX), PARTS_KEPT) for _ in line.stages]
        self._readings = [_Tail(("serial", "values"), _READINGS_KEPT) for _ in line.stages]
        self._stages = line.stages
        # By topic. Only its message says that an estimate was late.
        self._last_sent: dict[str, bytes] = {}
        self._alarms: deque[bytes] = deque(maxlen=_MESSAGES_KEPT)
        self._suggestions: deque[bytes] = deque(maxlen=_MESSAGES_KEPT)

    def observe(self, output: Output) -> None:
        for estimated in output.estimated:
            for scored in estimated.scored:
                exits, own = scored.exits, np.s_[:, : len(self._stages[scored.exits.stage].quality)]
                figures = [getattr(scored, name)[own] for name in _OF_INDEX]
                self._exits[exits.stage].add(
                    exits.serial, exits.part, exits.time, exits.arrival, scored.status, *figures
                )
            for read in estimated.tracked.readings:
                self._readings[read.stage].add(read.serial, read.values)
        for message in output.messages:
            if message.expires:
                self._suggestions.append(message.payload)
            elif message.topic == "alarm":
                self._alarms.append(message.payload)
            else:
                self._last_sent[message.topic] = message.payload

    def recall(self, state: Path, line: Line, model: str) -> None:
        """Starts from this model's stored parts, so that a restart does not empty a slow line's charts."""
        with suppress(UserError):
            for _, record in islice(read_log(state, "records", newest_first=True), _RECORDS_RECALLED):
                if record.get("model", model) != model:
                    break
                for group in record.get("exits", []):
                    self._recall_exits(group, line)
                for group in record.get("readings", []):
                    self._readings[group["stage"]].add_older(group["serial"], group["values"])
                if all(tail.is_full for tail in self._exits):
                    break
        for tail in (*self._exits, *self._readings):
            tail.columns()

    def exits(self, stage: int) -> Plain:
        return self._exits[stage].columns()

    def last_exit(self, stage: int, clock: int) -> Plain | None:
        """The latest part with figures. Its `status` says whether they still stand, as on the flat topics."""
        if not (exits := self.exits(stage)):
            return None
        keys, age = ("value", "low", "high", *_LIMITS), clock - int(exits["arrival"][-1])
        rows = zip(self._stages[stage].quality, *(exits[key][-1].tolist() for key in keys), strict=True)
        sent = self._last_sent.get(f"estimate/{self._stages[stage].name}")
        newest = msgspec.json.decode(sent, type=Estimate) if sent else None
        if newest and newest.status == "none":
            status = "none"
        elif is_stale(age, np.diff(exits["arrival"][-GAPS_JUDGED - 1 :]).tolist()):
            status = "stale"
        else:
            status = "late" if newest and newest.late else _STATUS_NAMES[exits["status"][-1]]
        return {
            "part": exits["part"][-1],
            "time": format_time(int(exits["time"][-1])),
            "age": round(age / SECOND, 1),
            "status": status,
            "quality": {name: dict(zip(keys, row, strict=True)) for name, *row in rows},
        }

    def series(self, stage: int, column: int) -> Plain:
        """One quality index of the latest parts to leave its stage, oldest first."""
        exits = self.exits(stage)
        figures = ("value", "low", "high", *_LIMITS)
        if not exits:
            return {name: [] for name in ("part", "time", "status", *figures, "reading")}
        readings = self._read(stage, column)
        return {
            "part": exits["part"],
            "time": (exits["time"] // 1000).tolist(),
            "status": [_STATUS_NAMES[status] for status in exits["status"].tolist()],
            **{name: brief(exits[name][:, column]) for name in figures},
            "reading": [readings.get(serial) for serial in exits["serial"].tolist()],
        }

    def alarm_changes(self) -> list[msgspec.Raw]:
        return [msgspec.Raw(payload) for payload in reversed(self._alarms)]

    def suggestions(self) -> list[Plain]:
        return [msgspec.json.decode(payload) for payload in reversed(self._suggestions)]

    def _read(self, stage: int, column: int) -> dict[int, float]:
        if not (readings := self._readings[stage].columns()):
            return {}
        values = readings["values"][:, column]
        known = ~np.isnan(values)
        return dict(zip(readings["serial"][known].tolist(), values[known].tolist(), strict=True))

    def _recall_exits(self, group: Plain, line: Line) -> None:
        """Limits are not stored, so a recalled part has the line's, and none where they differ by product."""
        stage = group["stage"]
        indices = line.stages[stage].quality.values()
        for name in _LIMITS:
            row = np.array([None if index.products else getattr(index, name) for index in indices], float)
            group[name] = np.tile(row, (len(group["serial"]), 1))
        figures = [group[name][:, : len(indices)] for name in _OF_INDEX]
        self._exits[stage].add_older(*(group[name] for name in _OF_PART), *figures)


def brief(values: Floats) -> list[float]:
    """To seven digits of the largest, which halves the JSON. NaN is written as null."""
    largest = np.abs(values[np.isfinite(values)]).max(initial=1e-12)
    rounded: list[float] = np.round(values.astype(float), 6 - int(np.floor(np.log10(largest)))).tolist()
    return rounded
