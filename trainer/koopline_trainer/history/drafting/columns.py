"""Guesses what each tag is, from its name and its values. Every guess carries its reason."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from koopline_edge.arrays import Floats
from koopline_trainer.history.drafting import names
from koopline_trainer.history.drafting.survey import Survey

Use = Literal["signal", "quality", "id", "counter", "running", "setpoint", "out"]

_MAX_CATEGORIES = 50
# A gauge may read as many as every second part.
_SPARSE = 0.55
_DROPOUT_VALUES = (0, -1, -99, -999, 999, -9999, 9999, -32768, 32767, 65535)
_COMPARED_ROWS = 20_000


@dataclass
class Column:
    name: str
    use: Use
    reason: str
    # What goes after its name in the line file.
    keys: dict[str, Any] = field(default_factory=dict)

    def leave_out(self, reason: str) -> None:
        self.use, self.reason = "out", reason


def guess_columns(survey: Survey, quality: Collection[str], by_tags: bool) -> list[Column]:
    """`quality` names the quality indices if the user did. `by_tags` is for a log in which no row is a part."""
    values: dict[str, Floats] = {}
    for block in survey.blocks:
        for name, found in block.values.items():
            values[name] = max(found[np.isfinite(found)], values.get(name, np.empty(0)), key=len)
    usual_count = np.percentile([len(found) for found in values.values()], 75)
    own_pace = {name for block in survey.blocks if block.own_pace for name in block.values}
    columns = []
    for name in survey.homes:
        is_text = name in survey.reading.text_tags
        column = None if name in quality else _not_a_measure(name, values[name], is_text, by_tags)
        if column is None:
            is_sparse = name not in own_pace and len(values[name]) < _SPARSE * usual_count
            reason = "named with --quality" if name in quality else None
            reason = reason if quality else _why_quality(survey, name, is_sparse)
            column = Column(name, "quality", reason) if reason and not is_text else _signal(name, is_text)
            if survey.units[name]:
                column.keys["unit"] = survey.units[name]
            if not is_text and (dropouts := _dropouts(values[name], column.use == "quality")):
                column.keys["missing"] = dropouts
        columns.append(column)
    _pair_setpoints(columns, values, quality)
    amounts = [column for column in columns if column.use == "signal" and "categorical" not in column.keys]
    if len(amounts) > 1 and all(column.use != "quality" for column in columns):
        amounts[-1].use, amounts[-1].reason = "quality", "guess: only because it is the last column"
        del amounts[-1].keys["role"]
    return columns


def _not_a_measure(name: str, values: Floats, is_text: bool, by_tags: bool) -> Column | None:
    words, distinct = names.words(name), np.unique(values)
    whole = bool((distinct % 1 == 0).all())
    if by_tags and names.RUNNING.search(words) and {*distinct[:3].tolist()} <= {0, 1}:
        return Column(name, "running", "guess from its name")
    if len(distinct) < 2:
        return Column(name, "out", "is constant" if len(distinct) else "has no values")
    rises = len(distinct) > 20 and (np.diff(values) >= 0).mean() > 0.995
    if by_tags and whole and names.COUNTER.search(words) and (rises or len(distinct) == 2):
        return Column(name, "counter", "guess from its name")
    if whole and names.IDENTIFIER.search(words) and not names.PRODUCT.search(words):
        if by_tags and len(distinct) > 20 and not words.endswith(("batch", "lot")):
            return Column(name, "id", "guess from its name")
        if not is_text or len(distinct) > _MAX_CATEGORIES:
            return Column(name, "out", "looks like an id or a lot number, which will not come again")
    if is_text and len(distinct) > min(_MAX_CATEGORIES, max(len(values) / 3, 5)):
        return Column(name, "out", f"has {len(distinct):,} different texts, too many for categories")
    if rises and whole and np.median(np.diff(distinct)) == 1:
        return Column(name, "out", "only counts up")
    return None


def _why_quality(survey: Survey, name: str, is_sparse: bool) -> str | None:
    words = names.words(name)
    if names.NOISE.search(words) or names.PRODUCT.search(words):
        return None
    if is_sparse:
        return "guess: few rows have it"
    if names.QUALITY.search(words) and not names.CONTROL.search(words):
        return "guess from its name"
    home = survey.homes[name]
    neighbours = [other for other, path in survey.homes.items() if path == home]
    if names.LAB_FILE.search(names.words(home.stem)) and 2 * len(neighbours) <= len(survey.homes):
        return "guess from its file's name"
    return None


def _signal(name: str, is_text: bool) -> Column:
    words = names.words(name)
    if is_text or names.PRODUCT.search(words):
        return Column(name, "signal", "guess: its values are names", {"role": "noise", "categorical": True})
    if names.NOISE.search(words):
        return Column(name, "signal", "guess from its name", {"role": "noise"})
    if (names.CONTROL.search(words) or names.SETPOINT.search(words)) and not names.UNCONTROLLED.search(words):
        return Column(name, "signal", "guess from its name", {"role": "control"})
    return Column(name, "signal", "guess", {"role": "state"})


def _dropouts(values: Floats, is_gauge: bool) -> list[int]:
    """Round values that recur far from all others. A signal's zero is more likely a stop, and stays."""
    found = []
    others = values[~np.isin(values, _DROPOUT_VALUES)]
    if len(np.unique(others[:_COMPARED_ROWS])) > 10:
        low, high = np.percentile(others, [10, 90])
        for value in _DROPOUT_VALUES if is_gauge else _DROPOUT_VALUES[2:]:
            if (values == value).sum() >= 3 and max(low - value, value - high) > high - low:
                found.append(value)
    return found


