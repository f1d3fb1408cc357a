"""Runs the network as parts leave each stage, and keeps what later stages need of them."""

import numpy as np
from msgspec import Struct

from koopline_edge.arrays import Floats, Ints, Plain
from koopline_edge.batches import Exits
from koopline_edge.estimation.features import Features
from koopline_edge.estimation.model import Model
from koopline_edge.window import PartWindow

RECENT_PARTS = 1000


class Passage(Struct, frozen=True):
    exits: Exits
    # The signals of every stage so far: as they came, and encoded with their gaps filled.
    raw: Floats
    filled: Floats
    features: Floats
    quality: Floats
    latent: Floats


class Passages:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._columns = model.line.signal_columns
        self._builder = Features(model)
        self._features = [PartWindow((model.views, own.stop - own.start)) for own in self._columns]
        # What each stage hands on is a row of raw signals, filled signals and latent state. This one stands in
        # for a part that left the stage before this model began.
        self._unknown: list[Floats] = []
        latent = None
        for stage, own in enumerate(self._columns[:-1]):
            _, latent = model.network.run(stage, model.steady(model.usual.mean[None, own]), latent)
            self._unknown.append(
                np.hstack([np.full(own.stop, np.nan), model.usual.mean[: own.stop], latent[0]])
            )
        self._handed_on = [PartWindow(row.shape, np.float64) for row in self._unknown]

    def run(self, exits: Exits) -> Passage:
        stage, own = exits.stage, self._columns[exits.stage]
        raw, filled, upstream = exits.signals, self._builder.encode(stage, exits.signals), None
        if stage:
            before = self._handed_on[stage - 1].get(exits.serial)
            before[np.isnan(before[:, -1])] = self._unknown[stage - 1]
            raw = np.concatenate([before[:, : own.start], raw], axis=1)
            filled = np.concatenate([before[:, own.start : 2 * own.start], filled], axis=1)
            upstream = before[:, 2 * own.start :]
        filled = self._model.usual.fill(stage, filled)
        features = self._builder.extend(stage, filled[:, own], exits.time)
        quality, latent = self._model.network.run(stage, features, upstream)
        self._features[stage].put(exits.serial, features)
        if stage < len(self._handed_on):
            self._handed_on[stage].put(exits.serial, np.concatenate([raw, filled, latent], axis=1))
        return Passage(exits, raw, filled, features, quality, latent)

    def features_of(self, stage: int, serials: Ints) -> Floats:
        return self._features[stage].get(serials)

    def forget_before(self, oldest_in_flight: int) -> None:
        for window in self._handed_on:
            window.forget_before(oldest_in_flight)
        for window in self._features:
            window.forget_before(oldest_in_flight - RECENT_PARTS)

    def snapshot(self) -> Plain:
        return {
            "builder": self._builder.snapshot(),
            "features": [window.snapshot() for window in self._features],
            "handed_on": [window.snapshot() for window in self._handed_on],
        }

    def restore(self, state: Plain) -> None:
        self._builder.restore(state["builder"])
        windows = zip(
            [*self._features, *self._handed_on], [*state["features"], *state["handed_on"]], strict=True
        )
        for window, saved in windows:
            window.restore(saved)
