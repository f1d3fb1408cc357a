"""What the user asks of a design study, and how the command's options say it."""

import math
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from koopline_edge.errors import UserError

Goal = Literal["min", "max"]
Objective = Literal["on-target", "weighted", "snr"]


@dataclass(frozen=True)
class Response:
    """Several `columns` are repeats of one run. With no `wanted` target or goal, only the spread counts."""

    columns: tuple[str, ...]
    wanted: float | Goal | None = None
    weight: float = 1.0
    lower: float | None = None
    upper: float | None = None

    @property
    def name(self) -> str:
        return ",".join(self.columns)


@dataclass(frozen=True)
class Request:
    """`limits` narrows a control's range. `threshold` ends the search once the first response's variance is
    that low or, for the objective `snr`, its ratio that high."""

    responses: tuple[Response, ...]
    controls: tuple[str, ...]
    noises: tuple[str, ...] = ()
    objective: Objective | None = None
    alpha: float = 0.5
    limits: dict[str, tuple[float, float]] = field(default_factory=dict)
    threshold: float | None = None
    generations: int = 50
    patience: int = 6
    seed: int = 0


def column_names(options: Sequence[str], known: Collection[str]) -> tuple[str, ...]:
    """Split lists at their commas, except those inside a known name such as "Speed, rpm"."""
    names = []
    for option in options:
        pieces = option.split(",")
        while pieces:
            ends = range(len(pieces), 0, -1) if any("," in name for name in known) else ()
            end = next((end for end in ends if ",".join(pieces[:end]).strip() in known), 1)
            names.append(",".join(pieces[:end]).strip())
            pieces = pieces[end:]
    return tuple(dict.fromkeys(name for name in names if name))


def parse_responses(
    columns: Sequence[tuple[str, ...]], targets: Sequence[str], goal: Goal | None, weights: Sequence[str]
) -> tuple[Response, ...]:
    """Pair each response with its target and weight. A target for each column makes each a response."""
    if targets and goal:
        raise UserError("Give --target or --goal, not both. For several responses write --target 13,min.")
    if not all(columns):
        raise UserError("--response names no column.")
    wanted: list[float | Goal | None] = [_wanted(text) for text in _pieces(targets)]
    every_column = [name for repeats in columns for name in repeats]
    if len(wanted) == len(every_column):
        columns = [(name,) for name in every_column]
    wanted = wanted or [goal] * len(columns)
    shares = [_number(text, "--weight") for text in _pieces(weights)] or [1.0] * len(columns)
    for option, given in (("--target", wanted), ("--weight", shares)):
        if len(given) != len(columns):
            raise UserError(f"{option} needs a value for each response: {len(columns)}, not {len(given)}.")
    if min(shares) <= 0:
        raise UserError(
            "--weight must be above zero. Use --require for a response that is only a constraint."
        )
    return tuple(map(Response, columns, wanted, shares))


def with_requirements(
    responses: Sequence[Response], requirements: Sequence[str], known: Collection[str]
) -> tuple[Response, ...]:
    """Add bounds such as "Porosity<=2". A response that is named only here has no weight."""
    by_columns = {response.columns: response for response in responses}
    for text in requirements:
        match = re.fullmatch(r"(.+?)(<=|>=)([^<>]+)", text)
        columns = column_names([match[1]], known) if match else ()
        if not match or not columns:
            raise UserError(f"--require {text!r}: write it as 'NAME<=VALUE' or 'NAME>=VALUE'.")
        response = by_columns.get(columns, Response(columns, weight=0.0))
        bound = _number(match[3], "--require")
        response = replace(response, upper=bound) if match[2] == "<=" else replace(response, lower=bound)
        target = response.wanted if isinstance(response.wanted, float) else None
        ordered = [value for value in (response.lower, target, response.upper) if value is not None]
        if ordered != sorted(ordered):
            raise UserError(f"--require {text!r} rules out the target or the other bound of {response.name}.")
        by_columns[columns] = response
    return tuple(by_columns.values())


def parse_limits(options: Sequence[str]) -> dict[str, tuple[float, float]]:
    limits = {}
    for text in options:
        match = re.fullmatch(r"(.+)=([^:]*):([^:]*)", text)
        if not match:
            raise UserError(f"--limit {text!r}: write it as NAME=LOW:HIGH. Either end may be left out.")
        low = _number(match[2], "--limit") if match[2].strip() else -math.inf
        high = _number(match[3], "--limit") if match[3].strip() else math.inf
        if low > high:
            raise UserError(f"--limit {text!r}: the low end comes first.")
        limits[match[1].strip()] = (low, high)
    return limits


def _pieces(options: Sequence[str]) -> list[str]:
    return [piece.strip() for option in options for piece in option.split(",")]


def _wanted(text: str) -> float | Goal:
    if text == "min":
        return "min"
    return "max" if text == "max" else _number(text, "--target")


def _number(text: str, option: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise UserError(f"{option}: {text!r} is not a number.")
    return value
