"""Everything that must survive a kill, written in one transaction a batch.

| log     | holds                                     | its cursor is past    | kept from            |
|---------|-------------------------------------------|-----------------------|----------------------|
| inputs  | batches of events                         | what the engine ran   | the snapshot         |
| outbox  | batches of messages                       | what the broker has   | the cursor           |
| records | each part's signals, estimates, readings  | everything            | its age and capacity |
| audit   | commands and who gave them                | everything            | its capacity         |

When the disk fails, the logs carry on in memory, and the first commit that works again saves what they still hold.
"""

import logging
import sqlite3
import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from koopline_edge import plain
from koopline_edge.arrays import Plain
from koopline_edge.config.site import Storage
from koopline_edge.store import database as db
from koopline_edge.store.log import Entry, Log
from koopline_edge.times import micros, now

_SHARES = {"inputs": 0.25, "outbox": 0.3, "records": 0.4, "audit": 0.01}
_RETRY_SECONDS = 2
# Newer entries wait this long behind those that the disk will not give back, and then go ahead without them.
_UNREADABLE_SECONDS = 10
# Deleting in small steps keeps any one commit short, even after weeks switched off.
_EXPIRY_STEP = 200
_EXPIRY_SECONDS = 1
# SQLite copies a value whole, and refuses one of a gigabyte.
_PIECE_BYTES = 16_000_000

logger = logging.getLogger(__name__)


