"""Refuses a file that cannot or must not be written, before the work for it is done."""

from collections.abc import Iterable
from pathlib import Path

from koopline_edge.errors import UserError


def check_destination(path: Path, option: str, others: Iterable[Path]) -> None:
    """`others` are the files that the command reads, or writes besides."""
    if path.is_dir() or not path.parent.is_dir():
        raise UserError(f"Cannot write {path}. Give {option} a file name in a folder that exists.")
    for other in others:
        if path.resolve() == other.resolve():
            raise UserError(f"{option} would overwrite {other}. Name another file.")
