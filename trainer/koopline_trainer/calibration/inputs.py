"""Measures how much the network's output depends on each signal, and so what it costs not to know one."""

import numpy as np

from koopline_edge.arrays import Floats, Plain
from koopline_edge.batches import Exits
from koopline_edge.estimation.familiarity import MATTERS
from koopline_edge.estimation.forecast import Forecaster, departures
from koopline_edge.estimation.model import Model
from koopline_edge.estimation.passage import Passage, Passages
from koopline_trainer.parts import Parts

# In error deviations for each deviation of a signal: the effect that a fit shows by chance, and the least that any
# signal is granted, since none can be ignored however far out it is.
_CHANCE_EFFECT = 0.1
_LEAST_EFFECT = 0.01
# The history says nothing of a signal that it held constant. A change by this share of its value is taken to matter.
_CONSTANT_CHANGE = 0.25
_LEAST_DOUBT = 0.01


class Probe:
    """Reruns a sample of parts with one stage's signals changed."""

    def __init__(self, model: Model, features: list[Floats]) -> None:
        self._model, self._features = model, features
        self.signals = np.hstack([own[:, 0] for own in features]).astype(float)
        self._outputs = model.network.run_line(features)
        self._upstream: list[Floats | None] = [None]
        for stage, own in enumerate(features):
            self._upstream.append(model.network.run(stage, own, self._upstream[-1])[1])

    def square_change(self, stage: int, signals: Floats) -> Floats:
        """The mean square change of every index when the stage's signals are these instead."""
        line = self._model.line
        shifted = self._features[stage] + (signals - self.signals[:, line.signal_columns[stage]])[:, None]
        outputs = self._model.network.run_line(
            [shifted, *self._features[stage + 1 :]], stage, self._upstream[stage]
        )
        first = line.quality_columns[stage].start
        return np.append(
            np.zeros(first), np.mean((outputs - self._outputs[:, first:]).astype(float) ** 2, axis=0)
        )

    def without(self, stage: int, columns: slice) -> Floats:
        signals = self.signals.copy()
        signals[:, columns] = np.nan
        filled = self._model.usual.fill(stage, signals)
        return self.square_change(stage, filled[:, self._model.line.signal_columns[stage]])

    def varying(self, stage: int, column: int) -> Floats:
        """With an amount moved by one deviation towards its mean, or a category swapped for another part's."""
        usual, signals = self._model.usual, self.signals.copy()
        own = signals[:, column]
        if usual.categorical[column]:
            signals[:, column] = np.roll(own, len(own) // 2)
        else:
            signals[:, column] += np.where(own > usual.mean[column], -1, 1) * usual.scale[column]
        return self.square_change(stage, signals[:, self._model.line.signal_columns[stage]])


def fit_inputs(model: Model, features: list[Floats], unaided: Floats) -> Plain:
    """`features` are those of a sample of parts, and `unaided` is each index's error variance without readings."""
    line, probe = model.line, Probe(model, features)
    varying, alone, joint = np.zeros((3, len(line.signals), len(line.quality)))
    for stage, own in enumerate(line.signal_columns):
        for column in range(own.start, own.stop):
            varying[column] = probe.varying(stage, column)
            alone[column] = probe.without(stage, slice(column, column + 1))
        if own.stop > own.start:
            # Signals that stand in for each other cost more when lost together than one by one.
            rest = np.maximum(probe.without(stage, own) - alone[own].sum(axis=0), 0)
            joint[own] = rest * varying[own] / np.maximum(varying[own].sum(axis=0), 1e-300)
            alone[own] += _LEAST_DOUBT * unaided / (own.stop - own.start)
    sensitivity = np.sqrt(varying)
    return {
        "sensitivity": sensitivity,
        "alone_doubt": alone,
        "joint_doubt": joint,
        "novelty_effects": _novelty_effects(model, sensitivity / np.sqrt(unaided)),
    }


def _novelty_effects(model: Model, sensitivity: Floats) -> Floats:
    usual, line = model.usual, model.line
    effects: Floats = np.maximum(sensitivity - _CHANCE_EFFECT, _LEAST_EFFECT) / usual.scale[:, None]
    constant = ~usual.varied
    size = np.where(usual.mean == 0, usual.scale, np.abs(usual.mean))
    effects[constant] = MATTERS / (_CONSTANT_CHANGE * size[constant, None])
    # An unseen category may differ from the others by more than they differ among themselves.
    effects[usual.categorical] = MATTERS * sensitivity[usual.categorical]
    if line.product:
        product = list(line.signals).index(line.product)
        effects[product] = np.maximum(effects[product], 1.01 * MATTERS)
    return effects


def fit_forecast(model: Model, parts: Parts) -> Plain:
    """Replays parts that passed every stage, to see what lasts between stages and how far forecasts stray."""
    line = model.line
    runner = Passages(model)
    passages = [runner.run(exits) for exits in _exits(parts)]
    persistence = np.concatenate([_persistence(model, passages, stage) for stage in range(len(line.stages))])
    final = np.hstack([passage.quality for passage in passages])
    doubt = np.zeros((len(line.stages), len(line.quality)))
    for stage, outputs in enumerate(Forecaster(model, persistence).outputs(passages)):
        first = line.quality_columns[stage].start
        doubt[stage, first:] = np.mean((outputs - final[:, first:]) ** 2, axis=0)
    return {"persistence": persistence, "forecast_doubt": doubt}


def _exits(parts: Parts) -> list[Exits]:
    times = np.maximum.accumulate(np.maximum.accumulate(parts.time, axis=0), axis=1)
    orders = np.argsort(np.argsort(times, axis=None, kind="stable")).reshape(times.shape)
    serials, enabled = np.arange(len(parts)), np.ones(len(parts), bool)
    return [
        Exits(stage, orders[:, stage], serials, parts.ids, time, time, signals, signals, enabled)
        for stage, own in enumerate(parts.line.signal_columns)
        for time, signals in [(times[:, stage], parts.signals[:, own])]
    ]


def _persistence(model: Model, passages: list[Passage], stage: int) -> Floats:
    own = model.line.signal_columns[stage]
    controls = np.array(
        [signal.role == "control" for signal in model.line.stages[stage].signals.values()], bool
    )
    if not stage:
        return np.ones(len(controls))
    departed = departures(model, stage, passages[stage].filled)
    latest = np.searchsorted(passages[stage].exits.order, passages[stage - 1].exits.order) - 1
    then, now = departed[latest[latest >= 0]], departed[latest >= 0]
    slopes = (then * now).sum(axis=0) / np.maximum((then * then).sum(axis=0), 1e-300)
    return np.where(
        controls | model.usual.categorical[own] | ~model.usual.varied[own], 1.0, np.clip(slopes, 0, 1)
    )
