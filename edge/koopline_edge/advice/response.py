"""What the network says quality would be at other settings, with the states following the controls."""

from math import prod

import numpy as np

from koopline_edge.arrays import Floats, Ints
from koopline_edge.estimation.model import Model

# A signal moves with a control if one spread of the control shifts it by this share of its own.
_NOTABLE = 0.1


class Response:
    """Features are parts by views by all of the line's signals. Settings are for `controls`, in their own units."""

    def __init__(self, model: Model, controls: Ints) -> None:
        self._model, self._controls = model, controls
        self._columns = model.line.signal_columns
        # Controls by signals: how everything moves when one control moves by one unit.
        self._follow = model.usual.follow(np.eye(len(model.line.signals))[controls]).astype(np.float32)

    def quality(self, features: Floats) -> Floats:
        """Parts by all quality indices. Leading axes are kept, and go through the network as one batch."""
        rows = features.reshape(prod(features.shape[:-2]), *features.shape[-2:])
        quality = self._model.network.run_line([rows[..., columns] for columns in self._columns])
        return quality.astype(float).reshape(*features.shape[:-2], -1)

    def within_range(self, features: Floats) -> Ints:
        """The parts for which the network takes at their word all the signals that the controls move."""
        usual, signals = self._model.usual, features[:, 0]
        moves = np.abs(self._follow * usual.scale[self._controls, None]).max(axis=0) > _NOTABLE * usual.scale
        beyond: Ints = (((signals < usual.low) | (signals > usual.high)) & moves).sum(axis=1)
        return np.flatnonzero(beyond == 0)

    def moved(self, features: Floats, moves: Floats) -> Floats:
        """The features had the controls been higher by `moves` for a long time."""
        return features + (moves.astype(np.float32) @ self._follow)[..., None, :]

    def held(self, features: Floats, settings: Floats) -> Floats:
        """The features had the controls been at `settings` all along."""
        return features + (settings.astype(np.float32) - features[..., self._controls]) @ self._follow

    def slopes(self, features: Floats, steps: Floats, quality: Floats) -> Floats:
        """Steps by parts by quality indices: what each row of `steps` does to each part, whose quality is given.

        Parts step up and down by turns, which gives a central difference on average at half the cost.
        """
        sides = np.resize([1.0, -1.0], (len(features), 1))
        changes: Floats = (self.quality(self.moved(features, steps[:, None, :] * sides)) - quality) * sides
        return changes
