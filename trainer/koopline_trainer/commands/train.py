"""`koopline train`."""

from enum import Enum
from pathlib import Path
from typing import Annotated

import typer


class Validation(str, Enum):
    FORWARD = "forward"
    SHUFFLED = "shuffled"


class Variant(str, Enum):
    DEFAULT = "default"
    SDK = "sdk"
    E_AEK = "e-aek"
    S_AEK = "s-aek"


class Cleaning(str, Enum):
    FAULTS = "faults"
    PAPER = "paper"
    NONE = "none"


def train(
    line: Annotated[Path, typer.Argument(help="The line file.")],
    history: Annotated[list[Path], typer.Argument(help="History files with signals and quality readings.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The model file to write.")] = Path(
        "model.koop"
    ),
    seed: Annotated[int, typer.Option(min=0, max=2**32, help="The same seed gives the same model.")] = 0,
    validation: Annotated[
        Validation,
        typer.Option(help="Try the model on later parts, or on parts drawn at random as papers do."),
    ] = Validation.FORWARD,
    variant: Annotated[
        Variant, typer.Option(help="The default ensemble, or one of the paper's models.")
    ] = Variant.DEFAULT,
    cleaning: Annotated[Cleaning, typer.Option(help="Which readings to discard.")] = Cleaning.FAULTS,
    effort: Annotated[float, typer.Option(min=0.01, max=100, help="Scales the length of training.")] = 1.0,
    latent: Annotated[
        int | None, typer.Option(min=1, max=256, help="The latent size of each network.")
    ] = None,
    elbow: Annotated[bool, typer.Option("--elbow", help="Choose the latent size by the elbow rule.")] = False,
    report: Annotated[
        Path | None,
        typer.Option(metavar="OUT.HTML", help="Where the report goes. By default, beside the model."),
    ] = None,
) -> None:
    """Fit a model to a line's history, calibrate it and write it as one file."""
    from rich.console import Console
    from rich.progress import Progress

    from koopline_edge.commands.destination import check_destination
    from koopline_edge.config.line import Line
    from koopline_edge.config.loading import load
    from koopline_edge.errors import UserError
    from koopline_edge.estimation.bundle import write_bundle
    from koopline_trainer.history import read_history
    from koopline_trainer.parts import collect_parts

    if elbow and latent:
        raise UserError("--latent and --elbow both set the latent size. Give one of them.")
    check_destination(output, "-o", [line, *history])
    report = report or output.with_suffix(".report.html")
    check_destination(report, "--report", [line, *history, output])
    described = load(line, Line)
    if not described.quality:
        raise UserError(f"{line} has nothing to estimate. List what is measured under a stage's `quality:`.")
    records = read_history(described, history, need_quality=True)
    parts = collect_parts(described, records.events())
    for note in records.notes:
        typer.echo(note, err=True)

    # Importing torch takes seconds, so mistakes in the files are reported first.
    from koopline_trainer.evaluation.assessment import assess_training
    from koopline_trainer.evaluation.report import write_report
    from koopline_trainer.evaluation.summary import verdicts
    from koopline_trainer.training import Options, calibrate, fit

    options = Options(seed, validation.value, variant.value, cleaning.value, effort, latent, elbow)
    with Progress(console=Console(stderr=True)) as bar:
        task = bar.add_task(f"Training on {len(parts):,} parts", total=1)
        try:
            trained = calibrate(fit(parts, options, lambda done: bar.update(task, completed=done)))
        except UserError as error:
            raise UserError(f"{', '.join(map(str, history))}: {error}") from None
    for note in trained.notes:
        typer.echo(note, err=True)
    write_bundle(trained.bundle, output)
    assessment = assess_training(
        trained.bundle, trained.parts, trained.held_out, [*records.notes, *trained.notes]
    )
    write_report(assessment, report)
    typer.echo("\n".join(verdicts(assessment.scores)))
    typer.echo(f"Wrote model {trained.bundle.id} to {output}, and its report to {report}.")
