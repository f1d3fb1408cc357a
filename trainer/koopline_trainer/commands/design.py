"""`koopline design`: robust parameter design from a table."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from koopline_trainer.commands.file_options import Decimal, Encoding, history_settings

_AIMS = "Aims"
_SEARCH = "Search"


def design(
    data: Annotated[Path, Argument(metavar="DATA", help="A table with a row for each run, batch or part.")],
    response: Annotated[
        list[str],
        Option(
            metavar="Y",
            help="The column to improve. Y1,Y2,Y3 are repeats of one run. Repeat the option for more responses.",
        ),
    ],
    controls: Annotated[list[str], Option(metavar="A,B", help="Columns that can be set.")],
    noise: Annotated[
        list[str] | None, Option(metavar="Z", help="Columns that cannot be set: numbers or categories.")
    ] = None,
    target: Annotated[
        list[str] | None,
        Option(metavar="T", help="The mean wanted. For several responses one each, as in 13,min."),
    ] = None,
    goal: Annotated[Literal["min", "max"] | None, Option(help="Push the response down or up.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON in place of tables.")] = False,
    report: Annotated[Path | None, Option(help="Write an HTML report with the surfaces.")] = None,
    objective: Annotated[
        Literal["on-target", "weighted", "snr"] | None,
        Option(
            help="Hold the mean on target, weigh it against the variance, or use a signal-to-noise ratio.",
            rich_help_panel=_AIMS,
        ),
    ] = None,
    alpha: Annotated[
        float | None,
        Option(
            min=0, max=1, help="The variance's share of a weighted objective: 0.5.", rich_help_panel=_AIMS
        ),
    ] = None,
    weight: Annotated[
        list[str] | None, Option(metavar="W,W", help="A weight for each response.", rich_help_panel=_AIMS)
    ] = None,
    require: Annotated[
        list[str] | None,
        Option(metavar="'Y<=V'", help="Bound the mean of a response, with <= or >=.", rich_help_panel=_AIMS),
    ] = None,
    limit: Annotated[
        list[str] | None,
        Option(metavar="A=LOW:HIGH", help="Narrow the range of a control.", rich_help_panel=_AIMS),
    ] = None,
    threshold: Annotated[
        float | None,
        Option(help="Stop at this variance, or this ratio with --objective snr.", rich_help_panel=_SEARCH),
    ] = None,
    generations: Annotated[int, Option(min=1, help="Stop after this many.", rich_help_panel=_SEARCH)] = 50,
    patience: Annotated[
        int, Option(min=1, help="Stop after this many generations without progress.", rich_help_panel=_SEARCH)
    ] = 6,
    seed: Annotated[
        int, Option(min=0, help="For the search and the bootstrap.", rich_help_panel=_SEARCH)
    ] = 0,
    decimal: Decimal = None,
    encoding: Encoding = None,
) -> None:
    """Find the controls that matter, and settings that hold a response steady against noise."""
    import msgspec

    from koopline_edge.commands.destination import check_destination
    from koopline_edge.errors import UserError
    from koopline_trainer.design import request as asked
    from koopline_trainer.design.console import print_findings
    from koopline_trainer.design.findings import summarise
    from koopline_trainer.design.study import run_study
    from koopline_trainer.history.tables import read_table

    if alpha is not None and (goal or objective not in (None, "weighted")):
        raise UserError("--alpha belongs to --objective weighted, with a --target.")
    if report:
        check_destination(report, "--report", [data])
    table = read_table(data, history_settings(decimal=decimal, encoding=encoding))
    known = set(table.columns)
    columns = [asked.column_names([option], known) for option in response]
    responses = asked.parse_responses(columns, target or [], goal, weight or [])
    request = asked.Request(
        responses=asked.with_requirements(responses, require or [], known),
        controls=asked.column_names(controls, known),
        noises=asked.column_names(noise or [], known),
        objective=objective if alpha is None else "weighted",
        alpha=0.5 if alpha is None else alpha,
        limits=asked.parse_limits(limit or []),
        threshold=threshold,
        generations=generations,
        patience=patience,
        seed=seed,
    )
    try:
        study = run_study(table, request)
    except UserError as error:
        raise UserError(f"{data}: {error}") from error
    findings = summarise(study)
    if report:
        from koopline_trainer.design.report import write_report

        write_report(report, data.name, study, findings)
    if as_json:
        print(msgspec.json.format(msgspec.json.encode(findings).decode()))
    else:
        print_findings(findings)
