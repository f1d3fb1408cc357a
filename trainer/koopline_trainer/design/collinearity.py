"""Finds controls that moved together, so that the data cannot say which of them did what."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from koopline_edge.arrays import Bools
from koopline_trainer.design.factors import Column, Factors

# Shares of a control's variance that the others leave unexplained.
_TIED = 2e-3
_CLOSE = 0.05


@dataclass(frozen=True)
class Tie:
    """A control that is not fitted, because its standardised value was always this weighted sum of other
    controls'. It has to go on following them. `low` and `high` are its standardised range."""

    column: Column
    leaders: dict[str, float]
    low: float
    high: float


def find_ties(factors: Factors, gaps: Bools, notes: list[str]) -> tuple[list[int], list[Tie]]:
    """The columns to keep, and the ties. Each control is regressed on the noises and the controls before it."""
    correlations = factors.values.T @ factors.values / len(factors)
    if gaps.any():
        present = (~gaps).astype(float)
        shared = (factors.values**2).T @ present
        correlations *= len(factors) / np.sqrt(np.maximum(shared * shared.T, 1e-12))
    count, controls = len(factors.columns), factors.control_count
    # With nearly as many columns as rows any column is a sum of the others, so only pairs mean anything.
    only_pairs = count > len(factors) - 4

    kept: list[int] = []
    dropped, ties = set(), []
    cholesky = np.zeros((count, count))
    for index in [*range(controls, count), *range(controls)]:
        size = len(kept)
        weights = np.zeros(size)
        if only_pairs and size:
            nearest = np.abs(correlations[kept, index]).argmax()
            weights[nearest] = correlations[kept[nearest], index]
        elif size:
            row = solve_triangular(cholesky[:size, :size], correlations[kept, index], lower=True)
            weights = solve_triangular(cholesky[:size, :size].T, row)
            cholesky[size, :size] = row
        own = 1 - float(weights @ correlations[kept, index])
        # Many columns explain a share of anything by chance.
        adjusted = own if only_pairs else own * len(factors) / (len(factors) - size)
        if index < controls and adjusted < _CLOSE:
            leaders = {kept[place]: float(weights[place]) for place in np.flatnonzero(np.abs(weights) > 0.02)}
            notes.append(_note(factors, index, leaders, adjusted))
            if adjusted < _TIED:
                dropped.add(index)
                if max(leaders) < controls:
                    named = {factors.columns[leader].name: weight for leader, weight in leaders.items()}
                    values = factors.values[:, index]
                    ties.append(Tie(factors.columns[index], named, float(values.min()), float(values.max())))
        if adjusted >= _TIED:
            cholesky[size, size] = np.sqrt(own)
            kept.append(index)
    return [index for index in range(count) if index not in dropped], ties


def _note(factors: Factors, index: int, leaders: dict[int, float], own: float) -> str:
    name = factors.columns[index].name
    strongest = sorted(leaders, key=lambda leader: -abs(leaders[leader]))
    names = ", ".join(dict.fromkeys(factors.columns[leader].name for leader in strongest[:4]))
    names += " and others" if len(strongest) > 4 else ""
    if own >= _TIED:
        return (
            f"Control {name} is nearly collinear with {names} (R² {1 - own:.3f}), so their effects are hard "
            "to tell apart. Keep them in step, or vary them separately in a trial."
        )
    remedy = "It was left out." if max(leaders) >= factors.control_count else "Keep it in step."
    return f"Control {name} is collinear with {names}, so their effects cannot be told apart. {remedy}"
