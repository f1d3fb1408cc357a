"""Runs the engine on spooled inputs, and commits each batch's inputs and outputs together."""

import logging
import secrets
import sqlite3
import time

from msgspec.structs import replace

from koopline_edge import plain
from koopline_edge.arrays import Plain
from koopline_edge.config.line import Line
from koopline_edge.config.site import Site
from koopline_edge.daemon.spool import Batch, Spool
from koopline_edge.engine import Engine, Output
from koopline_edge.errors import UserError
from koopline_edge.estimation.estimator import Estimator
from koopline_edge.estimation.model import Model
from koopline_edge.events import Command, Event, Restart, Tick
from koopline_edge.files import write_atomically
from koopline_edge.lateness import LATE_AFTER
from koopline_edge.store.journal import decode_events, encode_events, encode_messages
from koopline_edge.store.log import Entry, Log
from koopline_edge.store.models import ModelShelf
from koopline_edge.store.records import messages_record, parts_record
from koopline_edge.store.store import Store
from koopline_edge.times import SECOND, format_time, now

# A restart runs the inputs since the snapshot again, so this is about how long recovery takes.
_WORK_BETWEEN_SNAPSHOTS = 1.0
# A large state is saved less often, so that snapshots never take more than this share of the time.
_SNAPSHOT_SHARE = 0.05
# A backlog's start or end is saved at once only if that takes under so many seconds. A slower snapshot would
# bring on the next backlog, and that one the next snapshot, without end.
_QUICK_SNAPSHOT = LATE_AFTER / SECOND / 4
# Ticks that cause nothing are saved with the next commit, or after this long, which spares a flash card.
_IDLE_SECONDS = 30
_KEPT_FAILURES = 20
_RECORDED_TOPICS = ("alarm", "setpoint", "outcome")

logger = logging.getLogger(__name__)


