"""Puts the guesses together as the text of a line file."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
import yaml

from koopline_edge.arrays import Floats, Times
from koopline_edge.config.history import HistorySettings
from koopline_edge.config.line import Line
from koopline_edge.errors import UserError
from koopline_edge.times import SECOND
from koopline_trainer.history.blocks import Block, Reading
from koopline_trainer.history.drafting import names
from koopline_trainer.history.drafting.columns import Column, guess_columns, leave_out_repeats
from koopline_trainer.history.drafting.delays import transport_lag
from koopline_trainer.history.drafting.stages import StageDraft, guess_stages
from koopline_trainer.history.drafting.survey import Survey, ids_move_on, survey
from koopline_trainer.history.joining import join_blocks, sampled_at, shared_times, standing_at

_MAX_ROWS = 40_000


@dataclass(frozen=True)
class Known:
    """What the user has said, so that it need not be guessed."""

    name: str | None = None
    time: str | None = None
    part: str | None = None
    quality: Sequence[str] = ()
    timezone: str = "UTC"
    settings: HistorySettings = field(default_factory=HistorySettings)


@dataclass(frozen=True)
class Draft:
    text: str
    line: Line
    notes: list[str]


def draft_line(paths: Sequence[Path], known: Known) -> Draft:
    found = survey(paths, known.settings, known.timezone, known.time, known.part)
    if unknown := [name for name in known.quality if name not in found.homes]:
        raise UserError(f"{paths[0]} has no values for {unknown[0]}. Check the name given with --quality.")
    pace = _pace_of_log(found)
    columns = guess_columns(found, known.quality, by_tags=pace is not None)
    if all(column.use not in ("signal", "quality") for column in columns):
        raise UserError(f"{paths[0]} has no column that varies and is a measure. Export a longer history.")
    time, aligned = _aligned(found, columns, pace)
    leave_out_repeats(columns, aligned)
    stages = guess_stages(found, columns)
    if not stages[0].track and time is not None and (pace or not found.part):
        _propose_delays(stages, time, aligned, always=pace is not None)
    text = "\n".join(
        [*_head(paths, known, found, columns), *_stage_lines(stages), *_left_out(found, columns), ""]
    )
    return Draft(text, Line.model_validate(yaml.safe_load(text)), found.reading.notes)


def _pace_of_log(found: Survey) -> int | None:
    """How often the busier tags are logged, if the files are logs of tags and not rows of parts."""
    # A lab's file may name parts beside a log that does not.
    unnamed = [block for block in found.blocks if block.part is None]
    longest = max(unnamed or found.blocks, key=len)
    if (
        longest.time is None
        or not unnamed
        or sum(len(block.values) for block in unnamed) * 2 < len(found.homes)
    ):
        return None
    logs = [block.time for block in found.blocks if block.own_pace and block.time is not None]
    has_counter = any(
        names.COUNTER.search(names.words(name))
        and 20 < len(np.unique(values)) < len(values) / 2
        and (np.diff(values) >= 0).mean() > 0.995
        for block in found.blocks
        for name, values in block.values.items()
    )
    hands_over = ids_move_on(
        pl.Series(name, values, nan_to_null=True)
        for block in unnamed
        for name, values in block.values.items()
    )
    if not (has_counter or hands_over) and not (longest.own_pace and shared_times(logs) is None):
        return None
    steps = np.diff(np.unique(longest.time))
    return max(int(float(f"{np.median(steps):.2g}")), 1000) if len(steps) else SECOND


def _aligned(
    found: Survey, columns: list[Column], pace: int | None
) -> tuple[Times | None, dict[str, Floats]]:
    """The first rows of the columns side by side, and those rows' times if they have any."""
    used = {column.name: column for column in columns if column.use in ("signal", "quality")}
    quality = [name for name, column in used.items() if column.use == "quality"]
    blocks = [piece for block in found.blocks if (piece := block.only(used)).values]
    if pace and any(block.time is not None for block in blocks):
        time, aligned = _at_even_times(blocks, quality, pace)
    else:
        signals = [name for name in used if name not in quality]
        stage = {"name": "all", "signals": dict.fromkeys(signals), "quality": dict.fromkeys(quality)}
        parts = join_blocks(Line.model_validate({"name": "draft", "stages": [stage]}), blocks, Reading())
        parts = parts.take(slice(_MAX_ROWS))
        time = parts.time[:, 0]
        aligned = dict(zip([*signals, *quality], np.hstack([parts.signals, parts.readings]).T, strict=True))
    for name, values in aligned.items():
        values[np.isinf(values) | np.isin(values, used[name].keys.get("missing", []))] = np.nan
    return time if any(block.time is not None for block in blocks) else None, aligned


