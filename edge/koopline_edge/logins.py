"""Checks the passwords of a site's users, and slows down guessing."""

import hmac
import logging
import time

from koopline_edge.config.web import WebUser
from koopline_edge.errors import UserError

SHORTEST_PASSWORD = 8
# An address that gives this many wrong passwords must wait until the first of them is this old.
MAX_FAILURES = 10
_FAILURE_SECONDS = 60
_ADDRESSES_REMEMBERED = 10_000

logger = logging.getLogger(__name__)


class TooManyFailures(Exception):
    """The address must wait before any password from it is looked at."""


class Logins:
    def __init__(self, users: dict[str, WebUser], place: str) -> None:
        """`place` is the key of `users` in the site file."""
        self.passwords = {name: user.password.reveal() for name, user in users.items()}
        for name, password in self.passwords.items():
            if len(password) < SHORTEST_PASSWORD:
                raise UserError(
                    f"Site file, {place}.{name}: give a password of at least {SHORTEST_PASSWORD} characters."
                )
        # By address: when its wrong passwords began, and how many there were.
        self._failures: dict[str, tuple[float, int]] = {}

    def accepts(self, name: str, password: str, peer: str) -> bool:
        moment = time.monotonic()
        since, count = self._failures.get(peer, (moment, 0))
        if moment - since > _FAILURE_SECONDS:
            since, count = moment, 0
        if count >= MAX_FAILURES:
            raise TooManyFailures
        if same(password, self.passwords.get(name, "")) and name in self.passwords:
            return True
        self._failures[peer] = since, count + 1
        if len(self._failures) > _ADDRESSES_REMEMBERED:
            del self._failures[next(iter(self._failures))]
        # The name is left out, since people type their password there by mistake.
        logger.warning("A login from %s was refused.", peer)
        return False


def same(given: str, secret: str) -> bool:
    return hmac.compare_digest(secret_bytes(given), secret_bytes(secret))


def secret_bytes(text: str) -> bytes:
    """A password from the environment may hold bytes that are not UTF-8."""
    return text.encode(errors="surrogateescape")
