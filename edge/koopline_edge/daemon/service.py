"""The daemon's event loop: one step for whatever is waiting, and the tasks that feed it."""

import asyncio
import logging
import signal
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from koopline_edge.arrays import Plain
from koopline_edge.config.line import Line
from koopline_edge.config.site import Site
from koopline_edge.config.sources import MqttSource
from koopline_edge.daemon import control_server, systemd
from koopline_edge.daemon.broker import BrokerLink
from koopline_edge.daemon.intake import BATCH_ROWS, Intake
from koopline_edge.daemon.jobs import JobWorker
from koopline_edge.daemon.pipeline import Pipeline
from koopline_edge.daemon.services import services_for, sources_for
from koopline_edge.daemon.succession import Succession
from koopline_edge.engine import Output
from koopline_edge.errors import UserError
from koopline_edge.estimation.model import Model
from koopline_edge.events import Command, Event, Restart, Tick
from koopline_edge.store.models import ACTIONS as MODEL_ACTIONS
from koopline_edge.store.models import ModelShelf
from koopline_edge.times import format_time, now

_TICK_SECONDS = 0.25
_STATUS_SECONDS = 2
_DRAIN_SECONDS = 2
_GOODBYE_SECONDS = 0.7
_MAX_COMMANDS = 100
# A step has a fixed cost. So once steps take in this many messages, the next waits for more: so long for each of
# them, which keeps the batch growing only while over 2,000 come a second, and no longer than the limit.
_BUSY_MESSAGES = 6
_GATHER_SECONDS_EACH = 0.0005
_GATHER_SECONDS = 0.05
_GATHER_SLICE = 0.002

logger = logging.getLogger(__name__)


