"""The findings as tables in a terminal."""

from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table

from koopline_trainer.design import wording
from koopline_trainer.design.findings import Findings


def print_findings(findings: Findings) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    if findings.controls:
        console.print(
            _table(["Control", "Usual", "Set to", "Range in the data"], wording.control_rows(findings))
        )
    for response in findings.responses:
        console.print(f"{response.name}: {wording.objective(response)}", style="bold", soft_wrap=True)
        headings = ["", "Mean (90% interval)", "Standard deviation"]
        console.print(_table(headings, wording.outcome_rows(response)))
    if findings.selected_noises:
        console.print(f"Noises that matter: {', '.join(findings.selected_noises)}", soft_wrap=True)
    if findings.without_effect:
        console.print(f"No effect found: {wording.some_names(findings.without_effect)}", soft_wrap=True)
    for note in findings.notes:
        console.print(f"Note: {note}", soft_wrap=True)


def _table(headings: list[str], rows: Sequence[tuple[str, ...]]) -> Table:
    figures = (Column(heading, justify="right", overflow="fold") for heading in headings[1:])
    table = Table(Column(headings[0], overflow="fold"), *figures, box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*row)
    return table
