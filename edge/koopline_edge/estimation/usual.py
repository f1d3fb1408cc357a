"""What each stage's signals usually are, given the others: one linear Gaussian model of the whole line.

Methods take signals in line order from the first stage on, in their own units. A categorical signal is its index
in the training vocabulary, or -1 if the history never showed it.
"""

from functools import cached_property

import numpy as np

from koopline_edge.arrays import Floats, Ints, Plain
from koopline_edge.config.line import Line

# Standardised values are held within this, so that their squares and sums stay finite.
_FARTHEST = 1e6


class Terms:
    """Signals as regression terms: one for an amount, and one for each category of a categorical signal."""

    def __init__(self, line: Line, categories: dict[str, list[str]]) -> None:
        widths = [len(categories[name]) if name in categories else 1 for name in line.signals]
        # Where each signal's terms begin, and after them the number of terms.
        self.starts: Ints = np.cumsum([0, *widths])
        self.signal: Ints = np.repeat(np.arange(len(widths)), np.array(widths, int))
        self.categorical = np.array([name in categories for name in line.signals], bool)
        self.is_category = self.categorical[self.signal]
        self._category = np.arange(len(self.signal)) - self.starts[self.signal]

    def of(self, signals: Floats) -> Floats:
        if not self.categorical.any():
            return signals
        count = self.starts[signals.shape[1]]
        values = signals[:, self.signal[:count]]
        return np.where(
            self.is_category[:count] & ~np.isnan(values), values == self._category[:count], values
        )


class Usual:
    def __init__(self, line: Line, section: Plain) -> None:
        self._columns = line.signal_columns
        # The names of each categorical signal's values, the commonest first.
        self.categories: dict[str, list[str]] = section["categories"]
        self._terms = Terms(line, self.categories)
        self.categorical = self._terms.categorical
        # By signal. `scale` is positive even where `varied` says that the history held the signal constant.
        self.mean: Floats = section["mean"]
        self.scale: Floats = section["scale"]
        self.varied = section["varied"]
        # Whether the history had any value of it. If not, nothing is lost when it is missing.
        self.seen = section["seen"]
        # The range within which the network takes a signal at its word.
        self.low: Floats = section["low"]
        self.high: Floats = section["high"]
        # By stage: the covariance of signals about `states`, on later or earlier rows than those fitted.
        # Rows and columns of controls and noises are zero.
        self.residual_covariance: list[Floats] = section["residual_covariance"]
        self.is_state = np.array(
            [s.role == "state" and not s.categorical for s in line.signals.values()], bool
        )
        self._term_mean: Floats = section["term_mean"]
        self._term_scale: Floats = section["term_scale"]
        self._correlation: Floats = section["correlation"]
        # Standardised terms by signals.
        self._slopes: Floats = section["slopes"]
        self._precisions: dict[int, Floats] = {}

    def states(self, stage: int, signals_so_far: Floats) -> Floats:
        """The stage's signals: controls and noises as given, and states as they usually follow."""
        own = self._columns[stage]
        terms = self._standardise(signals_so_far[:, : own.stop])
        expected = self.mean[own] + terms @ self._slopes[: terms.shape[1], own]
        return np.where(self.is_state[own], expected, signals_so_far[:, own])

    def fill(self, stage: int, signals_so_far: Floats) -> Floats:
        """The signals up to the end of the stage, each NaN replaced by its likeliest value given the rest."""
        stop = self._columns[stage].stop
        signals = signals_so_far[:, :stop]
        missing = np.isnan(signals)
        if not missing.any():
            return signals
        rows_by_pattern: dict[bytes, list[int]] = {}
        for row in np.flatnonzero(missing.any(axis=1)).tolist():
            rows_by_pattern.setdefault(missing[row].tobytes(), []).append(row)
        filled = signals.copy()
        for rows in rows_by_pattern.values():
            absent = np.flatnonzero(missing[rows[0]])
            filled[np.array(rows)[:, None], absent] = self._likeliest(signals[rows], absent)
        return filled

    def follow(self, change: Floats) -> Floats:
        """A change in any signals, plus the change in the states of that stage and later ones that follows it."""
        return change @ self._total_effects

    def _standardise(self, signals: Floats) -> Floats:
        """Terms in units of their spread. What is missing counts as usual."""
        terms = self._terms.of(signals)
        mean, scale = self._term_mean[: terms.shape[1]], self._term_scale[: terms.shape[1]]
        reach = _FARTHEST * scale
        return np.where(np.isnan(terms), 0.0, np.minimum(np.maximum(terms - mean, -reach), reach) / scale)

    def _likeliest(self, signals: Floats, absent: Ints) -> Floats:
        stop = signals.shape[1]
        # One wild signal must not make the filled ones wild too.
        terms = self._standardise(np.clip(signals, self.low[:stop], self.high[:stop]))
        count = terms.shape[1]
        if count not in self._precisions:
            self._precisions[count] = np.linalg.inv(self._correlation[:count, :count])
        unknown = np.flatnonzero(np.isin(self._terms.signal, absent))
        precision = self._precisions[count][unknown]
        standard = -np.linalg.solve(precision[:, unknown], precision @ terms.T).T
        guesses = self._term_mean[unknown] + self._term_scale[unknown] * standard
        values = np.zeros((len(signals), len(absent)))
        for place, signal in enumerate(absent):
            own = guesses[:, self._terms.signal[unknown] == signal]
            if own.size:
                values[:, place] = own.argmax(axis=1) if self.categorical[signal] else own[:, 0]
        return np.clip(values, self.low[absent], self.high[absent])

    @cached_property
    def _total_effects(self) -> Floats:
        amounts = ~self._terms.is_category
        direct = np.zeros((len(self.mean), len(self.mean)))
        direct[self._terms.signal[amounts]] = self._slopes[amounts] / self._term_scale[amounts, None]
        total = np.eye(len(direct))
        for own in self._columns:
            total[:, own] += total @ direct[:, own]
        return total