class Pipeline:
    def __init__(self, site: Site, model_id: str, model: Model | None = None) -> None:
        """Recovers the engine that last ran here. `model_id` is for a folder where none has.

        `model` is that model, if the caller has loaded it already.
        """
        self.store = Store(site.state, site.storage)
        self.estimates = 0
        self.failed_batches = 0
        self._site = site
        self._spool = Spool(self.store)
        self._work_since_snapshot = 0.0
        self._snapshot_seconds = 0.0
        self._committed_at = time.monotonic()
        try:
            snapshot, journal = self.store.open()
        except sqlite3.Error as error:
            raise UserError(f"{site.state}: {error}. Free some space and check its permissions.") from None
        last_model = snapshot["engine"]["model"]["id"] if snapshot else model_id
        if model is None or last_model != model_id:
            model = ModelShelf(site).load(last_model, to_serve=last_model == model_id)
        self.last_arrival: int = max(snapshot["arrival"] if snapshot else 0, self.store.inputs.last_time)
        # Whether the last batch had waited long. The inputs do not say so, yet recovery should withhold the same
        # advice, so a snapshot holds it and one is taken when it changes.
        self._behind = False
        self.engine = self._recovered(model, snapshot, journal)

    def begin(self) -> Output:
        """Starts a run under new ids, which are then unique even if this folder is a copy or the disk was failing."""
        self.engine.outlet.run = secrets.token_hex(5)
        output = self._keep(self.engine.resume())
        self.commit(with_snapshot=True)
        return output

    def adopt(self, model: Model, line: Line, estimator: Estimator) -> Output:
        self.engine.outlet.run = secrets.token_hex(5)
        output = self._keep(self.engine.adopt(model, line, estimator, self.last_arrival))
        self.commit(with_snapshot=True)
        return output

    @property
    def has_work(self) -> bool:
        return self._spool.has_work

    def step(self, batches: list[list[Event]], clock: int) -> Output:
        """Spools the new batches, runs the oldest, and commits."""
        for events in batches:
            self._spool.put(events, clock)
        self.last_arrival = clock
        self.engine.outlet.clock_ahead = max(0, clock - now())
        output, was_behind = Output(), self._behind
        if batch := self._spool.take():
            self._behind = clock - batch.arrival > LATE_AFTER
            started = time.perf_counter()
            try:
                output = self.engine.process(batch.events, behind=self._behind)
            except Exception:
                if self.store.failure:
                    raise
                return self._pass_over(batch)
            self._work_since_snapshot += time.perf_counter() - started
            self._keep(output)
        only_ticks = all(isinstance(event, Tick | Restart) for events in batches for event in events)
        quiet = only_ticks and not (output.messages or output.jobs or output.commands)
        if self._behind != was_behind and self._snapshot_seconds < _QUICK_SNAPSHOT:
            self.commit(with_snapshot=True)
        elif not quiet or self.store.failure or time.monotonic() - self._committed_at > _IDLE_SECONDS:
            self.commit(with_snapshot=self._snapshot_is_due())
        return output

    def audit(self, action: str, arguments: Plain, user: str, refusal: str | None) -> None:
        self._note_command(action, arguments, user, refusal)
        self.commit()

    def commit(self, *, with_snapshot: bool = False) -> None:
        started = time.perf_counter()
        self.store.commit(self._snapshot, with_snapshot=with_snapshot)
        self._committed_at = time.monotonic()
        if with_snapshot:
            self._work_since_snapshot, self._snapshot_seconds = 0.0, time.perf_counter() - started

    def _recovered(self, model: Model, snapshot: Plain | None, journal: list[Entry]) -> Engine:
        """It gets there silently: what it said on the way is in the outbox already."""
        site = self._site
        engine = Engine(model, site.fit(model.line), site.alarms, site.advice, inline_jobs=False)
        engine.outlet.clock_ahead = max(0, self.last_arrival - now())
        if snapshot:
            engine.restore(snapshot["engine"])
            self._behind = snapshot.get("behind", False)
        for entry in journal:
            engine.process(decode_events(entry.body), behind=self._behind)
        return engine

    def _pass_over(self, batch: Batch) -> Output:
        """Leaves out a batch that the engine cannot take, which would otherwise stop every restart as well."""
        kept = self._site.state / f"failed-batch-{now()}.msgpack"
        logger.exception("The engine failed. Its batch is kept in %s; please report this fault.", kept)
        write_atomically(kept, encode_events(batch.events))
        for older in sorted(self._site.state.glob("failed-batch-*"))[:-_KEPT_FAILURES]:
            older.unlink()
        self.failed_batches += 1
        self.store.inputs.lost += batch.rows
        self.engine = self._recovered(self.engine.model, *self.store.history(batch.position))
        refusal = "The engine failed on the batch that held this command. Give it again."
        refused = Output(commands=[(event, refusal) for event in batch.events if isinstance(event, Command)])
        self._keep(refused)
        return replace(self.begin(), commands=refused.commands)

    def _snapshot(self) -> Plain:
        return {"arrival": self.last_arrival, "behind": self._behind, "engine": self.engine.snapshot()}

    def _snapshot_is_due(self) -> bool:
        allowed = max(_WORK_BETWEEN_SNAPSHOTS, self._snapshot_seconds / _SNAPSHOT_SHARE)
        return not self.store.failure and (self._work_since_snapshot > allowed or self.store.journal_is_long)

    def _keep(self, output: Output) -> Output:
        store, engine = self.store, self.engine
        if output.messages:
            store.outbox.append(encode_messages(output.messages), self.last_arrival, len(output.messages))
        for estimated in output.estimated:
            tracked = estimated.tracked
            if tracked.exits or tracked.readings or tracked.given_up:
                self.estimates += sum(len(exits.part) for exits in tracked.exits) + len(tracked.given_up)
                self._note(store.records, *parts_record(estimated, engine.estimator, engine.model.bundle.id))
        if notable := [
            sent for sent in output.messages if sent.topic.startswith(_RECORDED_TOPICS) and not sent.retain
        ]:
            self._note(store.records, *messages_record(notable))
        for command, refusal in output.commands:
            if command.action != "reply":
                self._note_command(command.action, command.arguments, command.user, refusal)
        return output

    def _note_command(self, action: str, arguments: Plain, user: str, refusal: str | None) -> None:
        logger.info("%s by %s: %s", action, user, refusal or "done")
        entry = {"time": format_time(now()), "user": user, "action": action}
        self._note(self.store.audit, {**entry, "arguments": arguments, "refused": refusal})

    def _note(self, log: Log, content: Plain, keys: bytes = b"") -> None:
        """For the logs that have no reader to wait for."""
        log.cursor = log.append(plain.encode(content), self.last_arrival, 1, keys).end
