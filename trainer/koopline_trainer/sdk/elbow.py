"""Chooses the latent size by the elbow rule (Section 6.4, Fig. 7)."""

from dataclasses import replace

import numpy as np

from koopline_trainer.sdk.candidates import FIRST_NETWORK, Examples
from koopline_trainer.sdk.settings import Design
from koopline_trainer.sdk.validation import Fitter, Split

SIZES = (4, 8, 16, 32, 48, 64)


def errors_by_size(fit: Fitter, design: Design, examples: Examples, split: Split) -> dict[int, float]:
    """The networks' mean squared error on validation, in units of each index's variance."""
    errors = {}
    for size in SIZES:
        fold = fit(replace(design, latent=size), examples.take(split.fitted))
        misses = fold.errors(examples.take(split.tried))[FIRST_NETWORK:, 0].mean(axis=0)
        squares = np.ma.masked_invalid(misses / np.where(fold.scale > 0, fold.scale, 1)) ** 2
        errors[size] = float(np.ma.filled(squares.mean(), 0.0))
    return errors


def elbow(errors: dict[int, float]) -> int:
    """The size at which the best error so far lies farthest below the chord from the first size to the last."""
    sizes, best = np.array(list(errors)), np.minimum.accumulate(list(errors.values()))
    chord = np.interp(sizes, sizes[[0, -1]], best[[0, -1]])
    return int(sizes[np.argmax(chord - best)])
