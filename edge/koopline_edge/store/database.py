"""Opens the state folder's database, and sets a damaged one aside."""

import fcntl
import logging
import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime, timezone
from pathlib import Path
from typing import IO

from koopline_edge.errors import UserError

SCHEMA_VERSION = 1
FILE_NAME = "state.sqlite"
PAGE_BYTES = 4096
LOGS = ("inputs", "outbox", "records", "audit")

_RESERVE_BYTES = 256_000

_LOG_TABLE = """
    CREATE TABLE {name} (
        position INTEGER PRIMARY KEY, size INTEGER, time INTEGER, count INTEGER, keys BLOB, crc INTEGER, body BLOB
    );
    INSERT INTO cursors VALUES ('{name}', 0);"""
_SCHEMA = f"""
    BEGIN;
    CREATE TABLE snapshot (piece INTEGER PRIMARY KEY, inputs_position INTEGER, crc INTEGER, body BLOB);
    CREATE TABLE cursors (log TEXT PRIMARY KEY, position INTEGER) WITHOUT ROWID;
    {"".join(_LOG_TABLE.format(name=name) for name in LOGS)}
    PRAGMA user_version = {SCHEMA_VERSION};
    COMMIT;"""

logger = logging.getLogger(__name__)


def lock_folder(folder: Path) -> IO[bytes]:
    """Held until the file is closed or the process ends, however it ends."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = (folder / "lock").open("ab")
    except OSError as error:
        raise UserError(
            f"{folder}: {error.strerror}. `state` must name a folder that this user may write."
        ) from None
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.close()
        raise UserError(
            f"Another daemon is using {folder}. Stop it, or give this line its own `state`."
        ) from None
    return lock


@contextmanager
def reserve_released(folder: Path) -> Iterator[None]:
    """Opening a database takes a little space, which this file holds back from whatever else fills the disk."""
    reserve = folder / "reserve"
    with suppress(OSError):
        reserve.unlink()
    yield
    with suppress(OSError):
        reserve.write_bytes(os.urandom(_RESERVE_BYTES))


def connect(folder: Path) -> sqlite3.Connection:
    database = sqlite3.connect(folder / FILE_NAME, isolation_level=None, timeout=0.5)
    try:
        version = _checked_version(database, folder)
        database.execute(f"PRAGMA page_size = {PAGE_BYTES}")
        database.execute("PRAGMA journal_mode = WAL")
        # With anything less, a power cut could undo a commit whose inputs were already acknowledged.
        database.execute("PRAGMA synchronous = FULL")
        # Some builds zero every freed page, which doubles the wear on a flash card.
        database.execute("PRAGMA secure_delete = OFF")
        # Queued entries come and go within so long a log, so that most never need copying to the main file.
        database.execute("PRAGMA wal_autocheckpoint = 4000")
        database.execute("PRAGMA journal_size_limit = 20000000")
        if version == 0:
            database.executescript(_SCHEMA)
    except BaseException:
        database.close()
        raise
    return database


def connect_to_read(folder: Path) -> sqlite3.Connection:
    """For commands that look at a daemon's state, whether or not it is running."""
    path = (folder / FILE_NAME).resolve()
    if not os.path.lexists(folder):
        raise UserError(f"{folder} does not exist, so the daemon has not run yet. Start it first.")
    try:
        database = sqlite3.connect(f"{path.as_uri()}?mode=ro", uri=True)
        _checked_version(database, folder)
    except sqlite3.Error as error:
        raise UserError(f"{path}: {error}. Run this as the daemon's user, once the daemon has run.") from None
    return database


def _checked_version(database: sqlite3.Connection, folder: Path) -> int:
    version: int = database.execute("PRAGMA user_version").fetchone()[0]
    if version > SCHEMA_VERSION:
        raise UserError(f"{folder} was written by a later release (schema {version}). Upgrade Koopline.")
    return version


def checked(body: bytes, crc: int) -> bytes:
    """SQLite notices damage to its own structure, but not to what it holds."""
    if not isinstance(body, bytes) or zlib.crc32(body) != crc:
        raise sqlite3.DatabaseError("a stored row does not match its checksum")
    return body


def is_damage(error: Exception) -> bool:
    """A full, busy or failing disk raises a subclass. Only a corrupt file raises the class itself."""
    return type(error) is sqlite3.DatabaseError


def set_aside(folder: Path, reason: Exception) -> Path:
    place = folder / f"damaged-{datetime.now(timezone.utc):%Y%m%dT%H%M%S.%fZ}"
    place.mkdir()
    for path in folder.glob(f"{FILE_NAME}*"):
        path.rename(place / path.name)
    logger.error("The database is damaged (%s). It is kept in %s, and a new one is started.", reason, place)
    return place
