"""What quality would be with one control at another setting. It rests on the same evidence as advice does."""

import numpy as np

from koopline_edge.advice.evidence import Evidence
from koopline_edge.advice.response import Response
from koopline_edge.arrays import Floats, Plain
from koopline_edge.errors import UserError
from koopline_edge.estimation.estimator import Estimator
from koopline_edge.estimation.intervals import HALF_WIDTH
from koopline_edge.estimation.model import Model
from koopline_edge.events import MAX_AMOUNT
from koopline_edge.web.recent import Recent

_PARTS_USED = 32
_PARTS_FOR_SETTING = 3


class WhatIf:
    def __init__(self, model: Model, since: int) -> None:
        """Parts that arrived before `since` carry another model's corrections."""
        self.model, self._line, self._since = model, model.line, since
        self._evidence = Evidence.from_plain(model.bundle.sections["advice"])
        signals = list(self._line.signals)
        self._controls = [signals[column] for column in self._evidence.controls]
        self._product = signals.index(self._line.product) if self._line.product else None

    def ranges(self) -> dict[str, list[float]]:
        """For each control whose effect is known, its lowest and highest setting in the history."""
        evidence = self._evidence
        known = np.array([region.ranges for region in evidence.regions if region is not None])
        if not known.size:
            return {}
        ends = evidence.mean + evidence.scale * np.array([known[:, 0].min(axis=0), known[:, 1].max(axis=0)])
        return dict(zip(self._controls, ends.T.tolist(), strict=True))

    def latest_parts(self, estimator: Estimator, recent: Recent) -> tuple[Floats, Floats]:
        """Copies of their features, and of the gauge feedback's correction to each quality index."""
        exits = [recent.exits(stage) for stage in range(len(self._line.stages))]
        if all(rows and rows["arrival"][-1] >= self._since for rows in exits):
            serials = exits[-1]["serial"][-_PARTS_USED:]
            features = np.concatenate([estimator.features_of(n, serials) for n in range(len(exits))], axis=2)
            if len(features := features[~np.isnan(features).any(axis=(1, 2))]):
                return features, np.concatenate([rows["correction"][-1] for rows in exits])
        raise UserError("No part has passed the whole line lately, so there is nothing to start from.")

    def answer(self, control: str, value: float | None, features: Floats, correction: Floats) -> Plain:
        """Without a value it answers for the present setting. It reads only its arguments and the model."""
        evidence, number = self._evidence, self._number(control)
        if value is not None and not abs(value) <= MAX_AMOUNT:
            raise UserError(f"Give {control} a finite value.")
        product = 0
        if self._product is not None:
            product = int(features[-1, 0, self._product])
            features = features[features[:, 0, self._product] == product]
        actual = features[:, 0, evidence.controls].astype(float)
        present = np.median(actual[-_PARTS_FOR_SETTING:], axis=0)
        wanted = present.copy()
        wanted[number] = present[number] if value is None else value
        response = Response(self.model, evidence.controls)
        now, then = (
            response.quality(response.held(features, settings)).mean(axis=0)
            + (settings - actual.mean(axis=0)) / evidence.scale @ evidence.slope_correction
            + correction
            for settings in (present, wanted)
        )
        move = (wanted - present) / evidence.scale
        doubt = HALF_WIDTH * np.abs(move) @ evidence.slope_error
        standing = (present - evidence.mean) / evidence.scale
        return {
            "control": control,
            "from": float(present[number]),
            "to": float(wanted[number]),
            "covered": evidence.knows(product)
            and bool(evidence.region(product).covers(standing, move[None])[0]),
            "quality": {
                name: dict(zip(("now", "then", "doubt"), figures, strict=True))
                for name, figures in zip(
                    self._line.quality, np.array([now, then, doubt]).T.tolist(), strict=True
                )
            },
        }

    def _number(self, control: str) -> int:
        if control in self._evidence.refusals:
            raise UserError(f"The effect of {control} is not known: {self._evidence.refusals[control]}.")
        if control not in self._controls:
            raise UserError(
                f"{control!r} is not a control. Choose from: {', '.join(self._controls) or 'none'}."
            )
        return self._controls.index(control)
