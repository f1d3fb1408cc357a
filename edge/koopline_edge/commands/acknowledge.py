"""`koopline-edge acknowledge`."""

from typing import Annotated

import typer

from koopline_edge.commands.options import SiteFile

AlarmId = Annotated[str, typer.Argument(help="The alarm's id as `status` lists it, or its end, such as a12.")]


def acknowledge(site_file: SiteFile, alarm: AlarmId) -> None:
    """Say that an alarm has been seen. It stays active until its cause has gone."""
    from koopline_edge.control import ask

    ask(site_file, "acknowledge", {"alarm": alarm})
    print(f"Acknowledged {alarm}.")
