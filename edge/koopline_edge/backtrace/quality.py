"""Traces a part's deviation from a usual part back through the network, to stages and to signals.

By Eq. 12 of the stochastic deep Koopman paper, a latent state is a sum of one term for each stage, each carried
forward by the transitions after it. The signals are moved from the usual part to this one in small steps, one
signal at a time. Each step changes only its own stage's term and the transition into that stage, and the change
in the estimates is charged to it. This integrates along the path without gradients, and the charges add up exactly.

The path is walked twice. Moving each signal alone shows where the deviation *acts*. Moving each signal's own
departure together with the states that usually follow it shows where the deviation *began*.
"""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct

from koopline_edge.arrays import Bools, Floats
from koopline_edge.backtrace.findings import Finding, Suspect, finding_of, shown
from koopline_edge.backtrace.pattern import Pattern
from koopline_edge.estimation.model import Model
from koopline_edge.events import label_code

# Each walk goes to and fro over the signals up to this many times, in about this many steps.
_MAX_ROUNDS = 8
_STEPS = 240
# A signal this many standard deviations from its usual is as likely a fault as ordinary scatter.
_ODD = 3.0
# The signals explain a deviation if they give most of it, or if the odd ones among them give this share.
_MOST, _ODD_SHARE = 2 / 3, 0.2
# A fault in the pattern is the cause if it gives even this share, since the network understates a gross one.
_FAULT_SHARE = 0.03
# The network knows nothing of a value this many times as far out as any in the history.
_FAR = 1.5


class Walk(Struct, frozen=True):
    """Signals by quality indices, in the indices' units. Each column adds up to `estimate - usual`."""

    began: Floats
    acts: Floats
    # By quality index: the network's output for this part and for the usual one.
    estimate: Floats
    usual: Floats
    # By signal: the part's value, and how far that is from what is usual given its causes.
    value: Floats
    departure: Floats


class Contribution(Struct, frozen=True):
    began: float
    acts: float


class Trace(Struct, frozen=True):
    """`deviation` is the sum of the stages or of the signals, plus `correction` and `unexplained`."""

    index: str
    usual: float
    deviation: float
    stages: dict[str, Contribution]
    signals: dict[str, Contribution]
    # What gauge feedback added to the estimate, and by how much a reading differed from that.
    correction: float
    unexplained: float
    finding: Finding


