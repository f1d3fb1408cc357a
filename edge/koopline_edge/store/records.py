"""What is kept about each part, and how commands read it back."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import asdict

from koopline_edge import plain
from koopline_edge.arrays import Plain
from koopline_edge.batches import Estimated, Exits, GivenUp, Readings, RunChange, Scored, Tracked
from koopline_edge.errors import UserError
from koopline_edge.estimation.estimator import Estimator
from koopline_edge.outlet import Message
from koopline_edge.store.database import connect_to_read
from koopline_edge.store.log import to_entry

# No UTF-8 text holds this byte, so one id can never be mistaken for a piece of another.
_SEPARATOR = b"\xff"
# Short reads let the daemon fold its write-ahead log back while a long export runs.
_ROWS_PER_READ = 200


class _AboutPart(msgspec.Struct):
    part: str | None = None


def parts_record(estimated: Estimated, estimator: Estimator, model: str) -> tuple[Plain, bytes]:
    """A batch as tracking gave it, with what was estimated in further columns, and the ids to find it by."""
    tracked = estimated.tracked
    exits = [_exits_record(scored, estimator) for scored in estimated.scored]
    readings = [asdict(compared.readings) | {"published": compared.value} for compared in estimated.compared]
    parts = [part for group in (*exits, *readings) for part in group["part"]]
    parts += [lost.part for lost in tracked.given_up]
    return asdict(tracked) | {"model": model, "exits": exits, "readings": readings}, _keys(parts)


def _exits_record(scored: Scored, estimator: Estimator) -> Plain:
    exits = scored.exits
    return asdict(exits) | {
        "features": estimator.features_of(exits.stage, exits.serial),
        "status": scored.status,
        # The network computes no more digits than these.
        **{name: getattr(scored, name).astype(np.float32) for name in ("value", "low", "high", "correction")},
    }


def messages_record(messages: Sequence[Message]) -> tuple[Plain, bytes]:
    """Alarms, suggestions and their outcomes."""
    parts = [msgspec.json.decode(message.payload, type=_AboutPart).part for message in messages]
    return {"messages": [(message.topic, message.payload) for message in messages]}, _keys(parts)


def to_tracked(record: Plain) -> Tracked:
    groups: Plain = {
        name: [kind(*(group[field] for field in kind.__struct_fields__)) for group in record[name]]
        for name, kind in (
            ("exits", Exits),
            ("readings", Readings),
            ("given_up", GivenUp),
            ("run_changes", RunChange),
        )
    }
    return Tracked(*((record | groups)[field] for field in Tracked.__struct_fields__))


def _keys(parts: Sequence[str | None]) -> bytes:
    return _SEPARATOR.join([b"", *(part.encode() for part in dict.fromkeys(parts) if part), b""])


def read_log(
    folder: Path, log: str, *, newest_first: bool = False, part: str | None = None
) -> Iterator[tuple[int, Plain]]:
    """The position and content of each entry of the `records` or the `audit` log, or of those about one part."""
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
                yield from ((row[0], plain.decode(to_entry(row).body)) for row in rows)
    except sqlite3.Error as error:
        raise UserError(f"The database in {folder} cannot be read ({error}). See the daemon's log.") from None


def find_part(folder: Path, part: str) -> Plain:
    """The latest part with this id: lists of its `exits`, `readings`, `given_up` and `messages`, oldest first."""
    rows: dict[str, list[Plain]] = {"exits": [], "readings": [], "given_up": []}
    labels, messages = {}, list[Plain]()
    for _, record in read_log(folder, "records", newest_first=True, part=part):
        if "messages" in record:
            sent = [
                {"topic": topic, "payload": msgspec.json.decode(payload)}
                for topic, payload in record["messages"]
            ]
            messages[:0] = [message for message in sent if message["payload"].get("part") == part]
            continue
        labels.update(record["labels"])
        for name in ("exits", "readings"):
            found = [row for group in record[name] for row in _rows_of(group, part)]
            rows[name][:0] = [row | {"model": record["model"]} for row in found]
        rows["given_up"][:0] = [lost for lost in record["given_up"] if lost["part"] == part]
        # A part's story starts at the first stage. Anything older belongs to an earlier part with its id.
        if any(row["stage"] == 0 for row in (*rows["exits"], *rows["given_up"])):
            break
    serial = max((row["serial"] for group in rows.values() for row in group), default=None)
    if serial is None:
        raise UserError(f"There is no record of a part {part!r}. Check the id; old records are deleted.")
    own = {name: [row for row in group if row["serial"] == serial] for name, group in rows.items()}
    return {"part": part, "labels": labels, "messages": messages, **own}


def _rows_of(group: Plain, part: str) -> Iterator[Plain]:
    for row, name in enumerate(group["part"]):
        if name == part:
            yield {key: column if key == "stage" else column[row] for key, column in group.items()}
