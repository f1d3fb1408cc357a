"""Keeps one OPC UA source's values flowing through restarts and cut connections, and reports each gap."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable
from typing import NoReturn

from koopline_edge.arrays import Plain
from koopline_edge.config.line import Line
from koopline_edge.config.sources import OpcUaSource
from koopline_edge.connectors.opcua.feeds import Polling, Subscriptions
from koopline_edge.connectors.opcua.nodes import NotFound, Resolver
from koopline_edge.connectors.opcua.session import Session, connect
from koopline_edge.connectors.opcua.values import Changes, Watch, watches_of
from koopline_edge.errors import UserError
from koopline_edge.events import Samples, SourceState
from koopline_edge.times import now

log = logging.getLogger(__name__)

FIRST_RETRY_SECONDS = 0.25
LONGEST_RETRY_SECONDS = 5.0
_PROBLEMS_SHOWN = 50


class OpcUaReader:
    def __init__(
        self, source: OpcUaSource, line: Line, emit: Callable[[Samples | SourceState], None]
    ) -> None:
        self._source, self._emit = source, emit
        self.watches = watches_of(source, line)
        self._resolver = Resolver()
        self._changes = Changes(line)
        self._up: bool | None = None
        self._problem: str | None = None
        self._reported_missing: list[Watch] | None = None
        self._values = self._gaps = 0

    async def run(self) -> NoReturn:
        pause = FIRST_RETRY_SECONDS
        while True:
            started = time.monotonic()
            try:
                await self.run_one_session()
            except UserError as error:
                self._report_down(str(error))
            if time.monotonic() - started > LONGEST_RETRY_SECONDS:
                pause = FIRST_RETRY_SECONDS
            await asyncio.sleep(pause)
            pause = min(2 * pause, LONGEST_RETRY_SECONDS)

    async def run_one_session(self) -> None:
        """Ends only by raising a UserError that says what went wrong."""
        async with connect(self._source) as session:
            kind = Polling if self._source.poll else Subscriptions
            feed = kind(session, self._source, self._changes, self._deliver)
            await self._attach(session, feed, self.watches)
            self._report_up()
            pause, tried = FIRST_RETRY_SECONDS, time.monotonic()
            while True:
                await feed.step()
                lost = [watch for watch in self._changes.missing if not watch.node]
                if lost and time.monotonic() - tried > pause:
                    await self._attach(session, feed, lost)
                    pause, tried = min(2 * pause, LONGEST_RETRY_SECONDS), time.monotonic()
                self._report_missing()

    @property
    def is_up(self) -> bool:
        return bool(self._up)

    def status(self) -> Plain:
        problems = [(tap.name, tap.problem) for watch in self.watches for tap in watch.taps if tap.problem]
        return {
            "source": self._source.name,
            "up": self.is_up,
            "problem": self._problem,
            "values": self._values,
            "gaps": self._gaps,
            "unusable_tags": len(problems),
            "tag_problems": dict(problems[:_PROBLEMS_SHOWN]),
        }

    async def _attach(self, session: Session, feed: Polling | Subscriptions, watches: list[Watch]) -> None:
        nodes = await self._resolver.resolve(session, [watch.address for watch in watches])
        for watch, node in zip(watches, nodes, strict=True):
            if isinstance(node, NotFound):
                self._changes.lose(watch, str(node))
            else:
                watch.node, watch.awaiting_first = node, True
        await feed.add([watch for watch in watches if watch.node])

    def _deliver(self) -> None:
        if not self._up:
            return
        if overflowed := self._changes.take_overflowed():
            if not self._gaps % 1000:
                log.warning("%s: the server's queue overflowed. Raise `queue:`.", self._source.name)
            self._gaps += 1
            self._announce(self._source.name, False, overflowed)
            self._announce(self._source.name, True, overflowed)
        for samples in self._changes.drain():
            self._values += len(samples.tag)
            self._emit(samples)

    def _report_up(self) -> None:
        log.info("%s: connected", self._source.name)
        self._up, self._problem, self._reported_missing = True, None, None
        self._announce(self._source.name, True, [watch for watch in self.watches if watch.node])
        self._deliver()

    def _report_down(self, problem: str) -> None:
        # What came of a publish that was cut short lacks some tags, and would pair new values with old.
        self._changes.discard()
        if problem != self._problem:
            log.warning("%s", problem)
        if self._up is not False:
            self._announce(self._source.name, False, self.watches)
        self._gaps += bool(self._up)
        self._up, self._problem = False, problem

    def _report_missing(self) -> None:
        """Missing nodes count as a source of their own, so that they raise and clear an alarm of their own."""
        missing, before = list(self._changes.missing), self._reported_missing
        if missing == before:
            return
        name = f"a node on {self._source.name}"
        if found := [watch for watch in before or [] if watch not in self._changes.missing]:
            self._announce(self._source.name, True, found)
        self._announce(name, not missing, missing)
        if missing:
            first = missing[0].taps[0]
            log.warning(
                "%s: %d node(s) missing. %s: %s", self._source.name, len(missing), first.name, first.problem
            )
        self._reported_missing = missing

    def _announce(self, name: str, up: bool, watches: Iterable[Watch]) -> None:
        self._emit(SourceState(now(), name, up, [tap.number for watch in watches for tap in watch.taps]))
