"""Step 2 of the loop: a genetic algorithm over subsets of the screened controls and noises."""

from collections.abc import Iterator
from itertools import compress

import numpy as np

from koopline_trainer.design.scoring import Scored, Scorer

_POPULATION = 24


def evolve(scorer: Scorer, champion: Scored, rng: np.random.Generator) -> Iterator[Scored]:
    """Yield the best subset so far after each generation, for as long as the caller asks.

    A genome has a bit for each variable in the pool. Parents win tournaments of two, children take each bit
    from either parent and mutate one bit on average, and the champion always survives.
    """
    genes = len(scorer.pool)
    population = rng.random((_POPULATION, genes)) < rng.random((_POPULATION, 1))
    while True:
        population[0] = [name in champion.subset for name in scorer.pool]
        scored = [scorer.score(frozenset(compress(scorer.pool, genome))) for genome in population]
        scores = np.array([member.score for member in scored])
        champion = scorer.climb(scored[int(scores.argmin())].subset)
        yield champion

        first, second = rng.integers(_POPULATION, size=(2, 2, _POPULATION))
        mothers, fathers = population[np.where(scores[first] <= scores[second], first, second)]
        population = np.where(rng.random(mothers.shape) < 0.5, mothers, fathers)
        population ^= rng.random(population.shape) < 1 / max(genes, 2)
