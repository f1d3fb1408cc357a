"""Sets the demo up, runs it, and leaves nothing behind."""

import asyncio
import os
import signal
import sys
import time
import webbrowser
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console
from rich.progress import Progress

from koopline_edge.connectors.mqtt_visit import Visit, visit
from koopline_edge.control import NotRunning, ask
from koopline_edge.errors import UserError
from koopline_edge.estimation.bundle import write_bundle
from koopline_edge.web.access import read_token
from koopline_trainer.demo.narrator import Narrator
from koopline_trainer.demo.panel import ITEMS, Panel
from koopline_trainer.demo.services import daemon_process, embedded_broker
from koopline_trainer.demo.story import FAULT, Story
from koopline_trainer.simulator import Plant, Simulation, demo_line, history
from koopline_trainer.simulator.players.cycles import with_tags
from koopline_trainer.simulator.players.exports import write_site
from koopline_trainer.simulator.players.moments import Moment, play
from koopline_trainer.simulator.players.opcua import serve, site_source
from koopline_trainer.simulator.players.running import run_until_interrupted
from koopline_trainer.simulator.simulation import START

_HISTORY_PARTS = 4000
_EFFORT = 0.4
_PARTS_PER_SECOND = 10
# On a busy machine the line waits for the daemon, so that the story is the same.
_MOST_PARTS_AHEAD = 15
_PATIENCE_SECONDS = 60
# Someone who has the page open gets this long to inject the fault themselves.
_SECONDS_TO_LOOK = 60


def run_demo(seed: int, *, once: bool, browser: bool) -> None:
    console, plant = Console(), with_tags(demo_line())
    narrator = Narrator(plant.line, console)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), TemporaryDirectory(prefix="koopline-demo-") as folder:
        stages = " → ".join(stage.name for stage in plant.line.stages)
        narrator.chapter(f"1. Training on {_HISTORY_PARTS:,} simulated door seals: {stages}")
        _train(plant, seed, Path(folder) / "model.koop", console)
        browser = browser and not once and console.is_terminal and _has_desktop()
        run_until_interrupted(_run_line(Simulation(plant, seed + 1), narrator, Path(folder), once, browser))
    narrator.note("Stopped. `koopline simulate --help` shows how to run this line against your own broker.")


def _has_desktop() -> bool:
    """Without one, a text browser would take over the terminal."""
    return sys.platform != "linux" or bool({"DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys())


def _train(plant: Plant, seed: int, path: Path, console: Console) -> None:
    with Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=1)
        from koopline_trainer.training import train

        parts = history(plant, _HISTORY_PARTS, seed).parts
        bundle = train(
            parts, seed=seed, effort=_EFFORT, progress=lambda done: bar.update(task, completed=done)
        )
    write_bundle(bundle, path)


async def _run_line(
    simulation: Simulation, narrator: Narrator, folder: Path, once: bool, browser: bool
) -> None:
    line, log = simulation.plant.line, folder / "daemon.log"
    narrator.chapter("2. Starting the daemon, a broker and the line's OPC UA server on loopback")
    async with AsyncExitStack() as stack:
        settings = await stack.enter_async_context(embedded_broker())
        player = await stack.enter_async_context(serve(line, 0, START - 10**7))
        root = settings.topic_root(line.name)
        topics = [root + topic for topic in ("estimate/+", "alarm", "setpoint/+")]
        broker = await stack.enter_async_context(visit(settings, topics))
        site = {
            "mqtt": settings.model_dump(exclude_defaults=True),
            "sources": [site_source(line, player.url)],
            # At this speed a part has passed the next stage before advice for it alone could arrive.
            "advice": {"part": False},
            "web": {"port": 0, "panel": {} if once else ITEMS},
        }
        site_path = write_site(folder, site)
        await stack.enter_async_context(daemon_process(site_path, log))
        narrator.note(f"Tags: {player.url}   Results: mqtt://127.0.0.1:{settings.port} {root}#")
        narrator.note(f"Try in another terminal: koopline-edge status {site_path}")
        with suppress(asyncio.TimeoutError):
            await asyncio.wait_for(player.wait_for_subscriber(), _PATIENCE_SECONDS)
        try:
            url = ask(site_path, "status")["services"]["web"]["url"]
        except NotRunning:
            raise UserError(f"The daemon did not start. Its log:\n{log.read_text()}") from None
        token = read_token(folder / "state")
        link = f"{url}#token={token}"
        narrator.link("The page", link)
        opened = browser and await asyncio.to_thread(webbrowser.open, link)
        fault_at = _SECONDS_TO_LOOK * _PARTS_PER_SECOND if opened else FAULT.start
        story = Story(simulation, narrator, broker, root, fault_at)
        panel = Panel(url, token, story)

        async def send(moment: Moment) -> None:
            await player.send(moment)
            await _keep_in_step(story, simulation, broker, log)
            # If the daemon has gone, its estimates soon stop too, and that is told with its log.
            with suppress(OSError):
                if not once:
                    await panel.attend()

        await play(story.moments(once=once), send, _PARTS_PER_SECOND * simulation.plant.cycle)


async def _keep_in_step(story: Story, simulation: Simulation, broker: Visit, log: Path) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        for heard in broker.take():
            await story.hear(heard)
        if simulation.made[-1] - story.estimated <= _MOST_PARTS_AHEAD:
            return
        if time.monotonic() > deadline:
            raise UserError(f"The daemon has stopped sending estimates. Its log:\n{log.read_text()}")
        await asyncio.sleep(0.01)
