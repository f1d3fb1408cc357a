"""Sends the outbox to the broker in order, and moves its cursor as the broker confirms."""

import logging
from collections import Counter, deque

from koopline_edge.connectors.mqtt import Connection
from koopline_edge.outlet import Message
from koopline_edge.store.journal import decode_messages
from koopline_edge.store.store import Store
from koopline_edge.times import SECOND, now

logger = logging.getLogger(__name__)


class Publisher:
    """Serves one connection. The next starts again from the cursor, with the same stored bytes."""

    def __init__(self, store: Store, connection: Connection, root: str, counts: Counter[str]) -> None:
        self._store = store
        self._connection = connection
        self._root = root
        self._counts = counts
        self._position = store.outbox.cursor
        self._unsent: deque[Message] = deque()
        # For each entry fully sent: the connection's count of sent messages by then, and where the entry ends.
        self._unconfirmed: deque[tuple[int, int]] = deque()

    def send(self, clock: int) -> None:
        connection, outbox = self._connection, self._store.outbox
        # Refilling the window at each answer would cost a system call for each message.
        worth_sending = connection.is_half_free
        while worth_sending and connection.room > 0 and (self._unsent or self._load_next()):
            self._send_one(self._unsent.popleft(), clock)
            if not self._unsent:
                self._unconfirmed.append((connection.sent, self._position))
        while self._unconfirmed and self._unconfirmed[0][0] <= connection.confirmed:
            outbox.cursor = max(outbox.cursor, self._unconfirmed.popleft()[1])
        while connection.refusals:
            self._counts["refused"] += 1
            logger.error(
                "The broker refused a message (%s). Check the user's rights.", connection.refusals.pop()
            )

    def _load_next(self) -> bool:
        outbox = self._store.outbox
        while not self._unsent and (entry := self._store.read(outbox, max(self._position, outbox.cursor))):
            self._position = entry.end
            if entry.body:
                self._unsent.extend(decode_messages(entry.body))
            else:
                self._unconfirmed.append((self._connection.sent, self._position))
        return bool(self._unsent)

    def _send_one(self, message: Message, clock: int) -> None:
        seconds_left = None
        if (left := _life_left(message, clock)) is not None:
            if left <= 0:
                self._counts["expired"] += 1
                return
            # Brokers count in whole seconds, and may hold a message for almost one more.
            seconds_left = max(1, left // SECOND - 1)
        topic = self._root + message.topic
        self._connection.publish(topic, message.payload, retain=message.retain, seconds_left=seconds_left)
        self._counts["sent"] += 1


def _life_left(message: Message, clock: int) -> int | None:
    """By both clocks, since arrivals stand still while the daemon is down and the box's clock is behind them."""
    if message.expires is None:
        return None
    left = message.expires - clock
    if message.life_on_box:
        (made, expires), present = message.life_on_box, now()
        # If it seems to come from the future, the clock has been set back since, and its age is unknown.
        left = min(left, expires - present) if made <= present else 0
    return left
