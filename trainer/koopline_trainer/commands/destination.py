"""Refuses a file that cannot be written before the work for it is done."""

from pathlib import Path

from koopline_edge.errors import UserError


def check_destination(path: Path, option: str) -> None:
    if path.is_dir() or not path.parent.is_dir():
        raise UserError(f"Cannot write {path}. Give {option} a file name in a folder that exists.")
