"""Changes the model under a running line. The new one loads and warms up while the old one serves."""

import asyncio
import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from koopline_edge.arrays import Plain
from koopline_edge.config.site import Site
from koopline_edge.control import WARM_UP_SECONDS
from koopline_edge.daemon import systemd
from koopline_edge.daemon.pipeline import Pipeline
from koopline_edge.daemon.understudy import Understudy, warm_up_position
from koopline_edge.engine import Output
from koopline_edge.errors import UserError
from koopline_edge.store.models import Installed, ModelShelf, require_same_tracking
from koopline_edge.times import micros
from koopline_edge.vetting import vetted_line

# The longest that an estimate waits for a model that is catching up, unless one record takes longer.
_SLICE_SECONDS = 0.003
_PAUSE_SECONDS = 0.001
_SHADOW_SECONDS = 0.25

logger = logging.getLogger(__name__)


class Succession:
    def __init__(
        self, site: Site, pipeline: Pipeline, installed: Installed, on_swap: Callable[[Output], None]
    ) -> None:
        self._site = site
        self._shelf = ModelShelf(site)
        self._pipeline = pipeline
        self._installed = installed
        self._on_swap = on_swap
        self._shadow: Understudy | None = None
        self._changing = asyncio.Lock()

    async def resume(self) -> None:
        """Takes up a model that was installed while the daemon was stopped."""
        installed = self._installed
        if installed.current != self._pipeline.engine.model.bundle.id:
            systemd.notify(f"EXTEND_TIMEOUT_USEC={micros(WARM_UP_SECONDS)}")
            try:
                await self._swap(await self._prepare(installed.current), installed)
            except UserError as error:
                raise UserError(f"{error} `koopline-edge rollback` goes back to the model before.") from None
            self._pipeline.audit("install", {"model": installed.current}, installed.user, None)

    async def run(self) -> None:
        async with self._changing:
            if self._installed.shadow and not self._shadow:
                with self._shadow_dropped_on_failure():
                    self._shadow = await self._prepare(self._installed.shadow)
        while True:
            pause = _SHADOW_SECONDS
            with self._shadow_dropped_on_failure():
                if self._shadow and not self._shadow.follow(_SLICE_SECONDS):
                    pause = _PAUSE_SECONDS
            await asyncio.sleep(pause)

    async def obey(self, action: str, arguments: Plain, user: str) -> Plain:
        refusal: str | None = "It was interrupted."
        try:
            async with self._changing:
                await self._change(self._installed.after(action, arguments.get("model"), user))
            refusal = None
        except UserError as error:
            refusal = str(error)
            raise
        finally:
            self._pipeline.audit(action, arguments, user, refusal)
        return {"model": self._installed.current, "shadow": self._installed.shadow}

    def status(self) -> Plain:
        return {"previous_model": self._installed.previous, "shadow": self._shadow and self._shadow.status()}

    @contextmanager
    def _shadow_dropped_on_failure(self) -> Iterator[None]:
        try:
            yield
        except UserError as error:
            self._shadow = None
            logger.error("The model in shadow is stopped. %s", error)

    async def _change(self, wanted: Installed) -> None:
        if failure := self._pipeline.store.failure:
            raise UserError(
                f"The state folder cannot be written ({failure}), so the model stays. Mend that first."
            )
        if wanted.current != self._installed.current:
            await self._swap(await self._prepare(wanted.current), wanted)
        else:
            shadow = await self._prepare(wanted.shadow) if wanted.shadow else None
            self._shelf.record(wanted)
            self._shadow = shadow
        self._installed = wanted
        if not self._pipeline.store.failure:
            self._shelf.tidy(wanted)

    async def _prepare(self, model_id: str) -> Understudy:
        if self._shadow and self._shadow.model.bundle.id == model_id:
            return self._shadow
        model = await asyncio.to_thread(self._shelf.load, model_id)
        require_same_tracking(self._pipeline.engine.line, model.line)
        line = await asyncio.to_thread(vetted_line, model, self._site)
        position = await asyncio.to_thread(warm_up_position, self._site.state)
        return Understudy(model, line, self._pipeline.store, position)

    async def _swap(self, understudy: Understudy, installed: Installed) -> None:
        while not understudy.follow(_SLICE_SECONDS):
            await asyncio.sleep(_PAUSE_SECONDS)
        # Nothing waits from here on, so no part passes between the catching up and the change.
        self._shelf.record(installed)
        if understudy is self._shadow:
            self._shadow = None
        self._on_swap(self._pipeline.adopt(understudy.model, understudy.line, understudy.estimator))
        logger.info("Model %s is now in use.", installed.current)
