"""Runs traces and advice on one thread beside the engine, so that estimates never wait for them."""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable

from koopline_edge.arrays import Plain
from koopline_edge.events import JobResult
from koopline_edge.outlet import Job

MAX_WAITING = 64

logger = logging.getLogger(__name__)


class JobWorker:
    """Every job gets exactly one result, which is empty if the job was shed or failed."""

    def __init__(self, emit: Callable[[JobResult], None]) -> None:
        self.counts: Counter[str] = Counter(finished=0, shed=0, failed=0)
        self._emit = emit
        self._waiting: asyncio.Queue[Job] = asyncio.Queue(MAX_WAITING)
        self._running: Job | None = None

    def submit(self, job: Job) -> None:
        try:
            self._waiting.put_nowait(job)
        except asyncio.QueueFull:
            self._finish(job, "shed", None)

    def abandon(self) -> None:
        """Gives no result for the jobs so far, because whoever asked for them is gone."""
        self._running = None
        while not self._waiting.empty():
            self._waiting.get_nowait()

    async def run(self) -> None:
        while True:
            job = self._running = await self._waiting.get()
            try:
                outcome, value = "finished", await asyncio.to_thread(job.work)
            except Exception:
                # An alarm without its trace is worth more than a daemon that has stopped.
                logger.exception("A job for %s failed.", job.owner)
                outcome, value = "failed", None
            if job is self._running:
                self._finish(job, outcome, value)

    def _finish(self, job: Job, outcome: str, value: Plain | None) -> None:
        self.counts[outcome] += 1
        self._emit(JobResult(0, job.owner, job.key, value))
