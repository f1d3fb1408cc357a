"""Fits candidates to parts of the history, tries them on other parts, and blends them by how they did."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from koopline_edge.arrays import Floats, Ints
from koopline_edge.estimation.features import SignalModel
from koopline_trainer.sdk.candidates import FIRST_NETWORK, Blend, Candidates, Examples
from koopline_trainer.sdk.settings import Design, Validation
from koopline_trainer.sdk.weighing import weigh

# The paper trains on 70% and validates on 10%.
_SHUFFLED_SHARE = 1 / 8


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
    model: SignalModel,
    design: Design,
    examples: Examples,
    splits: list[Split],
    *,
    forward: bool,
    seed: int,
    advance: Callable[[], None],
) -> tuple[Blend, list[Trial]]:
    """The model to ship, and the models whose errors show how it will do."""

    def fit(chosen: Examples, copies: int) -> Candidates:
        return Candidates(
            model, replace(design, copies=copies), chosen, drifting=forward, seed=seed, advance=advance
        )

    # Forward folds only weigh the recipes, for which one member of each will do.
    folds = [fit(examples.take(split.fitted), 1 if forward else design.copies) for split in splits]
    errors = [_errors(fold, examples.take(split.tried)) for fold, split in zip(folds, splits, strict=True)]
    final = fit(examples, design.copies) if forward else folds[0]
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


def _errors(fold: Candidates, tried: Examples) -> Floats:
    """Candidates by memories by rows by indices. NaN for an index that the fold never saw vary."""
    readings = np.where(fold.scale > 0, tried.readings, np.nan)
    errors: Floats = (readings - fold.predict(tried.features))[:, None] - fold.levels[:, :, None]
    return errors


def choose_latent_size(
    model: SignalModel,
    design: Design,
    examples: Examples,
    split: Split,
    sizes: tuple[int, ...],
    *,
    forward: bool,
    seed: int,
    advance: Callable[[], None],
) -> dict[int, float]:
    """The networks' validation error at each latent size, in units of each index's variance (Fig. 7)."""
    errors = {}
    for size in sizes:
        fold = Candidates(
            model,
            replace(design, latent=size, blended=False),
            examples.take(split.fitted),
            drifting=forward,
            seed=seed,
            advance=advance,
        )
        misses = _errors(fold, examples.take(split.tried))[FIRST_NETWORK:, 0].mean(axis=0)
        errors[size] = float(np.mean(np.nan_to_num(misses / np.where(fold.scale > 0, fold.scale, 1)) ** 2))
    return errors


def elbow(errors: dict[int, float]) -> int:
    """The size at which the best error so far lies farthest below the chord from the first size to the last."""
    sizes, best = np.array(list(errors)), np.minimum.accumulate(list(errors.values()))
    chord = np.interp(sizes, sizes[[0, -1]], best[[0, -1]])
    return int(sizes[np.argmax(chord - best)])
