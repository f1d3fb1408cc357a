"""The topics under `flat/`: one bare value each."""

import asyncio
from collections.abc import Iterator
from typing import TYPE_CHECKING

from koopline_edge.arrays import Plain
from koopline_edge.scada.feed import PointFeed
from koopline_edge.scada.pacer import Pacer
from koopline_edge.scada.points import HEARTBEAT, Update
from koopline_edge.times import SECOND

if TYPE_CHECKING:
    from koopline_edge.daemon.service import Daemon

# Nothing is retained, so a PLC that has just connected, or has missed a value, is told everything again.
_REPEAT_SECONDS = 5


class FlatTopics:
    def __init__(self, daemon: "Daemon") -> None:
        self._broker = daemon.broker
        self._pacer = Pacer()
        self._feed = PointFeed(daemon, self._pacer.add, self._repeat)
        self._has_missed = True
        self._sent = self._dropped = 0
        daemon.broker.farewells.append(self._withdraw)

    async def run(self) -> None:
        await asyncio.gather(self._feed.run(), self._send_when_due(), self._keep_repeating())

    def status(self) -> Plain:
        return {"sent": self._sent, "skipped": self._pacer.skipped, "dropped": self._dropped}

    async def _send_when_due(self) -> None:
        async for updates in self._pacer.batches():
            self._send(updates)

    async def _keep_repeating(self) -> None:
        while True:
            await asyncio.sleep(_REPEAT_SECONDS)
            self._repeat()

    def _repeat(self) -> None:
        self._pacer.add(self._feed.table.current())

    def _withdraw(self) -> None:
        self._feed.withdraw()
        self._send(self._pacer.take())

    def _send(self, updates: list[Update]) -> None:
        news = updates
        if self._has_missed:
            # The heartbeat comes last, so that it never vouches for a flag from before the outage.
            news = [each for each in updates if each.group != HEARTBEAT.path] + self._feed.table.current()
        self._has_missed = not self._broker.send_live(flat_messages(news))
        if self._has_missed:
            self._dropped += len(updates)
        else:
            self._sent += len(news)


def flat_messages(updates: list[Update]) -> Iterator[tuple[str, bytes]]:
    """A point without a value is left out, since a PLC would read an empty payload as zero."""
    for update in updates:
        for change in update.changes:
            value, kind = change.value, change.point.type
            if value is None:
                continue
            if kind == "bool":
                value = int(value)
            elif kind == "time":
                value = int(value) // SECOND
            yield "flat/" + change.point.path, str(value).encode()
