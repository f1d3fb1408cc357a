"""Holds a live view to a pace that its clients can follow, so that a flood of parts never builds a backlog."""

import asyncio
from collections import defaultdict, deque
from collections.abc import AsyncIterator

from koopline_edge.scada.points import Update

# For each group. Beyond these the oldest sets are skipped, which a client sees as a jump in the counter.
MOST_PER_SECOND = 200
MOST_AT_ONCE = 20


class Pacer:
    def __init__(self) -> None:
        self.skipped = 0
        self._waiting: defaultdict[str, deque[Update]] = defaultdict(lambda: deque(maxlen=MOST_AT_ONCE))
        self._ready = asyncio.Event()

    def add(self, updates: list[Update]) -> None:
        for update in updates:
            if not update.historical:
                # Any run of updates this long holds a whole set, which makes good what is dropped before it.
                waiting = self._waiting[update.group]
                self.skipped += len(waiting) == MOST_AT_ONCE
                waiting.append(update)
                self._ready.set()

    def take(self) -> list[Update]:
        updates = [update for waiting in self._waiting.values() for update in waiting]
        self._waiting.clear()
        self._ready.clear()
        return updates

    async def batches(self) -> AsyncIterator[list[Update]]:
        while True:
            await self._ready.wait()
            most = max(map(len, self._waiting.values()), default=0)
            yield self.take()
            await asyncio.sleep(most / MOST_PER_SECOND)
