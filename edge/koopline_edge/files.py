"""Writes a file so that a crash leaves the old content or the new, never a part of either."""

import os
from pathlib import Path

from koopline_edge.errors import UserError


def write_atomically(path: Path, content: bytes, mode: int = 0o666) -> None:
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with open(draft, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        if draft.exists():
            draft.unlink()
        raise UserError(
            f"Cannot write {path}: {error.strerror}. Check the folder and its free space."
        ) from None