def _pair_setpoints(columns: list[Column], values: dict[str, Floats], quality: Collection[str]) -> None:
    """A tag like `TempSP` beside `Temp` makes that a control, or gives a quality index its target."""

    def stem(column: Column) -> str:
        return " ".join(names.ACTUAL.sub("", names.SETPOINT.sub("", names.words(column.name))).split())

    setpoints = [c for c in columns if names.SETPOINT.search(names.words(c.name)) and c.name not in quality]
    of_stem = {stem(column): column for column in setpoints if len(values[column.name])}
    for column in columns:
        setpoint = of_stem.get(stem(column))
        if setpoint is None or setpoint is column or column.use not in ("signal", "quality"):
            continue
        if column.use == "quality":
            column.keys["target"] = float(f"{np.median(values[setpoint.name]):.6g}")
            setpoint.leave_out(f"gives the target of {column.name}")
        else:
            column.keys |= {"role": "control", "setpoint": setpoint.name}
            column.reason, setpoint.use = "guess: it has a setpoint", "setpoint"


def leave_out_repeats(columns: list[Column], aligned: dict[str, Floats]) -> None:
    """Leaves out copies of a column, and inputs that are a quality index in another guise."""
    kept = [column for column in columns if column.use in ("quality", "signal") and column.name in aligned]
    # Of two that are the same, the quality index stays, or else the one with more values.
    kept.sort(key=lambda column: (column.use != "quality", np.isnan(aligned[column.name]).sum()))
    table = np.column_stack([aligned[column.name] for column in kept])
    correlation = _correlations(table[:: len(table) // _COMPARED_ROWS + 1])
    for later, column in enumerate(kept):
        for earlier in np.flatnonzero(np.abs(correlation[later, :later]) > 0.5).tolist():
            original, (one, other) = kept[earlier], table[:, [earlier, later]].T
            both = ~np.isnan(one + other)
            same = (one[both] == other[both]).mean()
            # A few cells may have been mended in one copy only, and a copy may be in another unit.
            nearly = same > 0.95 and len(np.unique(one[both])) > 2
            rescaled = abs(correlation[later, earlier]) > 0.9995 and column.use == "signal"
            if original.use == "quality" and (same == 1 or nearly or rescaled):
                column.leave_out(f"repeats the quality index {original.name}")
                break
            if original.use == "signal" and same == 1:
                column.leave_out(f"is a duplicate of {original.name}")
                break


def _correlations(table: Floats) -> Floats:
    """Between each pair of columns, over the rows that have both. Zero where those are too few to tell."""
    present = (~np.isnan(table)).astype(float)
    filled = np.nan_to_num(table)
    centred = (filled - filled.sum(axis=0) / np.maximum(present.sum(axis=0), 1)) * present
    count, sums = present.T @ present, centred.T @ present
    spread = count * ((centred**2).T @ present) - sums**2
    scale = np.sqrt(np.maximum(spread * spread.T, 0))
    enough = (count >= 8) & (scale > 0)
    correlation: Floats = np.divide(
        count * (centred.T @ centred) - sums * sums.T, scale, np.zeros_like(scale), where=enough
    )
    return correlation
