"""Keeps a table of points in step with a running daemon, and shows its changes to one output."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from koopline_edge.engine import Output
from koopline_edge.scada.points import Update
from koopline_edge.scada.table import TICK, PointTable
from koopline_edge.times import SECOND

if TYPE_CHECKING:
    from koopline_edge.daemon.service import Daemon


class PointFeed:
    def __init__(
        self, daemon: "Daemon", on_updates: Callable[[list[Update]], None], on_new_points: Callable[[], None]
    ) -> None:
        """`on_new_points` is called when a new model has other points. `table` is then a new one."""
        self._daemon = daemon
        self._on_updates = on_updates
        self._on_new_points = on_new_points
        self._line = daemon.line
        self.table = self._new_table()
        daemon.observers.append(self._observe)

    async def run(self) -> None:
        """Brings what follows from the clock: expiry, staleness and the heartbeat."""
        while True:
            await asyncio.sleep(TICK / SECOND)
            self._show(self.table.tick(self._clock()))

    def withdraw(self) -> None:
        self._show(self.table.withdraw(self._clock()))

    def _observe(self, output: Output) -> None:
        if self._daemon.line is not self._line:
            self._line, table = self._daemon.line, self._new_table()
            if table.points != self.table.points:
                self.withdraw()
                self.table = table
                self._on_new_points()
        if output.messages:
            self._show(self.table.follow(output.messages, self._clock()))

    def _new_table(self) -> PointTable:
        return PointTable(self._daemon.line, self._daemon.pipeline.engine.alarms.listing(), self._clock())

    def _clock(self) -> int:
        return self._daemon.intake.clock.read()

    def _show(self, updates: list[Update]) -> None:
        if updates:
            self._on_updates(updates)