class Tracer:
    """Holds no state, so threads may share it."""

    def __init__(self, model: Model) -> None:
        self._model, self._line, self._usual = model, model.line, model.usual
        self._pattern = Pattern(model.line, model.bundle.sections["alarms"]["process"]["pattern"])
        self._names = self._pattern.names
        residual = np.concatenate([np.diag(covariance) for covariance in self._usual.residual_covariance])
        self._spread = np.where(self._usual.is_state, np.sqrt(residual + 1e-30), self._usual.scale)

    def walk(
        self, features: Sequence[Floats], shift: Floats | None = None, ahead: Sequence[Sequence[Floats]] = ()
    ) -> Walk:
        """`features` has views by signals for each stage so far, and `shift` the present normal in signals' units.

        A stage that the part has yet to pass departs from the usual as it did for the part `ahead` that has just
        left it, if there is one.
        """
        part = self._whole(features)
        reference = self._reference(part[0], shift)
        effects = self._effects(reference, part[0])
        causes = np.linalg.inv(effects)
        departure = (part - reference) @ causes
        departure[:, self._pattern.stage_of >= len(features)] = 0.0
        for other in ahead:
            amounts = (self._pattern.stage_of == len(other) - 1) & ~self._usual.categorical
            departure[:, amounts] = (self._whole(other) - reference) @ causes[:, amounts]
        deviation = departure @ effects
        progress, mover = _staircase(len(reference))
        followed = (progress[:, None] * departure).reshape(
            len(progress) * len(part), len(reference)
        ) @ effects
        paths = (
            np.concatenate([followed.reshape(len(progress), *part.shape), progress[:, None] * deviation])
            + reference
        )
        labels = np.flatnonzero(self._usual.categorical)
        halfway = np.tile(progress[:, None, labels] >= 0.5, (2, 1, 1))
        paths[:, :, labels] = np.where(halfway, part[:, labels], reference[labels])
        estimates = self._model.network.run_line(
            [paths[:, :, own] for own in self._line.signal_columns]
        ).astype(float)
        began, acts = (mover.T @ np.diff(path, axis=0) for path in np.split(estimates, 2))
        return Walk(began, acts, estimates[-1], estimates[0], reference + deviation[0], departure[0])

    def trace(
        self, walk: Walk, index: int, estimate: float, reading: float | None = None, fault: int | None = None
    ) -> Trace:
        """`estimate` is as published. `fault` is a signal that is known to have broken its pattern."""
        value = estimate if reading is None else reading
        deviation = value - float(walk.usual[index])
        began, acts = walk.began[:, index], walk.acts[:, index]
        stages = zip(self._line.stages, self._line.signal_columns, strict=True)
        return Trace(
            list(self._line.quality)[index],
            float(walk.usual[index]),
            deviation,
            {
                stage.name: Contribution(float(began[own].sum()), float(acts[own].sum()))
                for stage, own in stages
            },
            dict(zip(self._names, map(Contribution, began.tolist(), acts.tolist()), strict=True)),
            estimate - float(walk.estimate[index]),
            value - estimate,
            self._finding(walk, index, began / (deviation or 1.0), fault),
        )

    def _finding(self, walk: Walk, index: int, shares: Floats, fault: int | None) -> Finding:
        # Every signal's ordinary scatter moves quality a little. The cause is a signal that is itself out of line.
        distance = np.where(self._usual.categorical, _ODD, walk.departure / self._spread) ** 4
        blame = np.maximum(shares, 0.0) * distance / (distance + _ODD**4)
        if fault is not None and shares[fault] > _FAULT_SHARE:
            blame[fault] = max(shares[fault], 2 * blame.max())
        elif not blame.any() or (shares.sum() < _MOST and min(blame.sum(), shares.sum()) < _ODD_SHARE):
            home = self._line.stage_of_index(index)
            blame = distance * self._unknown_causes(walk, home)
            if not blame.any():
                return Finding(self._line.stages[home].name)
        ranked = [signal for signal in np.argsort(-blame, kind="stable").tolist() if blame[signal] > 0]
        return finding_of([self._suspect(walk, signal, blame[signal] / blame.sum()) for signal in ranked])

    def _unknown_causes(self, walk: Walk, stage: int) -> Bools:
        """Controls and noises so far outside the history that the network cannot say what they do."""
        pattern, habits = self._pattern, self._pattern.habits
        far = _FAR * habits.reach * habits.scale
        is_far = (np.abs(walk.value - habits.mean) > far) & (np.abs(walk.departure) > far)
        unknown: Bools = (
            is_far & (pattern.roles != "state") & ~pattern.categorical & (pattern.stage_of <= stage)
        )
        return unknown

    def _suspect(self, walk: Walk, signal: int, share: float) -> Suspect:
        name, value = self._names[signal], float(walk.value[signal])
        pair = (value, value - float(walk.departure[signal]))
        labels = self._model.categories.get(name)
        written = [shown(number) if labels is None else _label(labels, round(number)) for number in pair]
        group = [self._names[other] for other in self._pattern.twins[signal]]
        stage = self._line.stages[self._pattern.stage_of[signal]].name
        return Suspect(name, stage, round(float(share), 3), written[0], written[1], group)

    def _whole(self, features: Sequence[Floats]) -> Floats:
        """Views by all signals, with the usual for stages to come."""
        known = np.concatenate(features, axis=1)
        whole = np.tile(self._usual.mean, (len(known), 1))
        whole[:, : known.shape[1]] = known
        return whole

    def _reference(self, part: Floats, shift: Floats | None) -> Floats:
        """The usual part, of this part's own product."""
        reference: Floats = self._usual.mean + (0.0 if shift is None else shift)
        if product := self._line.product:
            column = self._names.index(product)
            code = np.array([label_code(_label(self._model.categories[product], round(part[column])))])
            for effects in self._pattern.effects:
                if effects.column == column:
                    reference += effects.of(code)[0] * self._pattern.habits.scale
            reference[column] = part[column]
        return reference

    def _effects(self, reference: Floats, part: Floats) -> Floats:
        """How all signals move for each unit by which one departs."""
        direct = np.eye(len(reference))
        for label in np.flatnonzero(self._usual.categorical & (part != reference)):
            pair = np.tile(reference, (2, 1))
            pair[1, label] = part[label]
            states = np.hstack([self._usual.states(stage, pair) for stage in range(len(self._line.stages))])
            direct[label] = (states[1] - states[0]) / (part[label] - reference[label])
        return self._usual.follow(direct)


def _staircase(signals: int) -> tuple[Floats, Floats]:
    """Points by signals: how far each has moved, from 0 to 1. And steps by signals: which one moves."""
    rounds = min(_MAX_ROUNDS, 2 * max(1, _STEPS // (2 * signals + 1)))
    to_and_fro = np.concatenate([np.eye(signals), np.eye(signals)[::-1]])
    mover = np.tile(to_and_fro, (rounds // 2, 1))
    return np.vstack([np.zeros(signals), mover.cumsum(axis=0) / rounds]), mover


def _label(labels: list[str], index: int) -> str:
    return labels[index] if 0 <= index < len(labels) else "a new value"
