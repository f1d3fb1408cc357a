"""The predictors fitted to one stretch of history, and a blend of them as one model."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from koopline_edge.arrays import Bools, Floats, Ints
from koopline_edge.estimation.features import SignalModel
from koopline_trainer.ranges import trusted_range
from koopline_trainer.sdk.fitting import fit_koopman
from koopline_trainer.sdk.inputs import Scaler
from koopline_trainer.sdk.linear import fit_slopes
from koopline_trainer.sdk.settings import Design, Views

# A candidate's level is its mean residual, weighted to forget over this share of the index's readings.
_LEVEL_MEMORIES = (np.inf, 0.2, 0.05)
# How far an estimate may go beyond the readings of the history, as a share of their range.
_REACH = 1.0
# Categories dominate an index if they leave less than this share of its variance.
_LEFT_BY_CATEGORIES = 0.1
_CHUNK = 4096
# Candidates are a constant, these linear paths, and then the networks of each recipe.
_LINEAR_PATHS: tuple[Views, ...] = ("own", "all")
FIRST_NETWORK = 1 + len(_LINEAR_PATHS)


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
        inputs = self._inputs(examples.features)
        all_inputs = np.hstack(inputs)
        self.category_slopes = self._fit_category_levels(all_inputs, readings.filled(np.nan), drifting)
        rest = readings - all_inputs @ self.category_slopes - self.centre
        # Zero for an index that never varied, whose estimate is then its constant.
        self.scale: Floats = rest.std(axis=0).filled(0.0)
        targets = (rest / np.where(self.scale > 0, self.scale, 1)).filled(np.nan)
        self.network = fit_koopman(
            design,
            inputs,
            self.scalers,
            [targets[:, own] for own in self.line.quality_columns],
            seed,
            advance,
        )
        # Paths by all inputs by quality indices, in standard units.
        self.slopes = np.array(
            [
                self._fit_slopes(
                    all_inputs, targets, np.concatenate([own.sees(views) for own in self.scalers]), drifting
                )
                for views in _LINEAR_PATHS
            ]
        )
        # Candidates by memories by quality indices, in the indices' units.
        self.levels = _levels(readings.filled(np.nan) - self.predict(examples.features), drifting)

    def predict(self, features: list[Floats]) -> Floats:
        """Candidates by rows by quality indices, before any level is added."""
        starts = range(0, len(features[0]), _CHUNK)
        chunks = [self._predict([own[start : start + _CHUNK] for own in features]) for start in starts]
        return np.concatenate(chunks, axis=1)

    def errors(self, examples: Examples) -> Floats:
        """Candidates by memories by rows by quality indices. NaN for an index that was never seen to vary."""
        readings = np.where(self.scale > 0, examples.readings, np.nan)
        errors: Floats = (readings - self.predict(examples.features))[:, None] - self.levels[:, :, None]
        return errors

    def _inputs(self, features: list[Floats]) -> list[Floats]:
        return [scaler(own) for scaler, own in zip(self.scalers, features, strict=True)]

    def _predict(self, features: list[Floats]) -> Floats:
        inputs = self._inputs(features)
        members = self.network([torch.from_numpy(own) for own in inputs]).numpy()
        recipes = members.reshape(-1, self.design.copies, *members.shape[1:]).mean(axis=1)
        all_inputs = np.hstack(inputs)
        standard = np.concatenate([np.zeros_like(recipes[:1]), all_inputs @ self.slopes, recipes])
        estimates: Floats = self.centre + all_inputs @ self.category_slopes + self.scale * standard
        return estimates

    def _fit_category_levels(self, inputs: Floats, readings: Floats, drifting: bool) -> Floats:
        """Products can differ by far more than their parts do, and the rest would be lost beside that.

        For such an index each category's level is taken out first. For others it is left to the candidates, where
        validation can judge it.
        """
        is_flag = np.concatenate([np.arange(len(scaler.gain)) >= len(scaler.low) for scaler in self.scalers])
        slopes = self._fit_slopes(inputs, readings, is_flag, drifting)
        before, after = (
            np.ma.masked_invalid(values).var(axis=0) for values in (readings, readings - inputs @ slopes)
        )
        kept: Floats = slopes * np.ma.filled(after < _LEFT_BY_CATEGORIES * before, False)
        return kept

    def _fit_slopes(self, inputs: Floats, targets: Floats, allowed: Bools, drifting: bool) -> Floats:
        """All inputs by quality indices. An index has slopes only on the signals of its own and earlier stages."""
        slopes = np.zeros((inputs.shape[1], targets.shape[1]), np.float32)
        if not self.design.blended:
            return slopes
        signal = np.concatenate([scaler.signal for scaler in self.scalers])
        view = np.concatenate([scaler.view for scaler in self.scalers])
        for signals, indices in zip(self.line.signal_columns, self.line.quality_columns, strict=True):
            seen = allowed & (signal < signals.stop)
            visible = inputs[:, seen]
            for index in range(indices.start, indices.stop):
                read = ~np.isnan(targets[:, index])
                slopes[seen, index] = fit_slopes(
                    visible[read], targets[read, index], signal[seen], view[seen], drifting=drifting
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
