"""A paho client that reads from and writes to buffers, so that asyncio can own the socket.

On its own socket paho blocks while connecting and never sets TCP_NODELAY. This is the only module that leans on
paho's internals, which is why its version is bounded.
"""

from typing import Any

from paho.mqtt.client import Client


class Buffers:
    """Stands where paho expects a socket."""

    def __init__(self) -> None:
        self.incoming = bytearray()
        self.outgoing = bytearray()
        self.closed = False

    def recv(self, buffer_size: int) -> bytes:
        data = self.incoming[:buffer_size]
        if not data:
            raise BlockingIOError
        del self.incoming[:buffer_size]
        return data  # type: ignore[return-value]

    def send(self, buffer: bytes | bytearray) -> int:
        self.outgoing += buffer
        return len(buffer)

    def close(self) -> None:
        self.closed = True

    def fileno(self) -> int:
        return -1

    def setblocking(self, flag: bool) -> None:
        """Buffers never block."""


class BufferedClient(Client):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.buffers = Buffers()

    def _create_socket(self) -> Buffers:
        return self.buffers

    def feed(self, data: bytes) -> None:
        """Handles every packet that these bytes complete."""
        buffers = self.buffers
        buffers.incoming += data
        while buffers.incoming and not buffers.closed:
            self.loop_read()

    def drain(self) -> bytes:
        """The bytes of every packet that waits to be sent."""
        if self.want_write():
            self.loop_write()
        data = bytes(self.buffers.outgoing)
        self.buffers.outgoing.clear()
        return data
