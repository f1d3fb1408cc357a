"""Fits the model of the usual: `koopline_edge.estimation.usual.Usual`."""

from itertools import pairwise

import numpy as np

from koopline_edge.arrays import Bools, Floats, Ints, Plain
from koopline_edge.errors import UserError
from koopline_edge.estimation.features import UNSEEN
from koopline_edge.estimation.usual import Terms
from koopline_trainer.parts import Parts
from koopline_trainer.ranges import trusted_range

# How far beyond its history a signal is still taken at its word, as a share of the history's range.
MARGIN = 0.2
MAX_CATEGORIES = 200
MAX_CATEGORIES_IN_ALL = 2000
_MOST_VALUES = 4_000_000
_BLOCKS = 5
_COMPLETION_ROUNDS = 10
_RIDGES = 10.0 ** np.arange(-4, 3.1, 0.5)


def fit_usual(parts: Parts) -> Plain:
    line = parts.line
    signals, categories = _encode(parts)
    terms = Terms(line, categories)
    if (in_all := int(terms.is_category.sum())) > MAX_CATEGORIES_IN_ALL:
        widest = max(categories, key=lambda name: len(categories[name]))
        raise UserError(
            f"The line has {in_all:,} categories in all and the limit is {MAX_CATEGORIES_IN_ALL:,}. "
            f"Leave lot numbers out of the line file: {widest} has the most categories."
        )
    low, high = trusted_range(signals, MARGIN)
    low[terms.categorical] = UNSEEN
    high[terms.categorical] = [len(names) - 1 for names in categories.values()]
    # However wide the line, the regressions need several rows for each term.
    most_rows = max(_MOST_VALUES // max(len(terms.signal), 1), 4 * len(terms.signal))
    sample = signals[:: 1 + len(signals) // most_rows]
    values = np.ma.masked_invalid(terms.of(np.where((sample < low) | (sample > high), np.nan, sample)))
    term_mean, spread = values.mean(axis=0).filled(0.0), values.std(axis=0).filled(0.0)
    # A smaller spread is lost in the 32 bits of the features.
    varied = spread > 1e-7 * np.abs(term_mean)
    term_scale = np.where(varied, spread, np.where(term_mean == 0, 1.0, 0.01 * np.abs(term_mean)))
    term_scale[terms.is_category] = 0.5
    known = ~np.ma.getmaskarray(values)
    standard = _complete(((values - term_mean) / term_scale).filled(0.0) * varied, known)

    amounts, count = ~terms.is_category, len(line.signals)
    mean, scale, signal_varied = np.zeros(count), np.ones(count), high > 0
    for by_signal, by_term in ((mean, term_mean), (scale, term_scale), (signal_varied, varied)):
        by_signal[terms.signal[amounts]] = by_term[amounts]

    is_state = (
        np.array([signal.role == "state" for signal in line.signals.values()], bool) & ~terms.categorical
    )
    slopes, covariances = np.zeros((len(terms.signal), count)), []
    for own in line.signal_columns:
        states = own.start + np.flatnonzero(is_state[own])
        causes = np.flatnonzero((terms.signal < own.stop) & ~np.isin(terms.signal, states))
        effects = terms.starts[states]
        fitted, residuals = _regress(standard[:, causes], standard[:, effects], known[:, effects])
        slopes[np.ix_(causes, states)] = fitted * scale[states]
        covariance = np.zeros((own.stop - own.start,) * 2)
        # The floor keeps the covariance of constant or duplicated states invertible.
        within = residuals.T @ residuals / len(residuals) + 1e-6 * np.eye(len(states))
        covariance[np.ix_(states - own.start, states - own.start)] = within * np.outer(
            scale[states], scale[states]
        )
        covariances.append(covariance)
    return {
        "categories": categories,
        "mean": mean,
        "scale": scale,
        "varied": signal_varied,
        "seen": np.isfinite(parts.signals).any(axis=0),
        "low": low,
        "high": high,
        "residual_covariance": covariances,
        "term_mean": term_mean,
        "term_scale": term_scale,
        "correlation": _steadied_correlation(standard),
        "slopes": slopes,
    }


def _encode(parts: Parts) -> tuple[Floats, dict[str, list[str]]]:
    """The signals with each category as its rank by frequency, and the names of the categories."""
    signals, categories = parts.signals, {}
    for column, (name, signal) in enumerate(parts.line.signals.items()):
        if not signal.categorical:
            continue
        if signals is parts.signals:
            signals = signals.copy()
        present = ~np.isnan(signals[:, column])
        codes, which, counts = np.unique(signals[present, column], return_inverse=True, return_counts=True)
        commonest = np.argsort(-counts, kind="stable")[:MAX_CATEGORIES]
        ranks = np.full(len(codes), UNSEEN)
        ranks[commonest] = np.arange(len(commonest))
        signals[present, column] = ranks[which]
        categories[name] = [parts.labels[code] for code in codes[commonest].tolist()]
    return signals, categories


def _complete(standard: Floats, known: Bools) -> Floats:
    """Regresses missing terms on the others, in rounds. Left at their means they would weaken every relation."""
    rows, width = standard.shape
    gappy = np.flatnonzero(~known.all(axis=0))
    for _ in range(_COMPLETION_ROUNDS if len(gappy) else 0):
        precision = np.linalg.inv((standard.T @ standard + width * np.eye(width)) / rows)
        for term in gappy:
            missing = ~known[:, term]
            standard[missing, term] -= standard[missing] @ precision[term] / precision[term, term]
    return standard


def _blocks(count: int) -> list[slice]:
    edges: Ints = np.linspace(0, count, _BLOCKS + 1).astype(int)
    return [slice(start, stop) for start, stop in pairwise(edges)]


def _regress(causes: Floats, effects: Floats, known: Bools) -> tuple[Floats, Floats]:
    """Ridge slopes, and the residuals of each block of time under a fit to the other blocks.

    Each effect gets the ridge with the least such error: signals that merely drift together fail that test.
    """
    gram, cross = causes.T @ causes, causes.T @ effects
    ridges = _RIDGES * len(causes)

    def solve(gram: Floats, cross: Floats) -> Floats:
        values, vectors = np.linalg.eigh(gram)
        paths: Floats = vectors @ (vectors.T @ cross / (values[:, None] + ridges[:, None, None]))
        return paths

    blocks = _blocks(len(causes))
    paths = [solve(gram - causes[b].T @ causes[b], cross - causes[b].T @ effects[b]) for b in blocks]
    errors = sum(
        (((effects[b] - causes[b] @ path) * known[b]) ** 2).sum(axis=1)
        for b, path in zip(blocks, paths, strict=True)
    )
    best, each = np.argmin(errors, axis=0), np.arange(effects.shape[1])
    residuals = np.vstack(
        [effects[b] - causes[b] @ path[best, :, each].T for b, path in zip(blocks, paths, strict=True)]
    )
    return solve(gram, cross)[best, :, each].T, residuals * known / np.sqrt(known.mean(axis=0).clip(1e-3))


def _steadied_correlation(standard: Floats) -> Floats:
    """The terms' covariance plus the ridge under which each term is best filled in from the rest, in held-out time."""
    gram, identity = standard.T @ standard, np.eye(standard.shape[1])
    errors = np.zeros(len(_RIDGES))
    for block in _blocks(len(standard)):
        # As good as the block's rows for sums of squares, and never more of them than there are terms.
        root = np.asarray(np.linalg.qr(standard[block], mode="r"))
        values, vectors = np.linalg.eigh((gram - root.T @ root) / len(standard))
        rotated, squares = root @ vectors, vectors**2
        for place, ridge in enumerate(_RIDGES):
            misses = (rotated / (values + ridge)) @ vectors.T / (squares @ (1 / (values + ridge)))
            errors[place] += np.linalg.norm(misses, axis=0).sum()
    correlation: Floats = gram / len(standard) + _RIDGES[errors.argmin()] * identity
    return correlation
