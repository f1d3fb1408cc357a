"""Finds the best move of a few controls on a dual response surface: one for the mean, one for the variance.

Every small set of controls gets its own least-loss move, solved for all sets at once. The moves are then rounded
and judged as they would be sent, by the objectives, each control that moves paying a toll.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from koopline_edge.advice.controls import Controls
from koopline_edge.advice.evidence import Evidence, Region
from koopline_edge.advice.objectives import Aim, loss, total_loss, violation
from koopline_edge.arrays import Bools, Floats, Ints

_MOST_MOVED = 3
MOST_EXAMINED = 12
# Shorter moves in the same direction, for when the whole one leaves the covered region.
_SHARES = np.array([1.0, 0.6, 0.3])[:, None, None]
# Prefers the shortest of equally good moves, and keeps the equations solvable.
_RIDGE = 2e-3
_CHECKED_AT_ONCE = 8
_MOST_CHECKED = 256
# The level of an index is taken to be known as well as from the mean of this many readings.
_LEVEL_READINGS = 12


@dataclass(frozen=True)
class Surface:
    """Quality near the present settings. Moves are in the history's spreads. The last axis is the quality index."""

    mean: Floats
    variance: Floats
    # By controls: the slope of the mean and its standard error, and the slope of the variance.
    slope: Floats
    slope_error: Floats
    variance_slope: Floats
    # By controls and controls: half the curvature of the variance.
    variance_curve: Floats

    def changes(self, moves: Floats) -> tuple[Floats, Floats]:
        """What the moves add to the mean and to the variance. Doubt about a slope counts as variance."""
        curve = (moves @ self.variance_curve.reshape(len(self.slope), -1)).reshape(
            len(moves), *self.slope.shape
        )
        variance = moves @ self.variance_slope + (moves[:, :, None] * curve).sum(axis=1)
        return moves @ self.slope, variance + moves**2 @ self.slope_error**2


@dataclass(frozen=True)
class Position:
    """Where the controls stand, in their own units, and which of them may move."""

    setpoints: Floats
    measured: Floats
    low: Floats
    high: Floats
    free: Bools


