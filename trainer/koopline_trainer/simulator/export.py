"""Writes a simulated history as the files that a plant would hand over."""

from pathlib import Path

import polars as pl
import yaml

from koopline_edge.files import write_atomically
from koopline_edge.times import format_times
from koopline_trainer.parts import Parts


def write_history(parts: Parts, folder: Path) -> tuple[Path, Path]:
    """Writes `line.yaml` and `history.csv`, a row for each part, and returns their paths."""
    line = parts.line
    columns: dict[str, object] = {}
    if line.time:
        columns[line.time] = format_times(parts.time[:, 0])
    if line.part:
        columns[line.part] = parts.ids
    columns |= zip(line.signals, parts.signals.T, strict=True)
    columns |= zip(line.quality, parts.readings.T, strict=True)
    table = pl.DataFrame(columns, nan_to_null=True).with_columns(pl.col(pl.Float64).round_sig_figs(7))
    described = yaml.safe_dump(
        line.model_dump(mode="json", exclude_defaults=True),
        sort_keys=False,
        allow_unicode=True,
        default_flow_style=None,
        width=120,
    )
    folder.mkdir(parents=True, exist_ok=True)
    line_path, history_path = folder / "line.yaml", folder / "history.csv"
    write_atomically(line_path, described.encode())
    write_atomically(history_path, table.write_csv().encode())
    return line_path, history_path