class Daemon:
    def __init__(self, site: Site) -> None:
        """The caller holds the state folder's lock."""
        self.site = site
        shelf = ModelShelf(site)
        seed = None if shelf.installed() else shelf.load_seed()
        installed = shelf.seed(seed)
        if seed is None:
            shelf.warn_if_seed_differs(installed.current)
        self.pipeline = Pipeline(site, installed.current, seed)
        self.intake = Intake(site, self.line, self.pipeline.last_arrival)
        # Each is shown every batch's output once it is committed.
        self.observers: list[Callable[[Output], None]] = []
        # Each is shown every batch of inputs as it is taken in.
        self.listeners: list[Callable[[list[Event]], None]] = []
        self._work = asyncio.Event()
        self._stopping = asyncio.Event()
        self.broker = BrokerLink(
            site.mqtt, self.line.name, self.intake, self.pipeline.store, self._on_broker_activity
        )
        self._jobs = JobWorker(self.emit)
        self._answers: dict[str, asyncio.Future[str | None]] = {}
        self._started = now()
        self._succession = Succession(site, self.pipeline, installed, self._swapped)
        self._sources = sources_for(self)
        self._services = services_for(self)

    @property
    def line(self) -> Line:
        return self.pipeline.engine.line

    async def run(self) -> None:
        """Returns after SIGTERM or SIGINT. Raises if any task dies, so that the supervisor starts afresh."""
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, self._stopping.set)
        self._deliver(self.pipeline.begin())
        await self._succession.resume()
        self.emit(Restart(0))
        control = control_server.serve(control_server.listen(self.site.state), self.answer)
        sources = (source.run() for source in self._sources.values())
        feeding = _start(self._tick(), control, self._succession.run(), *sources)
        services = (service.run() for service in self._services.values())
        serving = _start(
            self._step_when_woken(), self._jobs.run(), self.broker.run(self._announce), *services
        )
        stopping = asyncio.create_task(self._stopping.wait())
        logger.info(
            "Serving %s with model %s on %s.",
            self.line.name,
            self._model.bundle.id,
            self._model.network.provider,
        )
        systemd.notify("READY=1")
        try:
            ended, _ = await asyncio.wait([*feeding, *serving, stopping], return_when=asyncio.FIRST_COMPLETED)
            for task in ended - {stopping}:
                task.result()
                raise RuntimeError(f"{task.get_coro()} ended")
            systemd.notify("STOPPING=1")
            await self._drain(feeding)
        finally:
            for task in (*feeding, *serving, stopping):
                task.cancel()
            await asyncio.wait([*feeding, *serving], timeout=_GOODBYE_SECONDS)
            self.pipeline.store.close()

    def emit(self, event: Event) -> None:
        self.intake.add(event)
        self._work.set()

    async def answer(self, action: str, arguments: Plain, user: str) -> Plain:
        """Carries out a request from someone who has been authenticated."""
        if action == "status":
            return self.status()
        if action in MODEL_ACTIONS:
            return await self._succession.obey(action, arguments, user)
        if len(self._answers) >= _MAX_COMMANDS:
            raise UserError("Too many commands are waiting for the engine. Try again when it has caught up.")
        command = Command(
            0, action, arguments, user, ticket=f"{self.intake.clock.read()}-{len(self._answers)}"
        )
        answer = self._answers[command.ticket] = asyncio.get_running_loop().create_future()
        self.emit(command)
        try:
            if refusal := await answer:
                raise UserError(refusal)
        finally:
            del self._answers[command.ticket]
        return {}

    def status(self, state: str = "online") -> Plain:
        return {
            "state": state,
            "time": format_time(now()),
            "since": format_time(self._started),
            "line": self.line.name,
            "model": self._model.bundle.id,
            **self._succession.status(),
            "provider": self._model.network.provider,
            "providers": self._model.network.status(),
            "inputs": dict(self.intake.counts),
            "scored": self.pipeline.estimates,
            "failed_batches": self.pipeline.failed_batches,
            "broker": self.broker.status(),
            "sources": {name: source.status() for name, source in self._sources.items()},
            "services": {name: service.status() for name, service in self._services.items()},
            "store": self.pipeline.store.status(),
            "jobs": dict(self._jobs.counts),
            **self.pipeline.engine.status(),
        }

    @property
    def _model(self) -> Model:
        return self.pipeline.engine.model

    async def _step_when_woken(self) -> None:
        while True:
            await self._work.wait()
            self._work.clear()
            taken = self.intake.waiting
            self._step()
            # The sockets come first: what is left unread, the broker would in time drop unseen.
            await asyncio.sleep(0)
            if self.pipeline.has_work:
                self._work.set()
            else:
                await self._gather(taken)

    async def _gather(self, last_taken: int) -> None:
        started = time.monotonic()
        while (
            self.intake.waiting < BATCH_ROWS
            and (count := max(last_taken, self.intake.waiting)) >= _BUSY_MESSAGES
        ):
            if time.monotonic() - started >= min(count * _GATHER_SECONDS_EACH, _GATHER_SECONDS):
                return
            await asyncio.sleep(_GATHER_SLICE)
            # Just as many again is the mark of a broker's window, and no more will come until these are stored.
            if self.intake.waiting == last_taken:
                return

    def _on_broker_activity(self) -> None:
        self.broker.send()
        if self.intake.waiting:
            self._work.set()

    def _step(self) -> None:
        batches, output = self.intake.take(), None
        if batches or self.pipeline.has_work:
            output = self.pipeline.step(batches, self.intake.clock.read())
        self.broker.acknowledge()
        self.broker.send()
        if output:
            self._deliver(output)
        for listen in self.listeners:
            for events in batches:
                listen(events)

    def _swapped(self, output: Output) -> None:
        self._jobs.abandon()
        self._deliver(output)
        self._announce()

    def _deliver(self, output: Output) -> None:
        for job in output.jobs:
            self._jobs.submit(job)
        for command, refusal in output.commands:
            if (answer := self._answers.get(command.ticket)) and not answer.done():
                answer.set_result(refusal)
        for observe in self.observers:
            observe(output)

    async def _tick(self) -> None:
        """Shares the loop with the engine, so the watchdog goes unfed whenever the engine stalls."""
        announced = time.monotonic()
        only_by_broker = all(isinstance(source, MqttSource) for source in self.site.sources)
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            # While nothing can arrive, time counts against no part: its values may be waiting at the broker.
            self.emit(Restart(0) if only_by_broker and self.broker.is_out else Tick(0))
            systemd.notify("WATCHDOG=1")
            if time.monotonic() - announced >= _STATUS_SECONDS:
                announced = time.monotonic()
                self._announce()

    def _announce(self) -> None:
        self.broker.announce(self.status())
        self._work.set()

    async def _drain(self, feeding: list["asyncio.Task[None]"]) -> None:
        """Finishes what there is time for. The rest is in the store, and the next start takes it up."""
        self._step()
        self.broker.stop_listening()
        for task in feeding:
            task.cancel()
        deadline = time.monotonic() + _DRAIN_SECONDS
        while (self.pipeline.has_work or self.broker.has_unsent) and time.monotonic() < deadline:
            await asyncio.sleep(0.01)
        self._step()
        self.pipeline.commit(with_snapshot=True)
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(self.broker.say_goodbye(self.status("stopped")), _GOODBYE_SECONDS)
        if failure := self.pipeline.store.failure:
            raise UserError(
                f"{self.site.state}: {failure}. The daemon stopped without saving its latest state."
            )
        logger.info("Stopped.")


def _start(*coroutines: Coroutine[Any, Any, None]) -> list["asyncio.Task[None]"]:
    return [asyncio.create_task(coroutine) for coroutine in coroutines]
