"""Writes an assessment as one HTML page."""

from pathlib import Path

from koopline_trainer.evaluation import charts
from koopline_trainer.evaluation.assessment import Assessment
from koopline_trainer.reporting import chart_style, write_page


def write_report(assessment: Assessment, path: Path) -> None:
    with chart_style():
        images = {
            "over_time": charts.over_time(assessment),
            "by_region": charts.by_region(assessment),
            "eigenvalues": charts.eigenvalues(assessment.model),
            "sensitivity": charts.sensitivity(assessment.model),
        }
    write_page(
        path,
        Path(__file__).with_name("report.html"),
        line=assessment.model.line,
        scores=assessment.scores,
        method=assessment.method,
        notes=assessment.notes,
        images=images,
        most_indices=charts.MOST_INDICES,
        most_signals=charts.MOST_SIGNALS,
    )
