"""An assessment as plain text for the terminal."""

from koopline_trainer.evaluation.scores import IndexScore, Scores


def verdicts(scores: Scores) -> list[str]:
    return [f"{index.name}: {index.text}" for index in scores.quality]


def figures(scores: Scores) -> list[str]:
    header = [
        "root mean square error",
        "readings",
        "Koopline",
        "signals alone",
        "mean",
        "last reading",
        "gauge average",
    ]
    rows = [[*header, "90% interval covers"], *map(_row, scores.quality)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]) for name, *cells in rows]
    lines.append("")
    lines += [
        f"{index.name}: of {out.caught + out.missed:,} parts out of limits, {out.caught:,} caught and "
        f"{out.missed:,} missed; {out.falsely_flagged:,} falsely flagged."
        for index in scores.quality
        if (out := index.out_of_limits)
    ]
    for stage, shares in scores.status.items():
        lines.append(
            f"{stage}: " + ", ".join(f"{share:.1%} {status}" for status, share in shares.items() if share)
        )
    return lines


def _row(index: IndexScore) -> list[str]:
    errors = index.errors
    sizes = (errors.koopline, errors.signals_alone, errors.mean, errors.last_reading, errors.gauge_average)
    coverage = "-" if index.coverage is None else f"{index.coverage:.1%}"
    return [
        index.name,
        f"{index.readings:,}",
        *("-" if size is None else f"{size:.4g}" for size in sizes),
        coverage,
    ]
