"""The daemon's end of the control socket."""

import asyncio
import os
import pwd
import socket
import struct
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from pathlib import Path

import msgspec

from koopline_edge.arrays import Plain
from koopline_edge.control import socket_path
from koopline_edge.errors import UserError

_REQUEST_SECONDS = 5
_CREDENTIALS = struct.Struct("iII")

# Takes an action, its arguments and who asks.
Answerer = Callable[[str, Plain, str], Awaitable[Plain]]


class _Request(msgspec.Struct):
    action: str
    arguments: Plain
    sudo_user: str | None = None


def listen(folder: Path) -> socket.socket:
    """The caller holds the folder's lock, so a socket that is already there is a dead daemon's."""
    listener = socket.socket(socket.AF_UNIX)
    try:
        with socket_path(folder) as path:
            path.unlink(missing_ok=True)
            listener.bind(str(path))
            path.chmod(0o600)
    except OSError as error:
        listener.close()
        raise UserError(
            f"Cannot make a socket in {folder}: {error.strerror}. Keep `state` on a local disk."
        ) from None
    return listener


async def serve(listener: socket.socket, answer: Answerer) -> None:
    async def converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(ConnectionError):
            try:
                line = await asyncio.wait_for(reader.readline(), _REQUEST_SECONDS)
                request = msgspec.json.decode(line, type=_Request)
            except (ValueError, RecursionError, asyncio.TimeoutError):
                return
            user = _peer(writer) + (f" (for {request.sudo_user})" if request.sudo_user else "")
            try:
                reply = await answer(request.action, request.arguments, user)
            except UserError as refusal:
                reply = {"error": str(refusal)}
            writer.write(msgspec.json.encode(reply) + b"\n")
            await writer.drain()

    server = await asyncio.start_unix_server(converse, sock=listener)
    with closing(server):
        await asyncio.Event().wait()


def _peer(writer: asyncio.StreamWriter) -> str:
    """The account on the other end, by the kernel's word where it gives it."""
    user_id = os.getuid()
    if hasattr(socket, "SO_PEERCRED"):
        credentials = writer.get_extra_info("socket").getsockopt(
            socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size
        )
        _, user_id, _ = _CREDENTIALS.unpack(credentials)
    try:
        return pwd.getpwuid(user_id).pw_name
    except KeyError:
        return f"user {user_id}"
