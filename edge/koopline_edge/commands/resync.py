"""`koopline-edge resync`"""

from pathlib import Path
from typing import Annotated

import typer


def resync(
    site: Annotated[Path, typer.Argument(help="The site file of the running daemon.")],
    stage: Annotated[str, typer.Argument(help="The stage that takes its parts first in, first out.")],
    next_part: Annotated[
        str | None, typer.Option("--next", help="The part that will leave the stage next.")
    ] = None,
    waiting: Annotated[
        int | None,
        typer.Option(min=0, help="How many parts have left the stage before and not yet this one."),
    ] = None,
) -> None:
    """Bring a first-in, first-out queue back in step with the line."""
    from koopline_edge.control import ask

    ask(site, "resync", {"stage": stage, "next": next_part, "waiting": waiting})
    typer.echo(f"The queue for {stage} is back in step.")
