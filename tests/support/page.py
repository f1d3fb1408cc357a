"""A daemon's page, reached as a program does and as a person does."""

import json
import shutil
from contextlib import closing, contextmanager
from http.client import HTTPConnection, HTTPSConnection
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


class Answer(NamedTuple):
    status: int
    headers: object
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class PageClient:
    def __init__(self, url, token=None, tls=None):
        self.url, self.token, self._tls = url, token, tls
        self.port = urlsplit(url).port

    @classmethod
    def of(cls, daemon, tls=None):
        url = daemon.ask("status")["services"]["web"]["url"]
        return cls(url, (daemon.state / "web.token").read_text(), tls)

    @property
    def link(self):
        return f"{self.url}#token={self.token}"

    def request(self, method, path, body=None, headers=None):
        options = {"context": self._tls} if self._tls else {}
        kind = HTTPSConnection if self._tls else HTTPConnection
        with closing(kind("127.0.0.1", self.port, timeout=60, **options)) as connection:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return Answer(response.status, response.headers, response.read())

    def get(self, path, headers=None, **query):
        return self.request("GET", f"{path}?{urlencode(query, doseq=True)}", None, headers)

    def post(self, path, content, headers=None):
        """With the token, unless `headers` are given."""
        headers = bearer(self.token) if headers is None else headers
        return self.request(
            "POST", path, json.dumps(content), {"Content-Type": "application/json", **headers}
        )


def bearer(credential):
    return {"Authorization": f"Bearer {credential}"}


@contextmanager
def chromium():
    from playwright.sync_api import sync_playwright

    # Only the loopback address resolves, so the browser can reach nothing but what a test has started.
    arguments = [
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=CHROMIUM, args=[*arguments, "--no-proxy-server"])
        with closing(browser):
            yield browser
