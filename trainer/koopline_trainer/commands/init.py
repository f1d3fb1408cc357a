"""`koopline init`: drafts a line file from history files."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option, echo

_KNOWN = "What you know, so that it is not guessed"
_FILES = "For files that leave it open"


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
    dates: Annotated[
        Literal["day-first", "month-first", "year-first"] | None,
        Option(help="How to read 01/02/2024.", rich_help_panel=_FILES),
    ] = None,
    decimal: Annotated[
        Literal["point", "comma"] | None, Option(help="The decimal mark.", rich_help_panel=_FILES)
    ] = None,
    encoding: Annotated[str | None, Option(help="Such as shift_jis.", rich_help_panel=_FILES)] = None,
    good: Annotated[
        list[str] | None,
        Option(help="A quality code that means good. Repeat the option for each.", rich_help_panel=_FILES),
    ] = None,
) -> None:
    """Draft a line file from exports."""
    from pydantic import ValidationError

    from koopline_edge.config.line import Line
    from koopline_edge.errors import UserError
    from koopline_edge.files import write_atomically
    from koopline_trainer.history.drafting.draft import Known, draft_line

    if output.exists() and any(path.exists() and output.samefile(path) for path in history):
        raise UserError(f"{output} is one of the history files. Name another file with -o.")
    if output.exists() and not force:
        raise UserError(f"{output} exists. Name another file with -o, or replace it with --force.")
    settings = {"dates": dates, "decimal": decimal, "encoding": encoding, "good": good or []}
    try:
        checked = Line.model_validate(
            {"name": name or "line", "timezone": timezone, "history": settings, "stages": [{"name": "all"}]}
        )
    except ValidationError as invalid:
        error = invalid.errors()[0]
        option = [step for step in error["loc"] if isinstance(step, str)][-1]
        raise UserError(f"--{option}: {error['msg'].removeprefix('Value error, ')}.") from None
    draft = draft_line(history, Known(name, time, part, quality or [], timezone, checked.history))
    write_atomically(output, draft.text.encode())
    for note in draft.notes:
        echo(note, err=True)
    line = draft.line
    echo(
        f"Wrote {output}. Stages: {len(line.stages)}. Signals: {len(line.signals)}. "
        f"Quality indices: {len(line.quality)}."
    )
    echo(
        f"Check the guesses marked in it, then: koopline train {output} {' '.join(map(str, history))} -o model.koop"
    )
