"""An append-only table that is read in order, with its newest entries also in memory.

An entry's position is the disk space taken by all before it, so the space between two entries is a subtraction.
"""

import sqlite3
import zlib
from itertools import takewhile

from msgspec import Struct

from koopline_edge.store.database import PAGE_BYTES, checked

MEMORY_BYTES = 16_000_000
_ROW_OVERHEAD = 48


class Entry(Struct, frozen=True):
    position: int
    size: int
    time: int
    # The rows or messages in it, for saying how many were lost.
    count: int
    keys: bytes
    body: bytes

    @property
    def end(self) -> int:
        return self.position + self.size


class Log:
    def __init__(self, name: str, capacity: int) -> None:
        self.name = name
        self.capacity = capacity
        # The reader is done with everything before `cursor`, and the next entry goes at `end`.
        self.cursor = 0
        self.end = 0
        self.lost = 0
        # Since when its reader has waited for an entry that the disk does not give back.
        self.unreadable_since: float | None = None
        # The time of the newest entry found on opening.
        self.last_time = 0
        self._saved_cursor = 0
        self._saved_end = 0
        self._deleted_before = 0
        self._recent: dict[int, Entry] = {}

    def load(self, database: sqlite3.Connection) -> None:
        (self.cursor,) = database.execute(
            "SELECT position FROM cursors WHERE log = ?", (self.name,)
        ).fetchone()
        query = f"SELECT position + size, time FROM {self.name} ORDER BY position DESC LIMIT 1"
        end, self.last_time = database.execute(query).fetchone() or (0, 0)
        self.end = self._saved_end = max(self.cursor, end)
        self._saved_cursor = self.cursor

    @property
    def waiting_bytes(self) -> int:
        return self.end - self.cursor

    def append(self, body: bytes, time: int, count: int, keys: bytes = b"") -> Entry:
        entry = Entry(self.end, _space_for(len(body) + len(keys)), time, count, keys, body)
        self._recent[entry.position] = entry
        self.end = entry.end
        return entry

    def in_memory(self, position: int) -> Entry | None:
        return self._recent.get(position)

    def first_in_memory(self, position: int) -> Entry | None:
        return next((entry for entry in self._recent.values() if entry.position >= position), None)

    def on_disk(self, database: sqlite3.Connection, position: int) -> Entry | None:
        """The first saved entry at or after the position."""
        query = f"SELECT * FROM {self.name} WHERE position >= ? ORDER BY position LIMIT 1"
        row = database.execute(query, (position,)).fetchone()
        return to_entry(row) if row else None

    def position_after(self, database: sqlite3.Connection | None, position: int) -> int:
        """Where the next saved entry starts, which can often be read when this one's content cannot."""
        query = f"SELECT min(position) FROM {self.name} WHERE position > ?"
        following: int | None = database.execute(query, (position,)).fetchone()[0] if database else None
        return following or self.end

    def count_between(self, database: sqlite3.Connection, start: int, end: int) -> int:
        query = f"SELECT total(count) FROM {self.name} WHERE position >= ? AND position < ?"
        return int(database.execute(query, (start, end)).fetchone()[0])

    def write(self, database: sqlite3.Connection, keep_from: int) -> None:
        """Within a transaction: saves what is new, and deletes what lies before `keep_from`."""
        new = takewhile(
            lambda entry: entry.position >= max(self._saved_end, keep_from), reversed(self._recent.values())
        )
        # In rising order, SQLite fills each page before it starts the next.
        for entry in reversed(list(new)):
            database.execute(
                f"INSERT OR REPLACE INTO {self.name} VALUES (?, ?, ?, ?, ?, ?, ?)",
                (
                    entry.position,
                    entry.size,
                    entry.time,
                    entry.count,
                    entry.keys,
                    zlib.crc32(entry.body),
                    entry.body,
                ),
            )
        if self.cursor != self._saved_cursor:
            database.execute("UPDATE cursors SET position = ? WHERE log = ?", (self.cursor, self.name))
        if keep_from > self._deleted_before:
            database.execute(f"DELETE FROM {self.name} WHERE position < ?", (keep_from,))

    def committed(self, keep_from: int) -> None:
        self._saved_cursor, self._saved_end, self._deleted_before = self.cursor, self.end, keep_from

    def forget_disk(self) -> None:
        """The database was replaced, so only what is in memory can still be saved."""
        self._saved_cursor, self._saved_end = -1, 0

    def trim_memory(self) -> None:
        while self._recent:
            oldest = next(iter(self._recent.values()))
            saved, read = oldest.end <= self._saved_end, oldest.end <= self.cursor
            if not (saved and read) and self.end - oldest.end <= MEMORY_BYTES:
                return
            if not (saved or read):
                self.lost += oldest.count
            del self._recent[oldest.position]


def to_entry(row: tuple[int, int, int, int, bytes, int, bytes]) -> Entry:
    position, size, time, count, keys, crc, body = row
    return Entry(position, size, time, count, keys, checked(body, crc))


def _space_for(length: int) -> int:
    """SQLite does not split a small row between pages, and leaves part of a page empty after a large one."""
    length += _ROW_OVERHEAD
    return PAGE_BYTES // (PAGE_BYTES // length) if length <= PAGE_BYTES else length + PAGE_BYTES // 2
