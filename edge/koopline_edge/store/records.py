"""What is kept about each part, and how commands read it back."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from koopline_edge import plain
from koopline_edge.arrays import Plain
from koopline_edge.batches import Estimated
from koopline_edge.errors import UserError
from koopline_edge.estimation.estimator import Estimator
from koopline_edge.store.database import connect_to_read
from koopline_edge.store.log import to_entry

# No UTF-8 text holds this byte, so one id can never be mistaken for a piece of another.
_SEPARATOR = b"\xff"
_GROUPS = ("exits", "readings", "given_up")
# Short reads let the daemon fold its write-ahead log back while a long export runs.
_ROWS_PER_READ = 200


def record_of(estimated: Estimated, estimator: Estimator, model: str) -> Plain:
    """A batch's parts. Each group has a `stage`, and otherwise columns with a row for each part."""
    tracked = estimated.tracked
    exits = [
        {
            "stage": (group := scored.exits).stage,
            "part": group.part,
            "serial": group.serial,
            "time": group.time,
            "signals": group.signals,
            "features": estimator.features_of(group.stage, group.serial),
            "status": scored.status,
            "value": scored.value,
            "low": scored.low,
            "high": scored.high,
            "correction": scored.correction,
        }
        for scored in estimated.scored
    ]
    readings = [
        {"stage": group.stage, "part": group.part, "serial": group.serial, "time": group.time, "values": group.values}
        for group in tracked.readings
    ]
    given_up = [
        {"stage": lost.stage, "part": [lost.part], "serial": [lost.serial], "time": [lost.time], "reason": [lost.reason]}
        for lost in tracked.given_up
    ]
    return {"model": model, "labels": tracked.labels, "exits": exits, "readings": readings, "given_up": given_up}


def keys_of(record: Plain) -> bytes:
    parts = dict.fromkeys(part for name in _GROUPS for group in record[name] for part in group["part"])
    return _SEPARATOR.join([b"", *(part.encode() for part in parts), b""])


def read_log(folder: Path, log: str, *, newest_first: bool = False, part: str | None = None) -> Iterator[Plain]:
    """The entries of the `records` or the `audit` log, or those that mention one part."""
    key = b"" if part is None else _SEPARATOR + part.encode(errors="replace") + _SEPARATOR
    comparison, direction, position = ("<", "DESC", 2**62) if newest_first else (">", "ASC", -1)
    query = (
        f"SELECT * FROM {log} WHERE position {comparison} ? AND instr(keys, ?) "
        f"ORDER BY position {direction} LIMIT {1 if part else _ROWS_PER_READ}"
    )
    try:
        with closing(connect_to_read(folder)) as database:
            while rows := database.execute(query, (position, key)).fetchall():
                position = rows[-1][0]
                yield from (plain.decode(to_entry(row).body) for row in rows)
    except sqlite3.Error as error:
        raise UserError(f"The database in {folder} cannot be read ({error}). See the daemon's log.") from None


def find_part(folder: Path, part: str) -> Plain:
    """The latest part with this id: lists of `exits`, `readings` and `given_up` in order, a row in each item."""
    story: Plain = {"part": part, "labels": {}, **{name: [] for name in _GROUPS}}
    for record in read_log(folder, "records", newest_first=True, part=part):
        story["labels"].update(record["labels"])
        for name in _GROUPS:
            rows = [{**row, "model": record["model"]} for group in record[name] for row in _rows_of(group, part)]
            story[name][:0] = rows
        # A part's story starts at the first stage. Anything older belongs to an earlier part with its id.
        if any(row["stage"] == 0 for row in (*story["exits"], *story["given_up"])):
            break
    serial = max((row["serial"] for name in _GROUPS for row in story[name]), default=None)
    if serial is None:
        raise UserError(f"There is no record of a part {part!r}. Check the id; old records are deleted.")
    for name in _GROUPS:
        story[name] = [row for row in story[name] if row["serial"] == serial]
    return story


def _rows_of(group: Plain, part: str) -> Iterator[Plain]:
    for row, name in enumerate(group["part"]):
        if name == part:
            yield {key: column if key == "stage" else column[row] for key, column in group.items()}
