"""`koopline init`: drafts a line file from history files."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, echo

from koopline_trainer.commands.file_options import (
    Dates,
    Decimal,
    Encoding,
    Good,
    blamed_on_options,
    history_settings,
)

_KNOWN = "What you know, so that it is not guessed"


def init(
    history: Annotated[list[Path], Argument(metavar="HISTORY...", help="CSV, xlsx or Parquet exports.")],
    output: Annotated[Path, Option("--output", "-o", help="The line file to write.")] = Path("line.yaml"),
    force: Annotated[bool, Option("--force", help="Replace the line file if there is one.")] = False,
    name: Annotated[str | None, Option(help="The line's name.", rich_help_panel=_KNOWN)] = None,
    time: Annotated[str | None, Option(help="The time column.", rich_help_panel=_KNOWN)] = None,
    part: Annotated[str | None, Option(help="The part id's column.", rich_help_panel=_KNOWN)] = None,
    quality: Annotated[
        list[str] | None, Option(help="A quality index. Repeat the option for each.", rich_help_panel=_KNOWN)
    ] = None,
    timezone: Annotated[
        str, Option(help="The zone of times without an offset.", rich_help_panel=_KNOWN)
    ] = "UTC",
    dates: Dates = None,
    decimal: Decimal = None,
    encoding: Encoding = None,
    good: Good = None,
) -> None:
    """Draft a line file from exports."""
    from koopline_edge.commands.destination import check_destination
    from koopline_edge.config.line import Line
    from koopline_edge.errors import UserError
    from koopline_edge.files import write_atomically
    from koopline_trainer.history.drafting.draft import Known, draft_line

    check_destination(output, "-o", history)
    if output.exists() and not force:
        raise UserError(f"{output} exists. Name another file with -o, or replace it with --force.")
    settings = history_settings(dates=dates, decimal=decimal, encoding=encoding, good=good)
    with blamed_on_options():
        Line.model_validate({"name": name or "line", "timezone": timezone, "stages": [{"name": "all"}]})
    draft = draft_line(history, Known(name, time, part, quality or [], timezone, settings))
    write_atomically(output, draft.text.encode())
    for note in draft.notes:
        echo(note, err=True)
    line = draft.line
    echo(
        f"Wrote {output}. Stages: {len(line.stages)}. Signals: {len(line.signals)}. "
        f"Quality indices: {len(line.quality)}."
    )
    files = shlex.join(map(str, [output, *history]))
    echo(f"Check the guesses marked in it, then: koopline train {files} -o model.koop")
