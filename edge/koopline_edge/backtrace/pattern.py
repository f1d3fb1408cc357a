"""The usual pattern of a line's signals: how they follow each other within a part, and from part to part.

Signals are taken in standard units. A signal's *residual* is what is left of it once its causes are taken off:
nothing for a control or a noise, and for a state the controls and noises of its stage and any signal upstream.
So a state that merely follows a fault elsewhere has no residual. Its *innovation* is what is left of the
residual once the previous part's residuals are taken off.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from koopline_edge.arrays import Bools, Floats, Ints, Plain
from koopline_edge.config.line import Line


def complete(rows: Floats, precision: Floats) -> Floats:
    """Puts the likeliest value, given the rest of its row, in place of each NaN."""
    missing = np.isnan(rows)
    filled = np.where(missing, 0.0, rows)
    gapped = np.flatnonzero(missing.any(axis=1))
    alike: dict[bytes, list[int]] = {}
    for row in gapped.tolist():
        alike.setdefault(missing[row].tobytes(), []).append(row)
    for group in alike.values():
        gaps = np.flatnonzero(missing[group[0]])
        pull = precision[gaps] @ filled[group].T
        filled[np.ix_(np.array(group), gaps)] = -np.linalg.solve(precision[np.ix_(gaps, gaps)], pull).T
    return filled


@dataclass(frozen=True)
class StagePattern:
    # The stage's residuals are `structure @ signals`, over the signals up to its own.
    structure: Floats
    # Its innovations are `residuals - lag @ the previous residuals`.
    lag: Floats
    # The inverse covariances of the residuals and of the innovations.
    residual_precision: Floats
    innovation_precision: Floats

    def precision_given(self, free: Bools) -> Floats:
        """The precision of the other innovations given the `free` ones, which may be anything."""
        given, block = self.innovation_precision.copy(), np.ix_(free, free)
        given[block] -= np.linalg.inv(np.linalg.inv(given)[block])
        return given


@dataclass(frozen=True)
class Habits:
    """How each signal behaved alone in the history."""

    mean: Floats
    scale: Floats
    # Whether it keeps one value for long stretches, like a material property.
    held: Bools
    # Whether it is moved in steps, like a setpoint, and whether that happens often.
    stepwise: Bools
    routine: Bools
    # In standard units: its greatest distance from the mean, its greatest move, and the least that counts as a jump.
    reach: Floats
    leap: Floats
    jump: Floats
    # The most parts in a row that can be expected to repeat the value before, and the most that had none.
    longest_repeat: Ints
    longest_gap: Ints


@dataclass(frozen=True)
class LabelEffects:
    """How the other signals' usual values differ with a categorical signal, such as the product."""

    column: int
    # Label codes in rising order, and for each the shifts in standard units.
    codes: Floats
    shifts: Floats

    def of(self, codes: Floats) -> Floats:
        places = np.minimum(np.searchsorted(self.codes, codes), len(self.codes) - 1)
        shifts: Floats = self.shifts[places] * (self.codes[places] == codes)[:, None]
        return shifts


class Pattern:
    def __init__(self, line: Line, fitted: Plain) -> None:
        self.line = line
        self.stages = [StagePattern(**stage) for stage in fitted["stages"]]
        self.habits = Habits(**fitted["habits"])
        self.effects = [LabelEffects(**effects) for effects in fitted["effects"]]
        # For each signal, those that have always moved with it.
        self.twins: list[list[int]] = fitted["twins"]
        self.names = list(line.signals)
        self.stage_of = np.array(
            [number for number, stage in enumerate(line.stages) for _ in stage.signals], int
        )
        self.roles = np.array([signal.role for signal in line.signals.values()], str)
        self.categorical = np.array([signal.categorical for signal in line.signals.values()], bool)
        self._gain = ~self.categorical / self.habits.scale

    def standard(self, signals: Floats) -> Floats:
        """The first so many signals, in standard units about what is usual for their labels. A label itself is 0."""
        end = signals.shape[1]
        standard: Floats = (signals - self.habits.mean[:end]) * self._gain[:end]
        for effects in self.effects:
            if effects.column < end:
                standard -= effects.of(signals[:, effects.column])[:, :end]
        return standard

    @cached_property
    def structure(self) -> Floats:
        """All residuals from all signals. It is lower triangular by stages."""
        whole = np.zeros((len(self.names), len(self.names)))
        for stage, columns in zip(self.stages, self.line.signal_columns, strict=True):
            whole[columns, : columns.stop] = stage.structure
        return whole

    @cached_property
    def response(self) -> Floats:
        """How all signals move with each residual."""
        return np.linalg.inv(self.structure)

    def precision(self, stage: int) -> Floats:
        """The inverse covariance of the signals up to and including a stage's."""
        end = self.line.signal_columns[stage].stop
        total = np.zeros((end, end))
        for earlier in self.stages[: stage + 1]:
            width = earlier.structure.shape[1]
            total[:width, :width] += earlier.structure.T @ earlier.residual_precision @ earlier.structure
        return total
