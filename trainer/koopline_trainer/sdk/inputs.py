"""Clamps and scales a stage's features into the network's inputs. The exported graph does the same."""

from dataclasses import dataclass

import numpy as np

from koopline_edge.arrays import Bools, Floats, Ints
from koopline_edge.estimation.features import SignalModel
from koopline_trainer.ranges import trusted_range
from koopline_trainer.sdk.settings import Views
from koopline_trainer.sdk.usual_fit import MARGIN


@dataclass(frozen=True)
class Scaler:
    """Inputs are the flattened features, then one flag for each category of each categorical signal."""

    # By flattened feature.
    low: Floats
    high: Floats
    # By flag: the feature that it looks at, and the value that raises it.
    flag_feature: Ints
    flag_value: Floats
    # By input. The gain is zero for what never varied, so that a change in it can do nothing.
    centre: Floats
    gain: Floats
    signal: Ints
    view: Ints
    # The number of views that are averages.
    averages: int

    @classmethod
    def fit(cls, model: SignalModel, stage: int, features: Floats) -> "Scaler":
        rows, views, signals = features.shape
        names = list(model.line.stages[stage].signals)
        flags = [
            (column, rank)
            for column, name in enumerate(names)
            for rank in range(len(model.categories.get(name, ())))
        ]
        flag_feature, flag_value = np.array(flags, int).reshape(-1, 2).T
        flat = features.reshape(rows, views * signals)
        low, high = (bound.astype(np.float32) for bound in trusted_range(flat, MARGIN))
        values = np.hstack([np.clip(flat, low, high), flat[:, flag_feature] == flag_value])
        centre, spread = values.mean(axis=0, dtype=float), values.std(axis=0, dtype=float)
        # Views share their signal's scale: an average that hardly moves must not be blown up.
        scale = np.tile(spread[:signals], views)
        own = model.line.signal_columns[stage]
        usable = np.tile(~model.usual.categorical[own], views) & (scale > 0) & (high > low)
        # A signal without a dead time only repeats itself in the delayed view.
        usable[(1 + len(model.spans)) * signals :] &= np.tile(
            model.delay[own] > 0, views - 1 - len(model.spans)
        )
        gain = np.concatenate([usable / np.where(usable, scale, 1), 2.0 * (spread[flat.shape[1] :] > 0)])
        signal = own.start + np.concatenate([np.tile(np.arange(signals), views), flag_feature])
        view = np.concatenate([np.repeat(np.arange(views), signals), np.zeros(len(flags), int)])
        return cls(
            low,
            high,
            flag_feature,
            flag_value.astype(np.float32),
            centre.astype(np.float32),
            gain.astype(np.float32),
            signal,
            view,
            len(model.spans),
        )

    def sees(self, views: Views) -> Bools:
        """The inputs among those views that ever varied."""
        first, last = {"own": (0, 0), "all": (0, self.averages + 1), "slow": (2, self.averages)}[views]
        seen: Bools = (self.gain > 0) & (self.view >= first) & (self.view <= last)
        return seen

    def __call__(self, features: Floats) -> Floats:
        flat = features.reshape(len(features), len(self.low))
        values = np.hstack(
            [np.clip(flat, self.low, self.high), flat[:, self.flag_feature] == self.flag_value]
        )
        return (values - self.centre) * self.gain
