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
        # What each stage hands on is a row of its own signals, raw and then filled, and its latent state. This one
        # stands in for a part that left the stage before this model began.
        self._unknown: list[Floats] = []
        latent = None
        for stage, own in enumerate(self._columns[:-1]):
            _, latent = model.network.run(stage, model.steady(model.usual.mean[None, own]), latent)
            usual = model.usual.mean[own]
            self._unknown.append(np.hstack([np.full(len(usual), np.nan), usual, latent[0]]))
        self._handed_on = [PartWindow(row.shape, np.float64) for row in self._unknown]

    def run(self, exits: Exits) -> Passage:
        stage, own = exits.stage, self._columns[exits.stage]
        raw, filled, upstream = exits.signals, self._builder.encode(stage, exits.signals), None
        if stage:
            raws, fills, latents = zip(
                *(self._handed(before, exits.serial) for before in range(stage)), strict=True
            )
            raw, filled = np.concatenate([*raws, raw], axis=1), np.concatenate([*fills, filled], axis=1)
            upstream = latents[-1]
        filled = self._model.usual.fill(stage, filled)
        features = self._builder.extend(stage, filled[:, own], exits.time)
        quality, latent = self._model.network.run(stage, features, upstream)
        self._features[stage].put(exits.serial, features)
        if stage < len(self._handed_on):
            self._handed_on[stage].put(
                exits.serial, np.concatenate([exits.signals, filled[:, own], latent], axis=1)
            )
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

    def _handed(self, stage: int, serials: Ints) -> tuple[Floats, Floats, Floats]:
        own = self._columns[stage]
        rows, width = self._handed_on[stage].get(serials), own.stop - own.start
        rows[np.isnan(rows[:, -1])] = self._unknown[stage]
        return rows[:, :width], rows[:, width : 2 * width], rows[:, 2 * width :]
