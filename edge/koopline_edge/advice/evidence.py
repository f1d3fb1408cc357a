"""The bundle's `advice` section: what the history showed about the controls."""

import numpy as np
from msgspec import Struct
from msgspec.structs import asdict

from koopline_edge.arrays import Bools, Floats, Ints, Plain

# The lengths in parts of the recent stretches from which the coming level of quality is judged.
OUTLOOK_SPANS = (128, 32, 8)


class Region(Struct, frozen=True):
    """The settings that the history covers jointly, in standardised controls.

    An octagon for each pair of controls follows tied, and one-at-a-time, moves. An ellipsoid follows ties among many.
    """

    # Controls by controls: bounds on each pair's sum and difference. The sum's diagonal gives each range, doubled.
    least_sum: Floats
    most_sum: Floats
    most_difference: Floats
    # These map the ellipsoid to the unit ball.
    centre: Floats
    whitening: Floats

    @property
    def ranges(self) -> Floats:
        """Rows of each control's lowest and highest setting."""
        return np.array([self.least_sum.diagonal(), self.most_sum.diagonal()]) / 2

    def covers(self, present: Floats, moves: Floats) -> Bools:
        """For each move, whether it ends inside, or at least no further out than the present settings."""
        points = np.vstack([present, present + moves])
        sums, differences = points[:, :, None] + points[:, None], points[:, :, None] - points[:, None]
        beyond = np.maximum(sums - self.most_sum, self.least_sum - sums)
        beyond = np.maximum(beyond, differences - self.most_difference).reshape(len(points), -1)
        beyond = np.column_stack([beyond, (((points - self.centre) @ self.whitening) ** 2).sum(axis=1) - 1])
        covered: Bools = np.asarray((beyond[1:] <= np.maximum(beyond[0], 0) + 1e-9).all(axis=1))
        return covered


class Evidence(Struct, frozen=True):
    # Why each control that can get no advice cannot, by name. The arrays below are for the other controls.
    refusals: dict[str, str]
    # Their columns among the line's signals, and their mean and spread in the history.
    controls: Ints
    mean: Floats
    scale: Floats
    # By product, or one for all. None for a product that the history hardly made.
    regions: list[Region | None]
    # Whether a control's effect reaches the very part that it was moved for.
    prompt: Bools
    # Controls by quality indices, for a move of one spread: the effect that regression found, its standard
    # error, and what must be added to the network's own slope to agree with it.
    slope: Floats
    slope_error: Floats
    slope_correction: Floats
    # The part of that correction that the network misses on real parts too, so that gauge feedback takes it up.
    # The rest is there because states follow a lasting move further than the model of the usual says.
    slope_unseen: Floats
    # For each quality index: its readings' mean and spread, and their scatter about the network, drift apart.
    quality_mean: Floats
    quality_scale: Floats
    scatter: Floats
    # Outlook spans by quality indices: how much of a recent stretch's deviation lasts, and its usual size
    # in the index's spreads at a fixed setting.
    lasting: Floats
    usual_deviation: Floats
    # Parts by views by signals: the features of parts from all over the history.
    sample: Floats
    # The usual seconds from one part to the next, and to each stage's exit from the one before.
    cycle: float
    transit: Floats

    def knows(self, product: int) -> bool:
        return product >= 0 and self.regions[product] is not None

    def region(self, product: int) -> Region:
        region = self.regions[product]
        assert region is not None
        return region

    def to_plain(self) -> Plain:
        return {**asdict(self), "regions": [region and asdict(region) for region in self.regions]}

    @classmethod
    def from_plain(cls, section: Plain) -> "Evidence":
        return cls(**{**section, "regions": [region and Region(**region) for region in section["regions"]]})


def stage_numbers(columns: list[slice]) -> Ints:
    """The stage of each signal or quality index, from `Line.signal_columns` or `Line.quality_columns`."""
    return np.repeat(np.arange(len(columns)), [each.stop - each.start for each in columns])
