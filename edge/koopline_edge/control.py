"""The socket in the state folder by which commands reach the running daemon.

Only the daemon's user and root can open it, which is the authentication. A request and its answer are a line of
JSON each.
"""

import json
import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from koopline_edge.arrays import Plain
from koopline_edge.config.site import read_site
from koopline_edge.errors import UserError

# A new model first runs every part in flight, which on a very long line takes minutes.
WARM_UP_SECONDS = 1800

_SOCKET_NAME = "control.sock"
_LONGEST_PATH = 100


class NotRunning(UserError):
    """No daemon serves the state folder."""


@contextmanager
def socket_path(folder: Path) -> Iterator[Path]:
    """A socket's path may be only about 100 bytes long, so a longer one is named from within its folder."""
    path = folder / _SOCKET_NAME
    if len(bytes(path)) < _LONGEST_PATH:
        yield path
        return
    origin = Path.cwd()
    os.chdir(folder)
    try:
        yield Path(_SOCKET_NAME)
    finally:
        # Under sudo, a command often starts in a folder that its user cannot enter.
        with suppress(PermissionError):
            os.chdir(origin)


def ask(site_path: Path, action: str, arguments: Plain | None = None, seconds: float = 30) -> Plain:
    folder = read_site(site_path).state
    request = {"action": action, "arguments": arguments or {}, "sudo_user": os.environ.get("SUDO_USER")}
    with socket.socket(socket.AF_UNIX) as channel:
        channel.settimeout(seconds)
        try:
            with socket_path(folder) as path:
                channel.connect(str(path))
            channel.sendall(json.dumps(request).encode() + b"\n")
            line = channel.makefile("rb").readline()
        except (FileNotFoundError, ConnectionRefusedError):
            raise NotRunning(
                f"No daemon is running on {folder}. Start it: koopline-edge run {site_path}"
            ) from None
        except PermissionError:
            raise UserError(f"{folder} belongs to another user. Run this as the daemon's user.") from None
        except OSError:
            line = b""
    if not line:
        raise UserError(f"The daemon on {folder} did not answer within {seconds:g} s. See its log.")
    answer: Plain = json.loads(line)
    if "error" in answer:
        raise UserError(answer["error"])
    return answer
