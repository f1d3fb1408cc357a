"""The features of a history's parts, built by the code that builds them on the line."""

from collections.abc import Iterator

import numpy as np

from koopline_edge.arrays import Floats, Ints
from koopline_edge.estimation.features import Features, SignalModel
from koopline_trainer.parts import Parts

_CHUNK = 8192


def feature_chunks(model: SignalModel, parts: Parts) -> Iterator[tuple[slice, list[Floats]]]:
    """Successive rows and their features by stage. At a stage that a part never left, it has the usual ones."""
    builder = Features(model)
    for start in range(0, len(parts), _CHUNK):
        rows = slice(start, min(start + _CHUNK, len(parts)))
        signals, features = parts.signals[rows].copy(), []
        for stage, own in enumerate(model.line.signal_columns):
            signals[:, own] = builder.encode(stage, signals[:, own])
            signals[:, own] = model.usual.fill(stage, signals)[:, own]
            left = parts.left[rows, stage]
            built = model.steady(signals[:, own])
            built[left] = builder.extend(stage, signals[left, own], parts.time[rows, stage][left])
            features.append(built)
        yield rows, features


def part_features(model: SignalModel, parts: Parts, rows: Ints | None = None) -> list[Floats]:
    """Features by stage, of every part or of the given rows in rising order."""
    wanted = np.ones(len(parts), bool) if rows is None else np.isin(np.arange(len(parts)), rows)
    chunks = [[own[wanted[span]] for own in features] for span, features in feature_chunks(model, parts)]
    return [np.concatenate(stage) for stage in zip(*chunks, strict=True)]
