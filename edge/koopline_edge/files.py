"""Writes a file so that a crash leaves the old content or the new, never a part of either."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from koopline_edge.errors import UserError


@contextmanager
def replacing(path: Path, mode: int = 0o666) -> Iterator[BinaryIO]:
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
        _sync(draft)
        draft.replace(path)
        # Some file systems cannot sync a folder, and the file is whole either way.
        with suppress(OSError):
            _sync(path.parent)
    except OSError as error:
        raise UserError(
            f"Cannot write {path}: {error.strerror}. Check the folder and its free space."
        ) from None
    finally:
        with suppress(OSError):
            draft.unlink()


def write_atomically(path: Path, content: bytes, mode: int = 0o666) -> None:
    with replacing(path, mode) as file:
        file.write(content)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
