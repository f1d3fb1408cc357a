"""Carries a part through the stages that it has yet to pass.

Controls are taken to stay where they are, and states to follow the part's upstream signals as they usually do.
Whatever was unusual about a noise or a state for the stage's latest part lasts as far as it did in the history.
"""

import numpy as np

from koopline_edge.arrays import Floats, Ints, Plain
from koopline_edge.estimation.model import Model
from koopline_edge.estimation.passage import Passage


def departures(model: Model, stage: int, filled: Floats) -> Floats:
    """How far each of the stage's signals is from the usual: a state given the other signals, the rest outright."""
    usual, own = model.usual, model.line.signal_columns[stage]
    signals = np.minimum(np.maximum(filled, usual.low[: own.stop]), usual.high[: own.stop])
    return signals[:, own] - np.where(usual.is_state[own], usual.states(stage, signals), usual.mean[own])


class Forecaster:
    def __init__(self, model: Model, persistence: Floats) -> None:
        """`persistence` is, for each signal, the share of a departure that lasts until a part gets there."""
        self._model = model
        self._columns = model.line.signal_columns
        self._persistence = persistence
        self._has_quality = [bool(stage.quality) for stage in model.line.stages]
        # By stage, for the latest part: one row of features, and of departures.
        self.features = [model.steady(model.usual.mean[None, own]) for own in self._columns]
        self._departures: list[Floats] = [np.zeros((1, own.stop - own.start)) for own in self._columns]

    def outputs(self, passages: list[Passage]) -> list[Floats]:
        """For each passage, the network's output for that stage and every later one."""
        orders: dict[int, Ints] = {}
        for passage in passages:
            stage = passage.exits.stage
            orders[stage] = passage.exits.order
            self.features[stage] = np.concatenate([self.features[stage], passage.features])
            if stage:
                latest = departures(self._model, stage, passage.filled)
                self._departures[stage] = np.concatenate([self._departures[stage], latest])
        outputs = [self._carry(passage, orders) for passage in passages]
        for stage in orders:
            self.features[stage] = self.features[stage][-1:].copy()
            self._departures[stage] = self._departures[stage][-1:].copy()
        return outputs

    def snapshot(self) -> Plain:
        return {"features": self.features, "departures": self._departures}

    def restore(self, state: Plain) -> None:
        self.features, self._departures = list(state["features"]), list(state["departures"])

    def _carry(self, passage: Passage, orders: dict[int, Ints]) -> Floats:
        usual, order = self._model.usual, passage.exits.order
        signals, latent, outputs = passage.filled, passage.latent, [passage.quality]
        for stage in range(passage.exits.stage + 1, len(self._columns)):
            if not any(self._has_quality[stage:]):
                break
            own = self._columns[stage]
            latest = np.searchsorted(orders[stage], order) if stage in orders else np.zeros(len(order), int)
            lasting = self._departures[stage][latest] * self._persistence[own]
            signals = np.concatenate([signals, usual.mean[own] + lasting], axis=1)
            signals[:, own] = usual.states(stage, signals) + lasting * usual.is_state[own]
            features = self.features[stage][latest]
            features[:, 0] = signals[:, own]
            quality, latent = self._model.network.run(stage, features, latent)
            outputs.append(quality)
        return np.concatenate(outputs, axis=1, dtype=float)
