"""Fits candidates to parts of the history, tries them on other parts, and blends them by how they did."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from koopline_edge.arrays import Floats, Ints
from koopline_trainer.sdk.candidates import FIRST_NETWORK, Blend, Candidates, Examples
from koopline_trainer.sdk.settings import Design, Validation
from koopline_trainer.sdk.weighing import weigh

# The paper trains on 70% and validates on 10%.
_SHUFFLED_SHARE = 1 / 8

Fitter = Callable[[Design, Examples], Candidates]


@dataclass(frozen=True)
class Split:
    """Positions among the examples."""

    fitted: Ints
    tried: Ints


@dataclass(frozen=True)
class Trial:
    """A blend that has never seen the rows of the history that it is to estimate."""

    blend: Blend
    rows: Ints


def split_examples(count: int, validation: Validation, folds: int, seed: int) -> list[Split]:
    """Forward folds divide the later half, each fitted to all that came before it."""
    if validation == "shuffled":
        tried, fitted = np.split(
            np.random.default_rng(seed).permutation(count), [round(_SHUFFLED_SHARE * count)]
        )
        return [Split(np.sort(fitted), np.sort(tried))]
    edges = np.linspace(count // 2 if folds > 1 else count * 3 // 4, count, folds + 1).astype(int)
    return [Split(np.arange(start), np.arange(start, stop)) for start, stop in pairwise(edges)]


def fit_and_validate(
    fit: Fitter, design: Design, examples: Examples, splits: list[Split], *, forward: bool
) -> tuple[Blend, list[Trial]]:
    """The model to ship, and the models whose errors show how it will do."""
    # Forward folds only weigh the recipes, for which one member of each will do.
    trial_design = replace(design, copies=1) if forward else design
    folds = [fit(trial_design, examples.take(split.fitted)) for split in splits]
    errors = [fold.errors(examples.take(split.tried)) for fold, split in zip(folds, splits, strict=True)]
    final = fit(design, examples) if forward else folds[0]
    prior = np.zeros_like(final.levels)
    prior[FIRST_NETWORK:, 0] = 1 / len(design.recipes)

    def weights(evidence: list[Floats]) -> Floats:
        return weigh(evidence, prior) if design.blended else prior

    trials = []
    for place, (fold, split) in enumerate(zip(folds, splits, strict=True)):
        rows = examples.rows[split.tried]
        # A fold's own errors would flatter it, so it is weighed by the others' where there are others.
        blend = Blend(fold, weights(errors[:place] + errors[place + 1 :] or errors))
        trials.append(
            Trial(blend, np.arange(examples.rows[split.fitted[-1]] + 1, rows[-1] + 1) if forward else rows)
        )
    return Blend(final, weights(errors)), trials
