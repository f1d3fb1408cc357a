"""The values that an edge node has yet to deliver. They live in memory, and in a file between a stop and a start."""

import logging
from collections import deque
from operator import itemgetter
from pathlib import Path

import msgspec

from koopline_edge.errors import UserError
from koopline_edge.files import write_atomically
from koopline_edge.scada.points import Value

# A metric's name, its time in milliseconds, its value and its quality code.
Record = tuple[str, int, Value, int]

logger = logging.getLogger(__name__)


class Backlog:
    def __init__(self, size: int) -> None:
        self.lost = 0
        self._size = size
        self._waiting: deque[Record] = deque(maxlen=size)
        # Sent at QoS 0, before and since the broker was last asked for a sign of life.
        self._asked: list[Record] = []
        self._sent: list[Record] = []

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, records: list[Record]) -> None:
        self.lost += max(0, len(self._waiting) + len(records) - self._size)
        self._waiting.extend(records)

    def take(self, most: int) -> list[Record]:
        return [self._waiting.popleft() for _ in range(min(most, len(self._waiting)))]

    def note_sent(self, records: list[Record]) -> None:
        self._sent += records

    def ask(self) -> bool:
        """Returns whether anything is in doubt. If so, call `confirm` once the broker has answered a later packet."""
        self._asked += self._sent
        self._sent = []
        return bool(self._asked)

    def confirm(self) -> None:
        self._asked = []

    def take_back(self) -> None:
        """The session has ended, so what the broker may not have got is to be sent again."""
        if self.ask():
            records = sorted([*self._asked, *self.take(len(self))], key=itemgetter(1))
            self.confirm()
            self.add(records)

    def save(self, path: Path) -> None:
        try:
            if self._waiting:
                write_atomically(path, msgspec.msgpack.encode(list(self._waiting)))
        except UserError as error:
            logger.error("The Sparkplug backlog is lost. %s", error)

    def load(self, path: Path) -> None:
        try:
            self.add(msgspec.msgpack.decode(path.read_bytes(), type=list[Record]))
            path.unlink()
        except FileNotFoundError:
            pass
        except (OSError, msgspec.DecodeError) as error:
            logger.error("The Sparkplug backlog in %s cannot be used: %s.", path, error)
