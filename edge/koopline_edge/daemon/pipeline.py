"""Runs the engine on spooled inputs, and commits each batch's inputs and outputs together."""

import logging
import secrets
import sqlite3
import time

from msgspec.structs import replace

from koopline_edge import plain
from koopline_edge.arrays import Plain
from koopline_edge.config.site import Site
from koopline_edge.daemon.spool import Spool
from koopline_edge.engine import Engine, Output
from koopline_edge.errors import UserError
from koopline_edge.estimation.model import Model
from koopline_edge.events import Event, Tick
from koopline_edge.lateness import LATE_AFTER
from koopline_edge.store.journal import decode_events, encode_messages
from koopline_edge.store.log import Log
from koopline_edge.store.records import keys_of, record_of
from koopline_edge.store.store import Store
from koopline_edge.times import format_time

# A restart runs the inputs since the snapshot again, so this is about how long recovery takes.
_WORK_BETWEEN_SNAPSHOTS = 1.0
# A large state is saved less often, so that snapshots never take more than this share of the time.
_SNAPSHOT_SHARE = 0.05
# Ticks that cause nothing are saved with the next commit, or after this long, which spares a flash card.
_IDLE_SECONDS = 30

logger = logging.getLogger(__name__)


class Pipeline:
    def __init__(self, site: Site, model: Model) -> None:
        self.store = Store(site.state, site.storage)
        self.engine = Engine(model, site.fit(model.line), site.alarms, site.advice, inline_jobs=False)
        self.last_arrival = 0
        self.estimates = 0
        self._spool = Spool(self.store)
        self._work_since_snapshot = 0.0
        self._snapshot_seconds = 0.0
        self._committed_at = time.monotonic()

    def recover(self) -> Output:
        """Brings the engine to where it was, silently: what it said then is in the outbox already."""
        try:
            snapshot, journal = self.store.open()
        except sqlite3.Error as error:
            raise UserError(f"{self.store.folder}: {error}. Free some space and check its permissions.") from None
        if snapshot:
            self.engine.restore(snapshot["engine"])
            self.last_arrival = snapshot["arrival"]
        for entry in journal:
            self.engine.process(decode_events(entry.body))
        self.last_arrival = max(self.last_arrival, self.store.inputs.last_time)
        # Ids are then new even if this folder is a copy, or the disk had been failing.
        self.engine.outlet.run = secrets.token_hex(5)
        output = self._keep(self.engine.resume(), self.last_arrival)
        self.commit(with_snapshot=True)
        return output

    @property
    def has_work(self) -> bool:
        return self.store.inputs.waiting_bytes > 0

    def step(self, batches: list[list[Event]], clock: int) -> tuple[Output, bool]:
        """Spools the new batches, runs the oldest, and commits. Also says whether that one had waited long."""
        for events in batches:
            self._spool.put(events, clock)
        self.last_arrival = clock
        output, behind = Output(), False
        if taken := self._spool.take():
            entry, events = taken
            behind = clock - entry.time > LATE_AFTER
            started = time.perf_counter()
            output = self.engine.process(events, behind=behind)
            self._work_since_snapshot += time.perf_counter() - started
            if behind:
                output = replace(output, messages=[message for message in output.messages if not message.expires])
            self._keep(output, clock)
        only_ticks = all(isinstance(event, Tick) for events in batches for event in events)
        quiet = only_ticks and not (output.messages or output.jobs or output.commands)
        if not quiet or self.store.failure or time.monotonic() - self._committed_at > _IDLE_SECONDS:
            self.commit(with_snapshot=self._snapshot_is_due())
        return output, behind

    def commit(self, *, with_snapshot: bool = False) -> None:
        started = time.perf_counter()
        self.store.commit(self._snapshot, with_snapshot=with_snapshot)
        self._committed_at = time.monotonic()
        if with_snapshot:
            self._work_since_snapshot, self._snapshot_seconds = 0.0, time.perf_counter() - started

    def _snapshot(self) -> Plain:
        return {"arrival": self.last_arrival, "engine": self.engine.snapshot()}

    def _snapshot_is_due(self) -> bool:
        allowed = max(_WORK_BETWEEN_SNAPSHOTS, self._snapshot_seconds / _SNAPSHOT_SHARE)
        return not self.store.failure and (self._work_since_snapshot > allowed or self.store.journal_is_long)

    def _keep(self, output: Output, clock: int) -> Output:
        store, engine = self.store, self.engine
        if output.messages:
            store.outbox.append(encode_messages(output.messages), clock, len(output.messages))
        for estimated in output.estimated:
            tracked = estimated.tracked
            if tracked.exits or tracked.readings or tracked.given_up:
                self.estimates += sum(len(exits.part) for exits in tracked.exits) + len(tracked.given_up)
                record = record_of(estimated, engine.estimator, engine.model.bundle.id)
                _note(store.records, record, clock, keys_of(record))
        for command, refusal in output.commands:
            if command.action != "reply":
                logger.info("%s by %s: %s", command.action, command.user, refusal or "done")
                entry = {"time": format_time(command.arrival), "user": command.user, "action": command.action}
                _note(store.audit, {**entry, "arguments": command.arguments, "refused": refusal}, clock)
        return output


def _note(log: Log, content: Plain, clock: int, keys: bytes = b"") -> None:
    """For the logs that the daemon writes and never reads."""
    log.cursor = log.append(plain.encode(content), clock, 1, keys).end
