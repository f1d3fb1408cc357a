"""The values that a line file lists as `missing`, such as the zero that a gauge sends when it drops out."""

from collections.abc import Iterable

import numpy as np

from koopline_edge.arrays import Floats
from koopline_edge.config.line import Line
from koopline_edge.events import BAD, label_code, label_text


def missing_table(line: Line, names: Iterable[str]) -> Floats:
    """A column of missing values for each name, padded with NaN. It has no rows if no name lists any."""
    described_as = {
        tag: signal
        for stage in line.stages
        if stage.track
        for name, signal in stage.signals.items()
        for tag in stage.track.own_tags(name)
    }
    listed = []
    for name in names:
        described = line.signals.get(name) or line.quality.get(name) or described_as.get(name)
        values = described.missing if described else []
        listed.append(
            [label_code(label_text(value)) for value in values] if name in line.text_tags else values
        )
    table = np.full((max(map(len, listed), default=0), len(listed)), np.nan)
    for column, values in enumerate(listed):
        table[: len(values), column] = values
    return table


def mark_missing(values: Floats, table: Floats) -> Floats:
    """A copy of `values` with BAD for each missing value. The last axes of the two must agree."""
    marked = values.astype(np.float64)
    for missing in table:
        marked[marked == missing] = BAD
    return marked
