"""The candidate controls and noises as standardised columns, and the terms of a surface over them."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement, product

import numpy as np

from koopline_edge.arrays import Floats, Ints

# A term is the product of two columns. ONE stands for a column of ones, so a main effect is (column, ONE).
# In a control-by-noise term the control comes first.
Term = tuple[int, int]
ONE = -1
INTERCEPT: Term = (ONE, ONE)

# The names of some controls and noises.
Subset = frozenset[str]


@dataclass(frozen=True)
class Column:
    """A control, a numeric noise, or the indicator of one `level` of a categorical noise.

    An `optional` column is a second reading of its variable, fitted only where the data ask for it.
    """

    name: str
    is_control: bool
    centre: float
    scale: float
    level: str | None = None
    optional: bool = False

    @property
    def label(self) -> str:
        return self.name if self.level is None else f"{self.name}={self.level}"

    def in_plant_units(self, standardised: float) -> float:
        """Rounded to a millionth of the spread, so that the end of a range reads as it does in the table."""
        return (
            round(float(self.centre + self.scale * standardised), 6 - math.floor(math.log10(self.scale)))
            + 0.0
        )


@dataclass(frozen=True)
class Factors:
    """`values` has one column for each of `columns`, controls first, as (value − centre) / scale.

    In a `designed` experiment every control was set to a few levels. Otherwise the rows are a history.
    """

    columns: tuple[Column, ...]
    values: Floats
    designed: bool

    def __len__(self) -> int:
        return len(self.values)

    @cached_property
    def names(self) -> list[str]:
        return list(dict.fromkeys(column.name for column in self.columns))

    @cached_property
    def control_count(self) -> int:
        return sum(column.is_control for column in self.columns)

    def rows(self, rows: Ints) -> "Factors":
        return replace(self, values=self.values[rows])

    def controls_only(self) -> "Factors":
        count = self.control_count
        return Factors(self.columns[:count], self.values[:, :count], self.designed)

    def terms(self, subset: Collection[str]) -> list[Term]:
        """The terms of y = β₀ + xᵀβ + xᵀBx + zᵀγ + xᵀΔz over a subset, without β₀ and main effects first."""
        members = [index for index, column in enumerate(self.columns) if column.name in subset]
        controls = [index for index in members if index < self.control_count]
        noises = members[len(controls) :]
        mains = [(index, ONE) for index in members]
        return [*mains, *product(controls, noises), *combinations_with_replacement(controls, 2)]

    def names_in(self, terms: Collection[Term]) -> Subset:
        return frozenset(self.columns[index].name for term in terms for index in term if index != ONE)

    def label(self, term: Term) -> str:
        labels = [self.columns[index].label for index in term if index != ONE]
        if len(labels) == 2 and term[0] == term[1]:
            return f"{labels[0]}²"
        return " × ".join(labels) or "constant"


def expand(values: Floats, terms: Sequence[Term] | Ints) -> Floats:
    """The value of each term, along the last axis."""
    left, right = np.asarray(terms, dtype=int).reshape(-1, 2).T
    padded = np.concatenate([values, np.ones((*values.shape[:-1], 1))], axis=-1)
    products: Floats = padded[..., left] * padded[..., right]
    return products
