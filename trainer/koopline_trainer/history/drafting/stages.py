"""Guesses which stage each tag belongs to."""

import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from koopline_trainer.history.drafting import names
from koopline_trainer.history.drafting.columns import Column
from koopline_trainer.history.drafting.survey import Survey

_MAX_STAGES = 12


@dataclass
class StageDraft:
    name: str
    reason: str
    columns: list[Column] = field(default_factory=list)
    track: dict[str, Any] = field(default_factory=dict)
    track_reason: str = ""

    def using(self, use: str) -> list[Column]:
        return [column for column in self.columns if column.use == use]


def guess_stages(survey: Survey, columns: list[Column]) -> list[StageDraft]:
    used = [column for column in columns if column.use in ("signal", "quality")]
    if stages := _by_tracking_tags(survey, columns, used):
        return stages
    for stages in (_by_file(survey, used), _by_order(survey, used), _by_prefix(used)):
        # Signals after the last quality index would inform nothing, so they more likely belong before it.
        while len(stages) > 1 and not stages[-1].using("quality"):
            last = stages.pop()
            stages[-1].columns += last.columns
        if 1 < len(stages) <= _MAX_STAGES and len({stage.name for stage in stages}) == len(stages):
            return stages
    return [StageDraft("process", "guess: nothing in the files suggests more than one stage", used)]


def _prefix(name: str) -> str:
    """The first word, with its number if it has one."""
    match = re.match(r"\w+( \d+)?", names.words(name))
    return match[0].replace(" ", "") if match else "stage"


def _grouped(used: list[Column], homes: dict[str, str], order: list[str], reason: str) -> list[StageDraft]:
    """Of the columns whose home is no stage, signals go to the first stage and quality indices to the last."""
    stages = {name: StageDraft(name, reason) for name in order}
    for column in used if order else ():
        stages.get(homes[column.name], stages[order[-1 if column.use == "quality" else 0]]).columns.append(
            column
        )
    return list(stages.values())


def _by_tracking_tags(survey: Survey, columns: list[Column], used: list[Column]) -> list[StageDraft]:
    tags: dict[str, dict[str, str]] = {}
    for column in columns:
        if column.use in ("id", "counter"):
            tags.setdefault(_prefix(column.name), {}).setdefault(
                "id" if column.use == "id" else "done", column.name
            )
    order = sorted(tags, key=lambda stage: _usual_moment(survey, next(iter(tags[stage].values()))))
    homes = {column.name: _prefix(column.name) for column in used}
    stages = _grouped(used, homes, order, "guess from the tags that follow parts")
    for column in used if len(stages) > 1 else ():
        if homes[column.name] not in tags:
            column.reason += "; check its stage"
    for stage in stages:
        by_count_alone = stage is not stages[0] and "id" not in tags[stage.name]
        stage.track = {"fifo": tags[stage.name]["done"]} if by_count_alone else tags[stage.name]
        stage.track_reason = "guess from the tags' names"
    return stages


def _usual_moment(survey: Survey, tag: str) -> float:
    """The mean time of a tag's changes, which is later for a stage that the same parts reach later."""
    block = next(block for block in survey.blocks if tag in block.values)
    rows = np.flatnonzero(np.isfinite(block.values[tag]))
    changes = rows[1:][np.diff(block.values[tag][rows]) != 0]
    return float((changes if block.time is None else block.time[changes]).mean())


def _by_file(survey: Survey, used: list[Column]) -> list[StageDraft]:
    homes = {
        column.name: names.words(survey.homes[column.name].stem).replace(" ", "_")[:100] or "stage"
        for column in used
    }
    order = list(dict.fromkeys(homes[column.name] for column in used if column.use == "signal"))
    return _grouped(used, homes, order, "guess: one stage for each file of signals")


def _by_order(survey: Survey, used: list[Column]) -> list[StageDraft]:
    """A stage's signals and then its quality indices, as people lay out a table."""
    folded = [column.name.casefold() for column in used]
    if folded == sorted(folded) or any(block.own_pace for block in survey.blocks) or used[0].use == "quality":
        return []
    stages: list[StageDraft] = []
    for column in used:
        if not stages or (column.use == "signal" and stages[-1].using("quality")):
            stages.append(StageDraft(f"stage{len(stages) + 1}", "guess from the order of the columns"))
        stages[-1].columns.append(column)
    return stages


def _by_prefix(used: list[Column]) -> list[StageDraft]:
    homes = {column.name: _prefix(column.name) for column in used}
    machines = [column for column in used if column.use == "signal" and column.keys["role"] != "noise"]
    counts = Counter(homes[column.name] for column in machines)
    # Force_mean and Force_max are one signal, and Temp_In and Temp_Out one kind of signal: neither is a machine.
    stems = {(homes[c.name], *names.STATISTIC.sub("", names.words(c.name)).split()) for c in machines}
    distinct = Counter(stem[0] for stem in stems)
    order = [prefix for prefix in counts if distinct[prefix] > 1 and not names.MEASURE.fullmatch(prefix)]
    if sum(counts[prefix] for prefix in order) < 0.8 * len(machines):
        return []
    return _grouped(used, homes, order, "guess from how the names begin")
