"""Decides from validation errors how far to trust each candidate."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import nnls

from koopline_edge.arrays import Floats

_BLOCKS_A_FOLD = 3
_RESAMPLES = 30
# What the earliest stretch counts for, beside the latest.
_EARLIEST = 0.25


def weigh(errors: Sequence[Floats], prior: Floats) -> Floats:
    """Weights of the shape of `prior`, from each fold's errors: candidates by memories by rows by indices.

    The best weights for a few stretches of time are largely luck. So they are averaged over resamplings of
    those stretches, and each index borrows evidence from those that are like it.
    """
    options, indices = prior.shape[0] * prior.shape[1], prior.shape[2]
    blocks = [
        block
        for fold in errors
        for block in np.array_split(fold.reshape(options, -1, indices), _BLOCKS_A_FOLD, axis=1)
    ]
    if not blocks:
        return prior
    products = np.array([_products(block) for block in blocks])
    products *= np.linspace(_EARLIEST, 1, len(blocks))[:, None, None, None]
    size = np.einsum("bqoo->qo", products).min(axis=1)
    if not size.any():
        return prior
    products /= np.where(size > 0, size, np.inf)[:, None, None]
    products = np.einsum("qk,bkij->bqij", _likeness(products), products)
    resamples = np.random.default_rng(0).dirichlet(np.ones(len(blocks)), _RESAMPLES)
    weights = [
        [_best_mixture(gram) for gram in np.tensordot(resample, products, 1)] for resample in resamples
    ]
    averaged: Floats = np.mean(weights, axis=0)
    return averaged.T.reshape(prior.shape)


def _products(errors: Floats) -> Floats:
    """Indices by options by options: the sums of products of errors."""
    known = np.nan_to_num(errors).transpose(2, 0, 1)
    products: Floats = known @ known.transpose(0, 2, 1)
    return products


def _likeness(products: Floats) -> Floats:
    """Indices by indices: 1 where each option does as well for one as for the other, and less as they differ.

    An index that only drifts must not take the weights of one that the signals explain. One with no evidence of
    its own borrows from all.
    """
    squares = np.einsum("bqoo->qo", products)
    profile = np.log(squares.clip(1e-9))
    distance = ((profile[:, None] - profile) ** 2).mean(axis=2)
    likeness: Floats = np.exp(-distance * squares.any(axis=1, keepdims=True))
    return likeness


def _best_mixture(gram: Floats) -> Floats:
    """The non-negative weights, summing to one, with the least squared error."""
    # The least |Rw|² + (Σw - 1)² over w ≥ 0 is a multiple of the constrained optimum.
    scaled = gram / np.diag(gram).min().clip(1e-12)
    root = np.linalg.cholesky(scaled + np.diag(1e-6 * np.diag(scaled) + 1e-9)).T
    weights: Floats = nnls(np.vstack([root, np.ones(len(root))]), np.append(np.zeros(len(root)), 1))[0]
    return weights / float(weights.sum())
