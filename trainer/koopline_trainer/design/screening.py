"""Step 1 of the loop: cut the candidates down to a pool that is small enough to search.

A ranking of single variables misses a control that acts only through a noise or another control, and a weak
control beside strong ones. So screening goes in rounds. Each round tries every term of every candidate against
what the surface so far leaves unexplained, and admits the most promising variables.
"""

import numpy as np

from koopline_edge.arrays import Floats
from koopline_trainer.design.factors import INTERCEPT, Factors, Subset, expand
from koopline_trainer.design.scoring import Scored, Scorer

_ADMITTED_IN_A_ROUND = 8
_MOST_TERMS_IN_POOL = 1200
# Candidates with this few terms among them are all searched.
_FEW_TERMS = 100


def screen(factors: Factors, response: Floats) -> tuple[Scorer, Scored]:
    """A scorer over the pool that survives, and the best subset found on the way."""
    everything = frozenset(factors.names)
    if len(factors.columns) < _FEW_TERMS and len(factors.terms(everything)) <= _FEW_TERMS:
        scorer = Scorer(factors, response, everything)
        return scorer, _best_climb(scorer, frozenset())

    best = Scorer(factors, response, frozenset()).score(frozenset())
    while True:
        scorer = Scorer(factors, response, _widen(factors, response, best))
        found = _best_climb(scorer, best.subset)
        if found.subset == best.subset or found.score >= best.score:
            return scorer, found
        best = found


def _best_climb(scorer: Scorer, start: Subset) -> Scored:
    """Climbing down from the whole pool finds variables that matter only together."""
    return min(scorer.climb(start), scorer.climb(frozenset(scorer.pool)), key=lambda scored: scored.score)


def _widen(factors: Factors, response: Floats, best: Scored) -> Subset:
    pool = best.subset
    for index in np.argsort(-_promise(factors, response, best), kind="stable"):
        wider = pool | {factors.columns[index].name}
        if len(wider) > len(best.subset) + _ADMITTED_IN_A_ROUND:
            break
        if len(factors.terms(wider)) > _MOST_TERMS_IN_POOL:
            break
        pool = wider
    return pool


def _promise(factors: Factors, response: Floats, best: Scored) -> Floats:
    """For each column, the squared t statistic of its best term against the residual."""
    basis = np.linalg.qr(expand(factors.values, [INTERCEPT, *best.terms]))[0]
    residuals = response - basis @ (basis.T @ response)
    residuals /= residuals.std() or 1.0
    values, controls = factors.values, factors.control_count

    # A column that follows one already fitted counts by what it has of its own.
    own_variation = (values**2).sum(axis=0) - ((basis.T @ values) ** 2).sum(axis=0)
    mains = (residuals @ values) ** 2 / np.maximum(own_variation, 1e-6)

    weighted = values[:, :controls] * residuals[:, None]
    pairs = (weighted.T @ values) ** 2 / np.maximum((values[:, :controls] ** 2).T @ values**2, 1e-6)
    # The best of many partners looks good by chance alone, and more so when both are newcomers.
    fitted = np.array([column.name in best.subset for column in factors.columns])
    partners = np.where(fitted, max(fitted.sum(), 1), len(fitted))
    promise = np.maximum(mains, (pairs - 2 * np.log(partners[:controls, None])).max(axis=0))
    promise[:controls] = np.maximum(promise[:controls], (pairs - 2 * np.log(partners)).max(axis=1))
    return promise
