"""The predictors fitted to one stretch of history, and a blend of them as one model."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from koopline_edge.arrays import Floats, Ints
from koopline_edge.estimation.features import SignalModel
from koopline_trainer.ranges import trusted_range
from koopline_trainer.sdk.fitting import fit_koopman
from koopline_trainer.sdk.inputs import Scaler
from koopline_trainer.sdk.linear import fit_slopes
from koopline_trainer.sdk.settings import Design

# A candidate's level is its mean residual, weighted to forget over this share of the index's readings.
_LEVEL_MEMORIES = (np.inf, 0.2, 0.05)
# How far an estimate may go beyond the readings of the history, as a share of their range.
_REACH = 1.0
_CHUNK = 4096
# Candidates are a constant, a linear path without and with memory, and then one for each recipe.
FIRST_NETWORK = 3


@dataclass(frozen=True)
class Examples:
    """Parts with at least one reading, in time order."""

    # Each example's row in the history.
    rows: Ints
    features: list[Floats]
    readings: Floats

    def take(self, chosen: Ints | slice) -> "Examples":
        return Examples(self.rows[chosen], [own[chosen] for own in self.features], self.readings[chosen])


class Candidates:
    def __init__(
        self,
        model: SignalModel,
        design: Design,
        examples: Examples,
        *,
        drifting: bool,
        seed: int,
        advance: Callable[[], None],
    ) -> None:
        self.line, self.design = model.line, design
        self.scalers = [Scaler.fit(model, stage, own) for stage, own in enumerate(examples.features)]
        readings = np.ma.masked_invalid(np.clip(examples.readings, *trusted_range(examples.readings)))
        # No estimate leaves this range, whatever the signals do together.
        self.low, self.high = trusted_range(examples.readings, _REACH)
        self.is_read = readings.count(axis=0) > 0
        self.centre: Floats = readings.mean(axis=0).filled(0.0)
        # Zero for an index that never varied, whose estimate is then its constant.
        self.scale: Floats = readings.std(axis=0).filled(0.0)
        targets = ((readings - self.centre) / np.where(self.scale > 0, self.scale, 1)).filled(np.nan)
        inputs = self._inputs(examples.features)
        self.network = fit_koopman(
            design,
            inputs,
            self.scalers,
            [targets[:, own] for own in self.line.quality_columns],
            seed,
            advance,
        )
        # Paths by all inputs by quality indices, in standard units.
        self.slopes = self._fit_linear_paths(np.hstack(inputs), targets, drifting)
        # Candidates by memories by quality indices, in the indices' units.
        self.levels = _levels(readings.filled(np.nan) - self.predict(examples.features), drifting)

    def predict(self, features: list[Floats]) -> Floats:
        """Candidates by rows by quality indices, before any level is added."""
        starts = range(0, len(features[0]), _CHUNK)
        chunks = [self._predict([own[start : start + _CHUNK] for own in features]) for start in starts]
        return self.centre + self.scale * np.concatenate(chunks, axis=1)

    def _inputs(self, features: list[Floats]) -> list[Floats]:
        return [scaler(own) for scaler, own in zip(self.scalers, features, strict=True)]

    def _predict(self, features: list[Floats]) -> Floats:
        inputs = self._inputs(features)
        members = self.network([torch.from_numpy(own) for own in inputs]).numpy()
        recipes = members.reshape(-1, self.design.copies, *members.shape[1:]).mean(axis=1)
        return np.concatenate([np.zeros_like(recipes[:1]), np.hstack(inputs) @ self.slopes, recipes])

    def _fit_linear_paths(self, inputs: Floats, targets: Floats, drifting: bool) -> Floats:
        slopes = np.zeros((2, inputs.shape[1], targets.shape[1]), np.float32)
        if not self.design.blended:
            return slopes
        signal = np.concatenate([scaler.signal for scaler in self.scalers])
        view = np.concatenate([scaler.view for scaler in self.scalers])
        for signals, indices in zip(self.line.signal_columns, self.line.quality_columns, strict=True):
            so_far = signal < signals.stop
            for index in range(indices.start, indices.stop):
                read = ~np.isnan(targets[:, index])
                for path, seen in zip(slopes, (so_far & (view == 0), so_far), strict=True):
                    path[seen, index] = fit_slopes(
                        inputs[read][:, seen],
                        targets[read, index],
                        signal[seen],
                        view[seen],
                        drifting=drifting,
                    )
        return slopes


def _levels(residuals: Floats, drifting: bool) -> Floats:
    memories = np.array(_LEVEL_MEMORIES if drifting else _LEVEL_MEMORIES[:1])
    levels = np.zeros((len(residuals), len(memories), residuals.shape[2]))
    for index in range(residuals.shape[2]):
        known = residuals[:, ~np.isnan(residuals[0, :, index]), index]
        if count := known.shape[1]:
            weights = np.exp(np.arange(1 - count, 1)[:, None] / (memories * count))
            levels[:, :, index] = known @ weights / weights.sum(axis=0)
    return levels


@dataclass(frozen=True)
class Blend:
    candidates: Candidates
    # The shape of `candidates.levels`. Each quality index's weights sum to one.
    weights: Floats

    @property
    def shares(self) -> Floats:
        """Candidates by quality indices."""
        shares: Floats = self.weights.sum(axis=1)
        return shares

    @property
    def level(self) -> Floats:
        level: Floats = (self.weights * self.candidates.levels).sum(axis=(0, 1))
        return level

    def predict(self, features: list[Floats]) -> Floats:
        estimates: Floats = (
            np.einsum("crq,cq->rq", self.candidates.predict(features), self.shares) + self.level
        )
        return np.clip(estimates, self.candidates.low, self.candidates.high)
