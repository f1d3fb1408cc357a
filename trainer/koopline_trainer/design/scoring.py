"""Scores subsets of controls and noises by how well their surface explains the response.

A subset is never scored by the variance that it promises: one that leaves out a control-by-noise term would
promise less and win. Here the term that was left out stays in the residual, and costs.

The score is −2·log of a Bayes factor under Zellner's g-prior, (n − 1)·log s² + p·log g with g the
greater of n and the F statistic, plus a price for every variable that grows with the number of candidates.
Lower is better. Unlike BIC it stays sound when a small experiment has nearly as many terms as runs.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg.blas import dger

from koopline_edge.arrays import Bools, Floats
from koopline_trainer.design.factors import ONE, Factors, Subset, Term, expand

_SECOND_ORDER_PRICE = 2.0
# A term with less than this share of its own variance left is an alias of those already fitted.
_ALIASED = 1e-7
_EXACT_FIT = 1e-11
# Several large effects hide each other, so the forward pass goes on for this many terms past its best score.
_LOOK_AHEAD = 6
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class Scored:
    subset: Subset
    score: float
    terms: tuple[Term, ...]


class Scorer:
    """Holds the cross-products of every term over a `pool` of variables, so a score costs the same at any
    number of rows. That many rows of `persistence` count as one."""

    def __init__(self, factors: Factors, response: Floats, pool: Subset, persistence: float = 1.0) -> None:
        self.factors = factors
        self.pool = [name for name in factors.names if name in pool]
        self._terms = factors.terms(pool)
        self._position = {term: index for index, term in enumerate(self._terms)}
        self._correlations = _correlations(factors, self._terms, response)
        self._rows = round(len(factors) / persistence)
        self._most_terms = self._rows - 1 - max(1 + (self._rows > 4), self._rows // 8)
        self._scored: dict[Subset, Scored] = {}

    @property
    def evaluations(self) -> int:
        return len(self._scored)

    def score(self, subset: Subset) -> Scored:
        """Fit the subset's main effects and whichever of its other terms earn their price."""
        if subset not in self._scored:
            score, terms = self._stepwise(subset, self._evidence)
            candidates = len(self.factors.names)
            score += sum(2 * math.log(candidates / (taken + 1)) for taken in range(len(subset)))
            self._scored[subset] = Scored(subset, score, terms)
        return self._scored[subset]

    def climb(self, start: Subset) -> Scored:
        """Add or drop one variable at a time for as long as that improves the score."""
        best = self.score(start)
        while True:
            before = best
            for name in reversed(self.pool):
                neighbour = self.score(best.subset ^ {name})
                if neighbour.score < best.score:
                    best = neighbour
            if best is before:
                return best

    def terms_for_prediction(self, subset: Subset) -> tuple[Term, ...]:
        """The subset's terms at a lower price, since a small real term is worth more to a prediction than
        it is as evidence. The price falls as the share of proven terms rises."""
        proven = self.score(subset).terms
        possible = len(self.factors.terms(subset))
        price = 2 * math.log((possible - len(subset) + 1) / max(len(proven) - len(subset), 1))

        def criterion(unexplained: float, terms: int, chosen: int) -> float:
            freedom = self._rows - 1 - terms
            small_sample = 2 * terms * (terms + 1) / max(freedom - 1, 0.5)
            return self._rows * math.log(unexplained) + price * chosen + small_sample

        return self._stepwise(subset, criterion, proven)[1]

    def estimable_terms(self) -> tuple[Term, ...]:
        """Every term over the pool that is not an alias of earlier ones."""
        sweep = _Sweep(self._correlations.copy())
        for index in range(len(self._terms)):
            sweep.add_unless_aliased(index)
        return tuple(self._terms[index] for index in np.flatnonzero(sweep.fitted))

    def aliases(self, terms: tuple[Term, ...]) -> list[tuple[Term, Term]]:
        """Pairs of a fitted term and one left out that these rows cannot tell from it."""
        pairs = []
        for term in terms:
            twins = np.flatnonzero(np.abs(self._correlations[self._position[term], :-1]) > 0.9999)
            others = [self._terms[twin] for twin in twins if self._terms[twin] not in terms]
            names = self.factors.names_in([term])
            pairs += [(term, other) for other in others if self.factors.names_in([other]) != names][:1]
        return pairs

    def _evidence(self, unexplained: float, terms: int, chosen: int) -> float:
        variance = unexplained / (self._rows - 1 - terms)
        f_statistic = (1 - unexplained) / max(terms, 1) / variance
        g = max(self._rows, f_statistic)
        return (self._rows - 1) * math.log(variance) + terms * math.log(g) + _SECOND_ORDER_PRICE * chosen

    def _stepwise(
        self, subset: Subset, criterion: Callable[[float, int, int], float], start: tuple[Term, ...] = ()
    ) -> tuple[float, tuple[Term, ...]]:
        """Forward, then backward. `criterion` takes the unexplained share of the variance, the number of
        terms, and how many of them were chosen freely."""
        terms = self.factors.terms(subset)
        positions = [*(self._position[term] for term in terms), len(self._terms)]
        sweep = _Sweep(self._correlations[np.ix_(positions, positions)])
        given = set(start)
        for index, (left, right) in enumerate(terms):
            if (left, right) in given if given else right == ONE and not self.factors.columns[left].optional:
                sweep.add_unless_aliased(index)
        required, base = sweep.fitted.copy(), sweep.size
        if base > self._most_terms:
            return math.inf, ()

        best, kept, best_size = criterion(sweep.unexplained, base, 0), required, base
        for forward in (True, False):
            while (
                sweep.size < min(self._most_terms, best_size + _LOOK_AHEAD) and sweep.add_best()
                if forward
                else sweep.size > best_size - _LOOK_AHEAD and sweep.drop_worst(required)
            ):
                score = criterion(sweep.unexplained, sweep.size, sweep.size - base)
                if score < best - 1e-9:
                    best, kept, best_size = score, sweep.fitted.copy(), sweep.size
        return best, tuple(terms[index] for index in np.flatnonzero(kept))


