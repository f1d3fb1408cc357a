"""The stored parts as a table that `koopline train` reads as it is."""

import csv
from collections.abc import Iterator
from dataclasses import dataclass, field
from math import isnan
from pathlib import Path
from typing import TextIO

import msgspec
import numpy as np

from koopline_edge.arrays import Floats, Plain
from koopline_edge.config.line import Line
from koopline_edge.events import Labels
from koopline_edge.store.records import read_log

# A spreadsheet runs a cell that starts with one of the first six as a formula. An apostrophe makes it text.
_NEEDS_APOSTROPHE = ("=", "+", "-", "@", "\t", "\r", "'")


@dataclass
class _Part:
    id: str
    time: int
    signals: Floats
    advised: list[str] = field(default_factory=list)


class _Advice:
    """The latest suggested move of each control, for the line and for single parts."""

    def __init__(self) -> None:
        self._moves: dict[str | None, Plain] = {None: {}}

    def note(self, messages: list[tuple[str, bytes]]) -> None:
        for topic, payload in messages:
            if topic.startswith("setpoint/"):
                suggestion = msgspec.json.decode(payload)
                self._moves.setdefault(suggestion["part"], {}).update(suggestion["setpoints"])

    def followed(self, part: str, values: dict[str, float]) -> list[str]:
        """The controls that stand within half a move of where advice put them."""
        moves = self._moves[None] | self._moves.get(part, {})
        return [
            name
            for name, move in moves.items()
            if name in values and abs(values[name] - move["to"]) < abs(move["to"] - move["from"]) / 2
        ]

    def forget(self, part: str) -> None:
        self._moves.pop(part, None)


def write_export(folder: Path, line: Line, file: TextIO) -> int:
    """Returns the number of parts. Readings come long after their parts, so they are gathered in a first pass."""
    readings, labels = _readings_by_serial(folder, line), Labels()
    categorical = [signal.categorical for signal in line.signals.values()]
    unread = np.full(len(line.quality), np.nan)
    writer = csv.writer(file)
    writer.writerow(
        ["koopline_part", "koopline_time", "koopline_advised", *map(_text, [*line.signals, *line.quality])]
    )
    count = 0
    for count, (serial, part) in enumerate(_parts(folder, line, labels), 1):  # noqa: B007
        signals = [
            "" if isnan(value) else _text(labels.get(value, "")) if is_label else value
            for value, is_label in zip(part.signals.tolist(), categorical, strict=True)
        ]
        read = ["" if isnan(value) else value for value in readings.pop(serial, unread).tolist()]
        time = f"{np.datetime64(part.time, 'us')}Z"
        writer.writerow([_text(part.id), time, _text(" ".join(part.advised)), *signals, *read])
    return count


def _readings_by_serial(folder: Path, line: Line) -> dict[int, Floats]:
    readings: dict[int, Floats] = {}
    for _, record in read_log(folder, "records"):
        for group in record.get("readings", ()):
            for serial, values in zip(group["serial"].tolist(), group["values"], strict=True):
                row = readings.setdefault(serial, np.full(len(line.quality), np.nan))
                np.copyto(row[line.quality_columns[group["stage"]]], values, where=~np.isnan(values))
    return readings


def _parts(folder: Path, line: Line, labels: Labels) -> Iterator[tuple[int, _Part]]:
    """Each part that has left the line or been given up, of those whose first stage is still on record."""
    in_flight: dict[int, _Part] = {}
    advice = _Advice()
    for _, record in read_log(folder, "records"):
        if "messages" in record:
            advice.note(record["messages"])
            continue
        labels.update(record["labels"])
        finished = [lost["serial"] for lost in record["given_up"]]
        for group in record["exits"]:
            stage, serials = group["stage"], group["serial"].tolist()
            for serial, name, time, signals in zip(
                serials, group["part"], group["time"].tolist(), group["signals"], strict=True
            ):
                if stage == 0:
                    in_flight[serial] = _Part(name, time, np.full(len(line.signals), np.nan))
                if part := in_flight.get(serial):
                    part.signals[line.signal_columns[stage]] = signals
                    part.advised += advice.followed(
                        name, dict(zip(line.stages[stage].signals, signals.tolist(), strict=True))
                    )
            if stage == len(line.stages) - 1:
                finished += serials
        for serial in sorted(in_flight.keys() & finished):
            part = in_flight.pop(serial)
            advice.forget(part.id)
            yield serial, part


def _text(text: str) -> str:
    return "'" + text if text.startswith(_NEEDS_APOSTROPHE) else text
