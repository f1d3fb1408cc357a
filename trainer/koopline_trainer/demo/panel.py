"""The demo's buttons and switch on the daemon's page. It reaches them through the API, as any program can."""

import asyncio
import time
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import msgspec

from koopline_edge.arrays import Plain
from koopline_trainer.demo.story import Story

ITEMS = {
    "fault": {"label": "Inject a fault"},
    "mend": {"label": "Mend the fault"},
    "follow": {"label": "Follow the advice", "switch": True},
}
_POLL_SECONDS = 0.25
_PATIENCE_SECONDS = 30


class Panel:
    def __init__(self, url: str, token: str, story: Story) -> None:
        self._address, self._token, self._story = urlsplit(url).netloc, token, story
        self._presses = dict.fromkeys(ITEMS, 0)
        self._read_at = 0.0

    async def attend(self) -> None:
        """Passes a person's presses on to the story, and moves the switch when the story does."""
        if time.monotonic() - self._read_at < _POLL_SECONDS:
            return
        self._read_at, story = time.monotonic(), self._story
        items = await asyncio.to_thread(self._ask)
        pressed = [name for name in ITEMS if items[name]["presses"] > self._presses[name]]
        for name in pressed:
            self._presses[name] = items[name]["presses"]
            if name == "follow":
                await story.switch(items[name]["on"])
            else:
                story.press(fault=name == "fault")
        if story.following != items["follow"]["on"]:
            await asyncio.to_thread(self._ask, {"name": "follow", "on": story.following})
            self._presses["follow"] += 1

    def _ask(self, press: Plain | None = None) -> Plain:
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": "application/json"}
        with closing(HTTPConnection(self._address, timeout=_PATIENCE_SECONDS)) as connection:
            connection.request(
                "POST" if press else "GET",
                "/api/panel",
                msgspec.json.encode(press) if press else None,
                headers,
            )
            items: Plain = msgspec.json.decode(connection.getresponse().read())
        return items
