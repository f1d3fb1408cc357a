"""`koopline evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from koopline_edge.commands.app import collect_garbage_rarely
from koopline_edge.commands.options import AsJson


def evaluate(
    model: Annotated[Path, typer.Argument(metavar="MODEL.KOOP", help="The trained model.")],
    history: Annotated[
        list[Path],
        typer.Argument(metavar="HISTORY...", help="Files with readings, later than the training history."),
    ],
    report: Annotated[
        Path | None, typer.Option(metavar="OUT.HTML", help="Also write a report with charts.")
    ] = None,
    gauge_delay: Annotated[
        float, typer.Option(min=0, max=1e9, metavar="SECONDS", help="How long readings take to arrive.")
    ] = 0.0,
    read_every: Annotated[
        int,
        typer.Option(min=0, metavar="N", help="Feed back one reading in N, or none with 0. All are scored."),
    ] = 1,
    as_json: AsJson = False,
) -> None:
    """Score a model's estimates on a history, beside the mean, the last reading and the gauge's average."""
    import msgspec
    import numpy as np

    from koopline_edge.commands.destination import check_destination
    from koopline_edge.errors import UserError
    from koopline_edge.estimation.bundle import read_bundle
    from koopline_edge.estimation.model import Model
    from koopline_trainer.evaluation.assessment import assess
    from koopline_trainer.evaluation.summary import figures, verdicts
    from koopline_trainer.history import read_history
    from koopline_trainer.parts import collect_parts

    if report:
        check_destination(report, "--report", [model, *history])
    loaded = Model(read_bundle(model), "cpu")
    records = read_history(loaded.line, history, need_quality=False)
    parts = collect_parts(loaded.line, records.events())
    if np.isnan(parts.readings).all():
        raise UserError(
            f"{', '.join(map(str, history))}: there is no reading of {' or '.join(list(loaded.line.quality)[:3])} to "
            "score against. Give a history with readings, or use koopline replay to see the estimates alone."
        )
    collect_garbage_rarely()
    assessment = assess(loaded, parts, gauge_delay=gauge_delay, read_every=read_every)
    for note in [*records.notes, *assessment.notes]:
        typer.echo(note, err=True)
    if as_json:
        typer.echo(msgspec.json.format(msgspec.json.encode(assessment.scores)).decode())
    else:
        typer.echo(
            "\n".join([assessment.method, "", *verdicts(assessment.scores), "", *figures(assessment.scores)])
        )
    if report:
        from koopline_trainer.evaluation.report import write_report

        write_report(assessment, report)
        typer.echo(f"Wrote the report to {report}.", err=True)