class _Sweep:
    """Least squares by the sweep operator, on correlations whose last row and column are the response's."""

    def __init__(self, correlations: Floats) -> None:
        self._matrix = np.asfortranarray(correlations)
        self.fitted: Bools = np.zeros(len(correlations) - 1, dtype=bool)
        self.size = 0
        # Among aliases the earliest wins, which puts control-by-noise before control-by-control terms.
        self._preference = 1 - 1e-9 * np.arange(len(self.fitted))

    @property
    def unexplained(self) -> float:
        return max(float(self._matrix[-1, -1]), _EXACT_FIT)

    def add_unless_aliased(self, index: int) -> None:
        if self._matrix[index, index] > _ALIASED:
            self._toggle(index)

    def add_best(self) -> bool:
        # A fitted term has a negative diagonal, so this leaves it out too.
        available = self._matrix.diagonal()[:-1] > _ALIASED
        if not available.any():
            return False
        self._toggle(int(np.argmax(np.where(available, self._worth() * self._preference, -1))))
        return True

    def drop_worst(self, required: Bools) -> bool:
        available = self.fitted & ~required
        if not available.any():
            return False
        self._toggle(int(np.argmin(np.where(available, self._worth(), np.inf))))
        return True

    def _worth(self) -> Floats:
        """How much adding or dropping each term would change the unexplained share."""
        worth: Floats = self._matrix[:-1, -1] ** 2 / np.maximum(
            np.abs(self._matrix.diagonal()[:-1]), _ALIASED
        )
        return worth

    def _toggle(self, index: int) -> None:
        column = self._matrix[:, index].copy()
        pivot = column[index]
        self._matrix = dger(-1 / pivot, column, column, a=self._matrix, overwrite_a=True)
        self._matrix[:, index] = self._matrix[index, :] = column / abs(pivot)
        self._matrix[index, index] = -1 / pivot
        self.size += -1 if self.fitted[index] else 1
        self.fitted[index] = not self.fitted[index]


def _correlations(factors: Factors, terms: list[Term], response: Floats) -> Floats:
    """Among the terms and, last, the response. A term that never varies correlates with nothing."""
    products = np.zeros((len(terms) + 1, len(terms) + 1))
    sums = np.zeros(len(terms) + 1)
    centred = (response - response.mean()) / (response.std() or 1.0)
    for first in range(0, len(factors), _ROWS_AT_ONCE):
        rows = slice(first, first + _ROWS_AT_ONCE)
        block = np.column_stack([expand(factors.values[rows], terms), centred[rows]])
        products += block.T @ block
        sums += block.sum(axis=0)
    covariances = (products - np.outer(sums, sums) / len(factors)) / len(factors)
    variances = covariances.diagonal()
    spreads = np.sqrt(np.where(variances > 1e-10, variances, np.inf))
    correlations: Floats = covariances / np.outer(spreads, spreads)
    return correlations