def _at_even_times(blocks: list[Block], quality: list[str], pace: int) -> tuple[Times, dict[str, Floats]]:
    longest = max((block.time for block in blocks if block.time is not None), key=len)
    # A tag's first row may be its last change, long before the export began.
    start = longest[min(1, len(longest) - 1)]
    time = start + pace * np.arange(min((longest[-1] - start) // pace + 1, _MAX_ROWS))
    aligned: dict[str, Floats] = {}
    for block in blocks:
        for name, values in block.values.items():
            aligned[name] = np.full(len(time), np.nan)
            if block.time is not None and len(sent := np.flatnonzero(~np.isnan(values))):
                logged = block.time[sent]
                places, rows = (
                    sampled_at(time, logged) if name in quality else standing_at(time, logged, True)
                )
                aligned[name][places] = values[sent[rows]]
    return time, aligned


def _propose_delays(stages: list[StageDraft], time: Times, aligned: dict[str, Floats], always: bool) -> None:
    """Tracks a continuous line by delay where the data shows one, or `always` where rows are not parts."""
    steps = np.diff(time)
    pace = float(np.median(steps)) if len(steps) else SECOND
    is_even = len(steps) and pace and (np.abs(steps - pace) <= pace / 10).mean() > 0.98

    def values(stage: StageDraft) -> list[Floats]:
        return [aligned[column.name] for column in (*stage.using("signal"), *stage.using("quality"))]

    lags = [transport_lag(values(one), values(other)) if is_even else None for one, other in pairwise(stages)]
    if always or any(lags):
        stages[0].track, stages[0].track_reason = {"every": _duration(pace)}, "guess: the pace of the log"
    for stage, lag in zip(stages[1:], lags, strict=True):
        stage.track = {"after": _duration((lag or 0) * pace)} if stages[0].track else {}
        stage.track_reason = (
            "guess: changes at the stage before show up here after this long"
            if lag
            else "the data shows no transport delay from the stage before; if there is one, set it with `track`"
        )


def _duration(microseconds: float) -> str:
    return f"{microseconds / SECOND:.3f}".rstrip("0").rstrip(".") + "s"


def _head(paths: Sequence[Path], known: Known, found: Survey, columns: list[Column]) -> list[str]:
    name = known.name or names.words(paths[0].stem).replace(" ", "_")[:100] or "line"
    lines = [
        _comment(f"Drafted by `koopline init` from {', '.join(path.name for path in paths)}."),
        "# Check each guess, above all which tags are quality indices: an input measured after them spoils the model.",
        "# Roles: a control can be set, a noise cannot and does not follow the controls, a state is measured.",
        "# For advice give controls `min` and `max`. For alarms give quality indices `target`, `lower` and `upper`.",
        _entry("name", name),
    ]
    if found.time:
        lines.append(_entry("time", found.time, "" if known.time else "guess"))
    if found.part:
        lines.append(_entry("part", found.part, "" if known.part else "guess"))
    if any(block.time is not None for block in found.blocks):
        lines.append(
            _entry("timezone", known.timezone, "of times that carry no offset, such as Europe/Berlin")
        )
    running = [column for column in columns if column.use == "running"]
    categories = [column for column in columns if column.use == "signal" and "categorical" in column.keys]
    products = [column for column in categories if names.PRODUCT.search(names.words(column.name))]
    for key, candidates in (("running", running), ("product", products)):
        lines += [_entry(key, column.name, "guess from its name") for column in candidates[:1]]
    if settings := known.settings.model_dump(mode="json", exclude_defaults=True):
        lines.append(_entry("history", settings))
    return lines


def _stage_lines(stages: list[StageDraft]) -> list[str]:
    lines = ["stages:"]
    for stage in stages:
        lines.append("  - " + _entry("name", stage.name, stage.reason))
        if stage.track:
            lines.append("    " + _entry("track", stage.track, stage.track_reason))
        elif stage.track_reason:
            lines.append("    " + _comment(stage.track_reason))
        for key, use in (("signals", "signal"), ("quality", "quality")):
            if columns := stage.using(use):
                lines += [f"    {key}:", *("      " + _entry(c.name, c.keys, c.reason) for c in columns)]
    return lines


def _left_out(found: Survey, columns: list[Column]) -> list[str]:
    reasons = {column.name: column.reason for column in columns if column.use == "out"} | found.unusable
    lines = [_comment(f"  {name} {reason}") for name, reason in reasons.items()]
    return ["", "# Left out:", *lines] if lines else []


def _entry(key: str, value: object, comment: str = "") -> str:
    return f"{_flow(key)}: {_flow(value)}" + ("  " + _comment(comment) if comment else "")


def _flow(value: object) -> str:
    """One line of YAML, quoted wherever a name needs it."""
    style = '"' if isinstance(value, str) and not value.isprintable() else None
    text = yaml.safe_dump(
        [value],
        default_flow_style=True,
        default_style=style,
        allow_unicode=True,
        sort_keys=False,
        width=np.inf,
    )
    return text.strip()[1:-1]


def _comment(text: str) -> str:
    return "# " + "".join(character if character.isprintable() else " " for character in text)
