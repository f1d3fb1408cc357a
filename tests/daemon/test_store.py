import sqlite3

import pytest

from koopline_edge.config.site import Storage
from koopline_edge.errors import UserError
from koopline_edge.store import log as logs
from koopline_edge.store import store as stores
from koopline_edge.store.database import FILE_NAME, lock_folder
from koopline_edge.store.store import Store
from koopline_edge.times import SECOND, now


def opened(folder, **limits):
    store = Store(folder, Storage(**limits))
    return store, *store.open()


def commit(store, state=None):
    store.commit(lambda: state or {}, with_snapshot=state is not None)


def unread(store, log):
    bodies, position = [], log.cursor
    while entry := store.read(log, position):
        bodies.append(entry.body)
        position = entry.end
    return bodies


def test_reopening_gives_the_snapshot_the_inputs_since_and_all_that_is_unread(tmp_path):
    store, _, _ = opened(tmp_path)
    store.inputs.cursor = store.inputs.append(b"before", 1, 1).end
    commit(store, {"parts": 1})
    store.inputs.cursor = store.inputs.append(b"after", 2, 1).end
    store.inputs.append(b"spooled", 3, 1)
    store.outbox.cursor = store.outbox.append(b"delivered", 2, 1).end
    store.outbox.append(b"unsent", 2, 1)
    commit(store)
    store.inputs.append(b"never committed", 4, 1)

    store, snapshot, journal = opened(tmp_path)
    assert (snapshot, [entry.body for entry in journal]) == ({"parts": 1}, [b"after"])
    assert (unread(store, store.inputs), unread(store, store.outbox)) == ([b"spooled"], [b"unsent"])


def test_a_backlog_larger_than_memory_is_read_back_in_order(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "MEMORY_BYTES", 5000)
    store, _, _ = opened(tmp_path)
    bodies = [b"%d" % number * 300 for number in range(100)]
    for body in bodies:
        store.outbox.append(body, 0, 1)
        commit(store)
    assert store.outbox.in_memory(0) is None
    assert unread(store, store.outbox) == bodies


@pytest.mark.parametrize("size", [300, 2100, 4200, 50_000])
def test_the_file_stays_under_its_cap_and_shed_messages_are_counted(tmp_path, size):
    store, _, _ = opened(tmp_path, max_size="1MB")
    count = 2_000_000 // size
    for number in range(count):
        store.outbox.append(bytes(size), now(), 1)
        store.records.cursor = store.records.append(bytes(size), now(), 1).end
        if number % max(1, 20_000 // size) == 0:
            commit(store)
    commit(store)
    assert store.outbox.lost + len(unread(store, store.outbox)) == count
    store.close()
    assert (tmp_path / FILE_NAME).stat().st_size < 1_000_000


def test_records_older_than_the_retention_are_deleted(tmp_path, monkeypatch):
    monkeypatch.setattr(stores, "_EXPIRY_SECONDS", 0)
    store, _, _ = opened(tmp_path, keep="1h")
    store.records.append(b"old", now() - 3601 * SECOND, 1)
    store.records.cursor = store.records.append(b"new", now(), 1).end
    commit(store)
    commit(store)
    assert store.read(store.records, 0).body == b"new"


def test_while_the_disk_refuses_entries_wait_in_memory_and_are_then_saved_with_a_snapshot(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(stores, "_RETRY_SECONDS", 0)
    store, _, _ = opened(tmp_path)
    blocker = sqlite3.connect(tmp_path / FILE_NAME)
    blocker.execute("BEGIN IMMEDIATE")
    store.outbox.append(b"estimate", 0, 1)
    commit(store)
    assert store.status()["failure"]
    assert unread(store, store.outbox) == [b"estimate"]
    blocker.close()
    store.commit(lambda: {"fresh": True})
    assert store.status()["failure"] is None
    store, snapshot, _ = opened(tmp_path)
    assert (snapshot, unread(store, store.outbox)) == ({"fresh": True}, [b"estimate"])


@pytest.mark.parametrize("target", [b"SQLite format 3", b"precious"])
def test_a_damaged_database_is_set_aside_whole(tmp_path, target):
    store, _, _ = opened(tmp_path)
    commit(store, {"state": "precious"})
    store.close()
    damaged = (tmp_path / FILE_NAME).read_bytes().replace(target, b"?" * len(target))
    (tmp_path / FILE_NAME).write_bytes(damaged)

    store, snapshot, _ = opened(tmp_path)
    commit(store, {})
    assert snapshot is None
    assert store.status()["failure"] is None
    assert (tmp_path / store.status()["damaged_database"] / FILE_NAME).read_bytes() == damaged


def test_a_later_releases_database_is_left_alone(tmp_path):
    sqlite3.connect(tmp_path / FILE_NAME).execute("PRAGMA user_version = 99").connection.close()
    with pytest.raises(UserError, match="later release"):
        opened(tmp_path)


def test_a_folder_is_locked_until_its_holder_lets_go(tmp_path):
    with lock_folder(tmp_path), pytest.raises(UserError, match="Another daemon"):
        lock_folder(tmp_path)
    lock_folder(tmp_path).close()


def test_a_snapshot_of_many_pieces_comes_back_whole_and_replaces_a_longer_one(tmp_path, monkeypatch):
    monkeypatch.setattr(stores, "_PIECE_BYTES", 10)
    store, _, _ = opened(tmp_path)
    commit(store, {"parts": list(range(200))})
    commit(store, {"parts": list(range(50))})
    assert opened(tmp_path)[1] == {"parts": list(range(50))}
