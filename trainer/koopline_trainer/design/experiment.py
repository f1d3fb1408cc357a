"""Turns a table into the columns and readings of a study, and says what it had to leave out."""

import difflib
from collections import Counter
from dataclasses import dataclass

import numpy as np
import polars as pl

from koopline_edge.arrays import Bools, Floats
from koopline_edge.errors import UserError
from koopline_trainer.design.collinearity import Tie, find_ties
from koopline_trainer.design.factors import Column, Factors
from koopline_trainer.design.request import Request, Response
from koopline_trainer.history.headers import match_names

MOST_ROWS = 50_000
MOST_VALUES = 10_000_000
MOST_CANDIDATES = 1000
MOST_LEVELS = 30
_MOST_CODES = 12


@dataclass(frozen=True)
class Experiment:
    """`readings` has an array for each response, with a column for each repeat and NaN for no reading.

    `gaps` marks the values of `factors` that were missing and now hold their column's mean.
    """

    factors: Factors
    readings: list[Floats]
    gaps: Bools
    ties: list[Tie]
    notes: list[str]


def prepare(table: pl.DataFrame, request: Request) -> Experiment:
    table = _as_named(table, request)
    notes: list[str] = []
    most_rows = min(MOST_ROWS, MOST_VALUES // (len(request.controls) + len(request.noises)))
    if table.height > most_rows:
        notes.append(f"A random {most_rows:,} of the {table.height:,} rows were used.")
        table = table[np.sort(np.random.default_rng(request.seed).choice(table.height, most_rows, False))]
    readings = [_readings(table, response, notes) for response in request.responses]
    measured = np.isfinite(np.hstack(readings)).sum(axis=1) > 0
    if not measured.all():
        notes.append(f"{np.sum(~measured):,} of {table.height:,} rows have no reading and were left out.")
        table, readings = table.filter(measured), [values[measured] for values in readings]

    controls = _usable({name: _numbers(table[name], notes) for name in request.controls}, "Control", notes)
    designed = all(len(_levels(values)) <= min(7, table.height / 1.5) for values in controls.values())
    _check_enough_rows(readings, len(controls) + len(request.noises), designed)
    if not controls:
        raise UserError(" ".join(["No control is left to set.", *notes]))
    columns = [_standardised(name, values, is_control=True) for name, values in controls.items()]
    control_values = np.nan_to_num(np.column_stack([values for _, values in columns]))
    for name in request.noises:
        columns += _noise_columns(table[name], control_values, notes)

    values = np.column_stack([values for _, values in columns])
    gaps = np.isnan(values)
    factors = Factors(tuple(column for column, _ in columns), np.nan_to_num(values, copy=False), designed)
    kept, ties = find_ties(factors, gaps, notes)
    factors = Factors(tuple(factors.columns[index] for index in kept), factors.values[:, kept], designed)
    if not factors.control_count:
        raise UserError(" ".join(["No control is left to set.", *notes]))
    return Experiment(factors, readings, gaps[:, kept], ties, notes)


def _as_named(table: pl.DataFrame, request: Request) -> pl.DataFrame:
    """The columns of the request, under the names that it gives them."""
    if not request.controls:
        raise UserError("--controls names no column.")
    if len(request.controls) + len(request.noises) > MOST_CANDIDATES:
        raise UserError(f"At most {MOST_CANDIDATES:,} controls and noises can be screened. Name fewer.")
    names = [name for response in request.responses for name in response.columns]
    asked = Counter([*names, *request.controls, *request.noises])
    found = match_names(asked, table.columns)
    for name, uses in asked.items():
        if name not in found:
            close = difflib.get_close_matches(name, table.columns, n=1)
            remedy = f"Did you mean {close[0]!r}?" if close else f"It has {', '.join(table.columns[:20])}."
            raise UserError(f"There is no column {name!r}. {remedy}")
        if uses > 1:
            raise UserError(f"{name!r} is named twice. A column is one response, control or noise.")
    for name in request.limits.keys() - request.controls:
        raise UserError(f"--limit names {name!r}, which is not among --controls.")
    return pl.DataFrame({name: table[column] for name, column in found.items()})


def _check_enough_rows(readings: list[Floats], candidates: int, designed: bool) -> None:
    needed = max(6, min(candidates + 1 if designed else 2 * candidates + 3, 30))
    found = min(
        np.sum(np.isfinite(values) if designed else np.isfinite(values).any(axis=1)) for values in readings
    )
    if found < needed:
        raise UserError(
            f"Too few rows: {found} have a reading, and this needs at least {needed}. "
            "Add rows, or name fewer controls and noises."
        )


def _readings(table: pl.DataFrame, response: Response, notes: list[str]) -> Floats:
    readings = np.column_stack([_numbers(table[name], notes) for name in response.columns])
    if not np.isfinite(readings).any():
        raise UserError(f"The response {response.name} has no values. Name the column with the readings.")
    if np.isfinite(readings).sum() > 5 and len(_levels(readings)) == 1:
        raise UserError(f"The response {response.name} never changes, so nothing can be learnt about it.")
    ranges = [levels[[0, -1]] for levels in map(_levels, readings.T) if len(levels)]
    if len(ranges) > 1:
        lows, highs = np.transpose(ranges)
        # Repeats under opposite noise conditions may not overlap either, but they are named alike.
        if lows.max() > highs.min() and len({name[0] for name in response.columns}) > 1:
            raise UserError(
                f"{response.name} would be read as repeats of one response, but their ranges do not overlap. "
                "For different responses, give each its own --response."
            )
        notes.append(f"{', '.join(response.columns)} were read as repeats of one response.")
    return readings


def _numbers(series: pl.Series, notes: list[str]) -> Floats:
    """With NaN for no value."""
    if not series.dtype.is_numeric() and series.count():
        raise UserError(
            f"Column {series.name!r} is not numbers: it holds {str(series.drop_nulls()[0])!r}. "
            "Code the levels of a control as numbers. Only a noise may be categorical."
        )
    values = series.cast(pl.Float64).to_numpy(writable=True)
    if np.isfinite(values).sum() >= 50:
        # One fault code such as −9999 would outweigh every other row, and stretch the range searched.
        low, high = np.nanquantile(values, [0.03, 0.97])
        wild = np.abs(values - (low + high) / 2) > 10 * (high - low)
        if high > low and wild.any():
            notes.append(
                f"{series.name}: {wild.sum()} wild values, such as {values[wild][0]:g}, count as missing."
            )
            values[wild] = np.nan
    return values


def _levels(values: Floats) -> Floats:
    return np.unique(values[np.isfinite(values)])


def _usable(columns: dict[str, Floats], role: str, notes: list[str]) -> dict[str, Floats]:
    usable = {}
    for name, values in columns.items():
        levels = _levels(values)
        if not len(levels) or np.isnan(values).mean() > 0.5:
            notes.append(f"{role} {name} is missing in most rows and was left out.")
        elif np.ptp(levels) <= 1e-9 * np.abs(levels).max():
            notes.append(f"{role} {name} never moved (constant at {levels[0]:g}), so its effect is unknown.")
        else:
            usable[name] = values
    return usable


def _standardised(
    name: str, values: Floats, is_control: bool = False, level: str | None = None, optional: bool = False
) -> tuple[Column, Floats]:
    column = Column(name, is_control, float(np.nanmean(values)), float(np.nanstd(values)), level, optional)
    return column, (values - column.centre) / column.scale


def _noise_columns(series: pl.Series, controls: Floats, notes: list[str]) -> list[tuple[Column, Floats]]:
    name = series.name
    if not series.dtype.is_numeric():
        return _indicators(name, series.cast(pl.String).fill_null("(blank)"), notes)
    columns = []
    for values in _usable({name: _numbers(series, notes)}, "Noise", notes).values():
        columns.append(_standardised(name, values))
        if _may_be_codes(values, controls):
            for code in _levels(values):
                indicator = np.where(np.isnan(values), np.nan, values == code)
                columns.append(_standardised(name, indicator, level=f"{code:.0f}", optional=True))
    return columns


def _indicators(name: str, labels: pl.Series, notes: list[str]) -> list[tuple[Column, Floats]]:
    counts = Counter(labels)
    if len(counts) == 1:
        notes.append(f"Noise {name} never moved (always {labels[0]}), so its effect is unknown.")
        return []
    common = sorted(label for label, count in counts.most_common(MOST_LEVELS) if count > 1)
    if len(common) < len(counts):
        notes.append(
            f"Noise {name}: the rarest {len(counts) - len(common)} of {len(counts)} levels count as one."
        )
    levels = common[1:] if len(counts) == len(common) == 2 else common
    return [_standardised(name, (labels == level).to_numpy().astype(float), level=level) for level in levels]


def _may_be_codes(values: Floats, controls: Floats) -> bool:
    """Whether a numeric noise may be a supplier's or machine's number, whose order means nothing.

    The controls must vary at every level: at the centre points of a design they do not, and a level of its own
    there would take up their curvature.
    """
    levels = _levels(values)
    if not 3 <= len(levels) <= _MOST_CODES or np.any(levels != np.abs(levels).round()):
        return False
    return all(controls[values == level].var(axis=0).mean() > 0.5 for level in levels)
