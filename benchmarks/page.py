"""The page's load time, and what ten open pages cost the daemon. `python -m benchmarks.page [--quick]`."""

import argparse
import asyncio
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from statistics import median

import psutil

from benchmarks.speed.contenders import Running
from benchmarks.speed.load import Load
from benchmarks.speed.workloads import workload
from tests.support.broker import Mosquitto
from tests.support.daemon import DaemonProcess
from tests.support.page import PageClient, chromium

PAGES = 10
WARM_UP = 1500
PER_SECOND = 20
# From the start of navigation until the first frame that has a chart in it.
DRAWN = "document.querySelector('.plot .estimate') && performance.now()"


class Player:
    """Sends a workload's messages, each once, to a daemon."""

    def __init__(self, daemon, broker, root, messages):
        self.running = Running(psutil.Process(daemon.process.pid), daemon)
        self._port, self._root, self._messages = broker.port, root, iter(messages)

    def play(self, count, per_second=None):
        """The daemon's CPU seconds, and the seconds that passed. Without a rate it is kept as busy as it can be."""

        async def send():
            load, messages = Load(self._port, self._root), list(islice(self._messages, count))
            await load.connect()
            await (load.pace(messages, per_second) if per_second else load.flood(messages))

        cpu, start = self.running.cpu_seconds(), time.perf_counter()
        # The browser's driver has this thread's event loop.
        with ThreadPoolExecutor(1) as thread:
            thread.submit(asyncio.run, send()).result()
        return self.running.cpu_seconds() - cpu, time.perf_counter() - start

    @property
    def requests(self):
        return self.running.daemon.ask("status")["services"].get("web", {}).get("requests", 0)


def open_page(browser, url):
    """In a context of its own, so with nothing cached. Also the milliseconds until its charts are drawn."""
    page = browser.new_page(viewport={"width": 1440, "height": 900})
    page.goto(url, wait_until="commit")
    while not (drawn := page.evaluate(DRAWN)):
        page.wait_for_timeout(5)
    return page, drawn


def measure(work, folder, browser, rounds, flood, paced):
    """Takes turns between a daemon without `web`, and one with it that has no page open and then ten."""
    messages = work.messages(len(work.parts))
    with (
        Mosquitto(folder / "off") as plain_broker,
        Mosquitto(folder / "on") as broker,
        DaemonProcess(folder / "off", work.file, plain_broker.port) as plain_daemon,
        DaemonProcess(folder / "on", work.file, broker.port, web={"port": 0}) as daemon,
    ):
        plain = Player(plain_daemon, plain_broker, work.root, messages)
        served = Player(daemon, broker, work.root, messages)
        url, loads, results = PageClient.of(daemon).url, [], {}
        for player in (plain, served):
            player.play(WARM_UP)

        def trial(name, player):
            cpu, seconds = player.play(paced, PER_SECOND)
            before = player.requests
            flood_cpu, flood_seconds = player.play(flood)
            asked = (player.requests - before) / flood_seconds
            results.setdefault(name, []).append((flood / flood_cpu, cpu / seconds, asked))

        for _ in range(rounds):
            trial("no web section", plain)
            trial("no page open", served)
            pages, times = zip(*(open_page(browser, url) for _ in range(PAGES)), strict=True)
            loads.append(times[0])
            trial(f"{PAGES} pages open", served)
            # The browser shares the processor, which slows even a daemon that serves it nothing.
            trial("no web section, browser busy", plain)
            for page in pages:
                page.close()
    medians = {name: [median(column) for column in zip(*rows, strict=True)] for name, rows in results.items()}
    return loads, medians


def report(name, loads, results):
    print(f"\n{name}: charts drawn after {median(loads):.0f} ms, at worst {max(loads):.0f} (target: 1,000)")
    print(
        f"{'':30}{'messages per CPU-second':>26}{f'share of a core at {PER_SECOND}/s':>26}{'requests/s':>12}"
    )
    for row, (rate, share, asked) in results.items():
        print(f"{row:30}{rate:26,.0f}{share:26.1%}{asked:12.0f}")
    _, closed, opened, beside = results.values()
    print(f"{PAGES} pages cost {1 - opened[0] / beside[0]:.1%} of the throughput (target: under 10%),")
    print(f"or {1 - opened[0] / closed[0]:.1%} with the browser's own load on this machine,")
    print(f"and {opened[1] - beside[1]:.1%} of a core on a quiet line.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one short round")
    parser.add_argument("--line", choices=["seals", "mcmp"], default="seals")
    parser.add_argument("--models", type=Path, help="a folder that keeps the trained model between runs")
    options = parser.parse_args()
    rounds, flood, paced = (1, 18_000, 60) if options.quick else (3, 24_000, 120)
    with tempfile.TemporaryDirectory() as scratch, chromium() as browser:
        folder = Path(scratch)
        for name in ("on", "off"):
            (folder / name).mkdir()
        # A part is two messages or more.
        work = workload(options.line, options.models or folder, (WARM_UP + 2 * rounds * (flood + paced)) // 2)
        report(options.line, *measure(work, folder, browser, rounds, flood, paced))


if __name__ == "__main__":
    main()