class Solver:
    def __init__(
        self,
        aims: list[Aim],
        surface: Surface,
        movable: Ints,
        controls: Controls,
        evidence: Evidence,
        region: Region,
    ) -> None:
        self.aims, self.surface = aims, surface
        self._controls, self._evidence = controls, evidence
        self._region, self._ranges = region, evidence.mean + evidence.scale * region.ranges
        self._pull, self._stiffness, by_variance = _derivatives(aims, surface.mean, surface.variance)
        self.by_variance = by_variance
        self._variance_pull = surface.variance_slope @ by_variance
        hessian = (
            surface.slope * self._stiffness
        ) @ surface.slope.T + 2 * surface.variance_curve @ by_variance
        hessian += np.diag(2 * surface.slope_error**2 @ by_variance + _RIDGE)
        sets = [each for size in range(1, _MOST_MOVED + 1) for each in combinations(movable.tolist(), size)]
        width = min(_MOST_MOVED, len(movable))
        # A smaller set is padded with its last control, and the padding is kept out of its equations.
        self._sets = np.array([each + each[-1:] * (width - len(each)) for each in sets])
        self._real = np.arange(width) < np.array([len(each) for each in sets])[:, None]
        self._hessians = np.where(
            self._real[:, :, None] & self._real[:, None],
            hessian[self._sets[:, :, None], self._sets[:, None]],
            np.eye(width),
        )
        self._inverses = np.linalg.inv(self._hessians)
        self._places = (self._sets[..., None] == np.arange(len(hessian))) * self._real[..., None] * 1.0

    def moves(self, mean: Floats, position: Position, toll: Floats) -> Iterator[Floats]:
        """The moves that are worth their tolls and stay within all bounds, best first, in the history's spreads."""
        scale, variance = self._evidence.scale, self.surface.variance
        least, most = self._ranges + position.setpoints - position.measured
        low, high = self._controls.inwards(np.maximum(position.low, least), np.minimum(position.high, most))
        position = replace(position, low=low, high=high, free=position.free & (low <= high))
        wanted = (_SHARES * self._least_loss(mean, position)).reshape(-1, len(scale))
        rounded = self._controls.rounded(position.setpoints + wanted * scale)
        reached = np.minimum(np.maximum(rounded, position.low), position.high)
        moves = np.where((wanted != 0) & position.free, (reached - position.setpoints) / scale, 0.0)
        moves = np.vstack([np.zeros(len(scale)), np.where(np.abs(moves) > 1e-6, moves, 0.0)])
        shift, widening = self.surface.changes(moves)
        costs = total_loss(self.aims, mean + shift, np.maximum(variance + widening, 0)) + (moves != 0) @ toll
        ranked = np.argsort(costs, kind="stable")[: min(np.count_nonzero(costs < costs[0]), _MOST_CHECKED)]
        present = (position.measured - self._evidence.mean) / scale
        for first in range(0, len(ranked), _CHECKED_AT_ONCE):
            rows = ranked[first : first + _CHECKED_AT_ONCE]
            outside = violation(self.aims, np.vstack([mean, mean + shift[rows]]))
            allowed = self._region.covers(present, moves[rows]) & (outside[1:] <= outside[0])
            yield from moves[rows[allowed]]

    def worthwhile(self, mean: Floats, position: Position, toll: Floats) -> tuple[Floats, Floats] | None:
        """The best move and its shift in the mean, if its gain on the surface exceeds its uncertainty."""
        move = next(self.moves(mean, position, toll), None)
        if move is None:
            return None
        (shift,), (widening,) = self.surface.changes(move[None])
        gain = -self._pull_at(mean + shift / 2) @ shift - self.by_variance @ widening
        return (move, shift) if gain > self.doubt(mean, move, shift) else None

    def doubt(self, mean: Floats, move: Floats, shift: Floats) -> float:
        """The standard error of a move's gain, from doubt about where quality stands and about the slopes."""
        level = self._stiffness * shift * self._evidence.scatter
        slopes = self._pull_at(mean + shift) ** 2 @ (move**2 @ self.surface.slope_error**2)
        return float(np.sqrt(level @ level / _LEVEL_READINGS + slopes))

    def _pull_at(self, mean: Floats) -> Floats:
        pull: Floats = self._pull + self._stiffness * (mean - self.surface.mean)
        return pull

    def _least_loss(self, mean: Floats, position: Position) -> Floats:
        """Sets by controls: the free optimum, clipped to the bounds and then improved a control at a time."""
        gradient = (self.surface.slope @ self._pull_at(mean) + self._variance_pull)[self._sets]
        low, high = (
            np.where(position.free, (bound - position.setpoints) / self._evidence.scale, 0)[self._sets]
            * self._real
            for bound in (position.low, position.high)
        )
        free = -(self._inverses @ gradient[..., None])[..., 0] * self._real
        moves = np.minimum(np.maximum(free, low), high)
        if (moves != free).any():
            for place in [*range(moves.shape[1])] * 2:
                row = self._hessians[:, place]
                step = (gradient[:, place] + (row * moves).sum(axis=1)) / row[:, place]
                moves[:, place] = np.minimum(
                    np.maximum(moves[:, place] - step, low[:, place]), high[:, place]
                )
        placed: Floats = (moves[:, None] @ self._places)[:, 0]
        return placed


def _derivatives(aims: list[Aim], mean: Floats, variance: Floats) -> Floats:
    """Each weighted loss's first and second derivatives by its mean, and its first by its variance."""
    rows = []
    for aim, centre, spread in zip(aims, mean, variance, strict=True):
        widening = 0.01 * spread
        means = centre + aim.scale * np.array([0.0, -1.0, 1.0, 0.0])
        at, below, above, wider = aim.weight * loss(aim, means, spread + widening * np.array([0, 0, 0, 1]))
        curvature = max(above + below - 2 * at, 0) / aim.scale**2
        rows.append([(above - below) / (2 * aim.scale), curvature, (wider - at) / widening])
    return np.array(rows).T
