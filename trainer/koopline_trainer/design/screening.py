"""Step 1 of the loop: cut the candidates down to a pool that is small enough to search.

A ranking of single variables misses a control that acts only through a noise or another control, and a weak
control beside strong ones. So screening goes in rounds. Each round tries every term of every candidate against
what the surface so far leaves unexplained, and admits the most promising variables.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from koopline_edge.arrays import Floats
from koopline_trainer.design.factors import INTERCEPT, Factors, Subset, Term, expand
from koopline_trainer.design.persistence import persistence
from koopline_trainer.design.scoring import Scored, Scorer

_ADMITTED_IN_A_ROUND = 8
MOST_TERMS = 1200
# Candidates with this few terms among them are all searched.
_FEW_TERMS = 100
_MOST_TERMS_IN_PROBE = 400


def screen(factors: Factors, response: Floats) -> tuple[Scorer, Scored]:
    """A scorer over the pool that survives, and the best subset found on the way.

    A drifting history's rows count for little at first, and for more as terms explain the drift.
    """
    everything = frozenset(factors.names)
    few = len(factors.columns) < _FEW_TERMS and len(factors.terms(everything)) <= _FEW_TERMS
    best = Scored(frozenset(), math.inf, ())
    rows_as_one = 1.0 if factors.designed else _first_persistence(factors, response)
    while True:
        pool = everything if few else _widen(factors, response, best.terms, _ADMITTED_IN_A_ROUND)
        scorer = Scorer(factors, response, pool, rows_as_one)
        found = _best_climb(scorer, best.subset & pool)
        lasting = _persistence(factors, response, found.terms) if rows_as_one > 1 else 1.0
        if lasting < 0.8 * rows_as_one:
            # Scores compare only while the rows count the same.
            rows_as_one, best = lasting, replace(found, score=math.inf)
        elif few or found.subset == best.subset or found.score >= best.score:
            return scorer, found
        else:
            best = found


def _first_persistence(factors: Factors, response: Floats) -> float:
    """The response's own persistence, unless it drifts only because its controls and noises do. A surface with
    generously many terms shows that by residuals that do not persist, and then every row counts."""
    own = probed = _persistence(factors, response, ())
    terms: list[Term] = []
    while probed > 1.25:
        wider = factors.terms(_widen(factors, response, terms, _ADMITTED_IN_A_ROUND // 2))
        if not len(terms) < len(wider) <= min(len(factors) / 4, _MOST_TERMS_IN_PROBE):
            return own
        terms = wider
        probed = _persistence(factors, response, terms)
    return 1.0


def _persistence(factors: Factors, response: Floats, terms: Sequence[Term]) -> float:
    return persistence(_fit(factors, response, terms)[1], factors.values)


def _fit(factors: Factors, response: Floats, terms: Sequence[Term]) -> tuple[Floats, Floats]:
    """An orthonormal basis of the terms, and the residuals."""
    design = expand(factors.values, [INTERCEPT, *terms])
    sizes, directions = np.linalg.eigh(design.T @ design)
    distinct = sizes > 1e-10 * sizes.max()
    basis = design @ (directions[:, distinct] / np.sqrt(sizes[distinct]))
    return basis, response - basis @ (basis.T @ response)


def _best_climb(scorer: Scorer, start: Subset) -> Scored:
    """Climbing down from the whole pool finds variables that matter only together."""
    return min(scorer.climb(start), scorer.climb(frozenset(scorer.pool)), key=lambda scored: scored.score)


def _widen(factors: Factors, response: Floats, terms: Sequence[Term], newcomers: int) -> Subset:
    """The variables of these terms, and the most promising others."""
    pool = factors.names_in(terms)
    most = len(pool) + newcomers
    for index in np.argsort(-_promise(factors, response, terms), kind="stable"):
        wider = pool | {factors.columns[index].name}
        if len(wider) > most or len(factors.terms(wider)) > MOST_TERMS:
            break
        pool = wider
    return pool


def _promise(factors: Factors, response: Floats, terms: Sequence[Term]) -> Floats:
    """For each column, the squared t statistic of its best term against the residuals."""
    basis, residuals = _fit(factors, response, terms)
    residuals /= residuals.std() or 1.0
    values, controls = factors.values, factors.control_count

    # A column that follows one already fitted counts by what it has of its own.
    own_variation = (values**2).sum(axis=0) - ((basis.T @ values) ** 2).sum(axis=0)
    mains = (residuals @ values) ** 2 / np.maximum(own_variation, 1e-6)

    weighted = values[:, :controls] * residuals[:, None]
    pairs = (weighted.T @ values) ** 2 / np.maximum((values[:, :controls] ** 2).T @ values**2, 1e-6)
    # The best of many partners looks good by chance alone, and more so when both are newcomers.
    names = factors.names_in(terms)
    fitted = np.array([column.name in names for column in factors.columns])
    partners = np.where(fitted, max(fitted.sum(), 1), len(fitted))
    promise: Floats = np.maximum(mains, (pairs - 2 * np.log(partners[:controls, None])).max(axis=0))
    promise[:controls] = np.maximum(promise[:controls], (pairs - 2 * np.log(partners)).max(axis=1))
    return promise
