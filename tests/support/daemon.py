import os
import signal
import subprocess
import sys

import yaml

from koopline_edge.control import NotRunning, ask
from tests.support.waiting import wait_until


def command(program, *arguments, **options):
    """Runs `koopline` or `koopline-edge` to its end."""
    package = {"koopline": "koopline_trainer", "koopline-edge": "koopline_edge"}[program]
    line = [sys.executable, "-m", package, *map(str, arguments)]
    return subprocess.run(line, capture_output=True, text=True, timeout=600, **options)


class DaemonProcess:
    """`koopline-edge run` on a site file in `folder`. `site` holds further keys of that file."""

    def __init__(self, folder, model, port, *, mqtt=None, environment=None, **site):
        folder.mkdir(exist_ok=True)
        self.site_file = folder / "site.yaml"
        self.state = folder / "state"
        self._log = folder / "daemon.log"
        broker = {"host": "127.0.0.1", "port": port, **(mqtt or {})}
        self.site_file.write_text(
            yaml.safe_dump({"model": str(model), "state": "state", "mqtt": broker, **site})
        )
        self._environment = {**os.environ, **(environment or {})}
        self.process = None

    @property
    def log(self):
        return self._log.read_text()

    def launch(self, *prefix):
        with self._log.open("a") as log:
            self.process = subprocess.Popen(
                [*prefix, sys.executable, "-m", "koopline_edge", "run", self.site_file],
                stdout=log,
                stderr=log,
                env=self._environment,
            )

    def start(self, *prefix, connected=True):
        self.launch(*prefix)
        self.wait_for_status(lambda status: status["broker"]["connected"] or not connected)
        return self

    def ask(self, action, arguments=None, seconds=30):
        return ask(self.site_file, action, arguments, seconds)

    def wait_for_status(self, condition, seconds=60):
        def status_that_holds():
            assert self.process.poll() is None, f"The daemon ended:\n{self.log}"
            try:
                status = self.ask("status")
            except NotRunning:
                return None
            return status if condition(status) else None

        return wait_until(status_that_holds, seconds, lambda: f"a status. The log:\n{self.log}")

    def stop(self, how=signal.SIGTERM):
        """Returns the exit code."""
        self.process.send_signal(how)
        return self.process.wait(30)

    def kill(self):
        self.stop(signal.SIGKILL)

    def __enter__(self):
        return self.start()

    def __exit__(self, *error):
        if self.process:
            self.kill()
