"""`koopline-edge shelve` and `koopline-edge unshelve`."""

from typing import Annotated

import typer

from koopline_edge.commands.acknowledge import AlarmId
from koopline_edge.commands.options import SiteFile
from koopline_edge.errors import UserError


def shelve(
    site_file: SiteFile,
    alarm: AlarmId,
    duration: Annotated[str, typer.Option("--for", help="How long, such as 30min or 2h.")] = "1h",
) -> None:
    """Set an alarm aside for a time, together with any that come again from the same cause."""
    from koopline_edge.config.fields import to_seconds
    from koopline_edge.control import ask

    try:
        seconds = to_seconds(duration)
    except ValueError as error:
        raise UserError(f"--for {duration}: {error}.") from None
    ask(site_file, "shelve", {"alarm": alarm, "seconds": seconds})
    print(f"Shelved {alarm} for {duration}.")


def unshelve(site_file: SiteFile, alarm: AlarmId) -> None:
    """Bring a shelved alarm back before its time is up."""
    from koopline_edge.control import ask

    ask(site_file, "unshelve", {"alarm": alarm})
    print(f"Unshelved {alarm}.")
