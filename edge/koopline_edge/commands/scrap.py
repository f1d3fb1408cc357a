"""`koopline-edge scrap`"""

from pathlib import Path
from typing import Annotated

import typer


def scrap(
    site: Annotated[Path, typer.Argument(help="The site file of the running daemon.")],
    part: Annotated[str, typer.Argument(help="The id of the part that was taken off the line.")],
) -> None:
    """Say that a part was taken off the line, so that no later stage waits for it."""
    from koopline_edge.control import ask

    ask(site, "scrap", {"part": part})
    typer.echo(f"Part {part} is scrapped.")
