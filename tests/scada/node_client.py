"""npm's node-opcua as the client, in a process of its own."""

import json
import shutil
import subprocess
from contextlib import contextmanager
from functools import partial

import pytest

from tests.support.data import ROOT

FOLDER = ROOT / "tests" / "sources" / "node"


class Refused(Exception):
    pass


class NodeClient:
    def __init__(self, folder):
        if not (shutil.which("node") and (FOLDER / "node_modules").is_dir()):
            pytest.skip(f"needs Node.js, and `npm install` in {FOLDER}")
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(
            ["node", FOLDER / "client.js", folder], stdin=pipe, stdout=pipe, text=True
        )
        self._sessions = 0

    @contextmanager
    def session(self, url, **security):
        """Gives a function that takes an action of client.js and its arguments."""
        self._sessions += 1
        ask = partial(self._ask, self._sessions)
        ask("connect", url=url, **security)
        try:
            yield ask
        finally:
            ask("close")

    def close(self):
        self._process.kill()
        self._process.communicate()

    def _ask(self, name, action, **arguments):
        print(json.dumps({"action": action, "name": name, **arguments}), file=self._process.stdin, flush=True)
        answer = json.loads(next(line for line in self._process.stdout if line.startswith("="))[1:])
        if "error" in answer:
            raise Refused(answer["error"])
        return answer["result"]
