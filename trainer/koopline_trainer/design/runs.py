"""The readings of one response, grouped into runs that share every control and noise."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from koopline_edge.arrays import Floats, Ints
from koopline_trainer.design.factors import Factors

# With this many runs their means are the evidence, since the repeats of a run share its set-up error.
# A smaller experiment cannot spare the degrees of freedom of its repeats.
_MANY_RUNS = 30


@dataclass(frozen=True)
class Runs:
    """`factors` has a row for each run, and `run_of` gives each reading's run."""

    factors: Factors
    readings: Floats
    run_of: Ints

    @property
    def counts(self) -> Ints:
        return np.bincount(self.run_of)

    @property
    def repeated(self) -> bool:
        return len(self.readings) > len(self.factors)

    @property
    def means(self) -> Floats:
        return self.average(self.readings)

    def average(self, per_reading: Floats) -> Floats:
        return np.bincount(self.run_of, per_reading) / self.counts

    @cached_property
    def by_reading(self) -> Factors:
        return self.factors.rows(self.run_of) if self.repeated else self.factors

    def for_fitting(self) -> tuple[Factors, Floats]:
        """The runs' means where they are many and about equally sure, and otherwise the readings."""
        if len(self.factors) >= _MANY_RUNS and self.counts.max() <= 3 * self.counts.min():
            return self.factors, self.means
        return self.by_reading, self.readings

    def deviations(self) -> tuple[Factors, Floats]:
        """The runs that were repeated, and the sample standard deviation of each."""
        squares = np.bincount(self.run_of, (self.readings - self.means[self.run_of]) ** 2)
        repeated = np.flatnonzero(self.counts > 1)
        return self.factors.rows(repeated), np.sqrt(squares[repeated] / (self.counts[repeated] - 1))


def group_runs(factors: Factors, readings: Floats) -> Runs:
    """`readings` has a row for each row of `factors` and a column for each repeat, with NaN for none.

    Rows count as repeats only if most runs have some: a few centre points say nothing of the spread elsewhere.
    """
    rows, repeats = np.nonzero(np.isfinite(readings))
    run_numbers: dict[bytes, int] = {}
    run_of_row = np.array([run_numbers.setdefault(row.tobytes(), len(run_numbers)) for row in factors.values])
    _, first, run_of, counts = np.unique(
        run_of_row[rows], return_index=True, return_inverse=True, return_counts=True
    )
    if np.mean(counts > 1) < 0.6:
        first = run_of = np.arange(len(rows))
    return Runs(factors.rows(rows[first]), readings[rows, repeats], run_of)