class Store:
    def __init__(self, folder: Path, limits: Storage) -> None:
        """The caller holds the folder's lock."""
        self.folder = folder
        # Why nothing can be saved just now, and where the last damaged database went.
        self.failure: str | None = None
        self.set_aside: Path | None = None
        self._limits = limits
        self._database: sqlite3.Connection | None = None
        self._retry_at = 0.0
        self._expire_at = 0.0
        self._skipped_bytes = 0
        self._snapshot_bytes = 0
        self._snapshot_position = 0
        self._new_logs()

    def open(self) -> tuple[Plain | None, list[Entry]]:
        """Loads the logs, and returns what `history` would."""
        try:
            with db.reserve_released(self.folder):
                self._database = db.connect(self.folder)
            for log in self._logs:
                log.load(self._database)
            return self.history(self.inputs.cursor)
        except sqlite3.Error as error:
            if not db.is_damage(error):
                # Starting afresh beside a database that is merely out of reach would lose what it holds.
                raise
            self._new_logs()
            self._failed(error)
            return None, []

    def history(self, until: int) -> tuple[Plain | None, list[Entry]]:
        """The last snapshot, and the inputs from there up to a position."""
        assert self._database
        rows = self._database.execute(
            "SELECT inputs_position, crc, body FROM snapshot ORDER BY piece"
        ).fetchall()
        if not rows:
            return None, []
        position, snapshot = (
            rows[0][0],
            plain.decode(b"".join(db.checked(body, crc) for _, crc, body in rows)),
        )
        self._snapshot_position, journal = position, []
        while position < until:
            entry = self.inputs.in_memory(position) or self.inputs.on_disk(self._database, position)
            if entry is None or entry.end > until:
                break
            journal.append(entry)
            position = entry.end
        return snapshot, journal

    def close(self) -> None:
        if self._database:
            with suppress(sqlite3.Error):
                self._database.close()
            self._database = None

    @property
    def journal_is_long(self) -> bool:
        """It may grow as large as the snapshot, or a large state would be written over and over for few inputs."""
        return self.inputs.cursor - self._snapshot_position > max(
            self.inputs.capacity // 4, self._snapshot_bytes
        )

    @property
    def spool_is_full(self) -> bool:
        return (
            self.inputs.end - self._snapshot_position > self.inputs.capacity
            and self.inputs.waiting_bytes > (self.inputs.capacity // 2)
        )

    def read(self, log: Log, position: int) -> Entry | None:
        """The next entry, or None at the end and while it cannot be read. An empty one stands for what is gone."""
        if position >= log.end:
            return None
        if entry := log.in_memory(position):
            log.unreadable_since = None
            return entry
        remembered = log.first_in_memory(position)
        gone_until = remembered.position if remembered else log.end
        try:
            saved = log.on_disk(self._database, position) if self._database else None
        except sqlite3.Error as error:
            if not self._gives_up_on(log, error):
                return None
            saved = None
            with suppress(sqlite3.Error):
                gone_until = min(gone_until, log.position_after(self._database, position))
            self._skipped_bytes += gone_until - position
        else:
            log.unreadable_since = None
        if saved and saved.position < gone_until:
            return saved
        return Entry(position, gone_until - position, 0, 0, b"", b"")

    def commit(self, snapshot: Callable[[], Plain], *, with_snapshot: bool = False) -> None:
        """Saves all that is new. A failure is recorded rather than raised, since estimates must keep flowing."""
        if self.failure is None or time.monotonic() >= self._retry_at or with_snapshot:
            try:
                # A failure may have left holes in the inputs, which only a new snapshot makes harmless.
                self._write(snapshot if with_snapshot or self.failure else None)
            except (sqlite3.Error, OSError) as error:
                self._failed(error)
            else:
                if self.failure:
                    logger.info("The state folder can be written again.")
                self.failure = None
        for log in self._logs:
            log.trim_memory()

    def status(self) -> Plain:
        return {
            "failure": self.failure,
            "damaged_database": self.set_aside and self.set_aside.name,
            "spooled_bytes": self.inputs.waiting_bytes,
            "unsent_bytes": self.outbox.waiting_bytes,
            "inputs_lost": self.inputs.lost,
            "messages_lost": self.outbox.lost,
            "unreadable_bytes": self._skipped_bytes,
        }

    def _new_logs(self) -> None:
        self._logs = [Log(name, int(self._limits.max_size * _SHARES[name])) for name in db.LOGS]
        self.inputs, self.outbox, self.records, self.audit = self._logs
        self._snapshot_position = 0
        self._expired_before = 0

    def _write(self, snapshot: Callable[[], Plain] | None) -> None:
        database = self._database = self._database or db.connect(self.folder)
        snapshot_position = self.inputs.cursor if snapshot else self._snapshot_position
        self._shed_unsent(database)
        keep_from = [
            snapshot_position,
            self.outbox.cursor,
            max(self._expiry(database), self.records.end - self.records.capacity),
            self.audit.end - self.audit.capacity,
        ]
        with database:
            database.execute("BEGIN IMMEDIATE")
            if snapshot:
                body = plain.encode(snapshot())
                self._snapshot_bytes = len(body)
                _save_snapshot(database, snapshot_position, body)
            for log, position in zip(self._logs, keep_from, strict=True):
                log.write(database, position)
        self._snapshot_position = snapshot_position
        for log, position in zip(self._logs, keep_from, strict=True):
            log.committed(position)

    def _shed_unsent(self, database: sqlite3.Connection) -> None:
        """When the outbox is full the oldest messages go: the line needs the newest."""
        outbox = self.outbox
        if outbox.waiting_bytes > outbox.capacity:
            kept = outbox.on_disk(database, outbox.end - outbox.capacity)
            kept = kept or outbox.first_in_memory(outbox.end - outbox.capacity)
            if kept and (shed := outbox.count_between(database, outbox.cursor, kept.position)):
                outbox.lost += shed
                outbox.cursor = kept.position
                logger.error("The outbox is full: the oldest unsent messages are shed. Mend the broker.")

    def _expiry(self, database: sqlite3.Connection) -> int:
        if time.monotonic() >= self._expire_at:
            oldest = (
                f"SELECT position + size AS next, time FROM records ORDER BY position LIMIT {_EXPIRY_STEP}"
            )
            query = f"SELECT max(next), count(*) FROM ({oldest}) WHERE time < ?"
            position, expired = database.execute(query, (now() - micros(self._limits.keep),)).fetchone()
            self._expired_before = position or self._expired_before
            self._expire_at = time.monotonic() + (0 if expired == _EXPIRY_STEP else _EXPIRY_SECONDS)
        return self._expired_before

    def _gives_up_on(self, log: Log, error: sqlite3.Error) -> bool:
        if db.is_damage(error):
            self._failed(error)
            return True
        logger.error("Cannot read the %s in %s (%s). Check the disk.", log.name, self.folder, error)
        log.unreadable_since = log.unreadable_since or time.monotonic()
        return time.monotonic() - log.unreadable_since >= _UNREADABLE_SECONDS

    def _failed(self, error: Exception) -> None:
        self.failure = str(error)
        self._retry_at = time.monotonic() + _RETRY_SECONDS
        if not db.is_damage(error):
            logger.error(
                "Cannot write to %s (%s). Estimates go on, but a restart would lose them.", self.folder, error
            )
            return
        try:
            # Moved before it is closed, since closing would fold the write-ahead log into it.
            self.set_aside = db.set_aside(self.folder, error)
        except OSError as obstacle:
            self.failure = f"{error}, and it cannot be set aside: {obstacle.strerror}"
            return
        self.close()
        self._retry_at = 0.0
        for log in self._logs:
            log.forget_disk()


def _save_snapshot(database: sqlite3.Connection, position: int, body: bytes) -> None:
    database.execute("DELETE FROM snapshot")
    for start in range(0, len(body), _PIECE_BYTES):
        piece = memoryview(body)[start : start + _PIECE_BYTES]
        database.execute("INSERT INTO snapshot VALUES (NULL, ?, ?, ?)", (position, zlib.crc32(piece), piece))
