"""The advice job: fits the response near the present settings from ONNX batches, and looks for a better setting.

The noise draws are real parts, recent ones and some from the history, each taken back to the present settings.
"""

from dataclasses import dataclass
from itertools import islice

import numpy as np

from koopline_edge.advice.aims import aims_for, stake
from koopline_edge.advice.controls import Controls
from koopline_edge.advice.evidence import OUTLOOK_SPANS, Evidence
from koopline_edge.advice.objectives import total_loss
from koopline_edge.advice.outlook import coming_level
from koopline_edge.advice.response import Response
from koopline_edge.advice.solver import MOST_EXAMINED, Position, Solver, Surface
from koopline_edge.arrays import Floats, Ints, Plain
from koopline_edge.config.line import Line

# Each control that moves must win this share of the loss, and this much if it turns back on its last move.
_TOLL = 0.01
_TURNING_TOLL = 0.06
# The finite difference, in the history's spreads.
_STEP = 0.5
# Rows through one stage's graph that the slopes may cost, and the bounds on the draws that this leaves.
_ROW_BUDGET = 2400
_DRAWS = (24, 96)
_FEWEST_OF_PRODUCT = 16
# A control's value this many spreads from the present setting is a glitch, and counts no further.
_WILD = 8


@dataclass(frozen=True)
class Situation:
    """The job's frozen inputs."""

    # The features of parts of the present product, oldest first: the latest ones, and a sample from before them.
    recent: Floats
    earlier: Floats
    # The product's number, which is zero on a line without products.
    product: int
    position: Position
    # For each quality index: the gauge feedback's correction, and rows of targets, lower and upper limits.
    correction: Floats
    limits: Floats
    # For each control, the sign of its last advised move if that was lately, else zero.
    heading: Floats
    # Counts the jobs, so that on a line with very many controls each gets its turn.
    turn: int


@dataclass(frozen=True)
class _Draws:
    """Parts at the present settings: half recent, half from the history. `weights` are for means."""

    features: Floats
    quality: Floats
    weights: Floats


class Planner:
    def __init__(
        self, line: Line, evidence: Evidence, controls: Controls, response: Response, alpha: float
    ) -> None:
        self._line, self._evidence, self._controls = line, evidence, controls
        self._response, self._alpha = response, alpha
        self._product = list(line.signals).index(line.product) if line.product else None

    def plan(self, situation: Situation) -> Plain:
        evidence, response, position = self._evidence, self._response, situation.position
        groups = (situation.recent, self._history_like(situation), situation.earlier)
        parts = np.concatenate(groups)
        moves = np.clip((position.measured - parts[:, 0, evidence.controls]) / evidence.scale, -_WILD, _WILD)
        parts = response.held(parts, position.measured)
        quality = response.quality(parts)
        settled = quality + moves @ (evidence.slope_correction - evidence.slope_unseen)
        recent, history, earlier = np.split(settled, np.cumsum([len(group) for group in groups[:2]]))
        level, has_changed = coming_level(recent, history, earlier, evidence)
        # The gauge feedback was learnt at the settings that recent parts really had.
        level += (
            situation.correction
            + moves[: len(recent)][-OUTLOOK_SPANS[1] :].mean(axis=0) @ evidence.slope_unseen
        )
        examined = self._examined(situation)
        rows = self._draws(parts[: len(recent)], len(history), len(examined))
        # Once the noise has changed, only the recent half of the draws says what the controls do to the mean.
        telling = np.arange(len(rows)) < (len(rows) // 2 if has_changed else len(rows))
        draws = _Draws(parts[rows], quality[rows], telling / telling.sum())
        surface = self._surface(draws, level, examined)
        move = self._best_move(situation, surface, draws, examined)
        return {
            "surface": vars(surface),
            "limits": situation.limits,
            "product": situation.product,
            "move": move,
        }

    def _history_like(self, situation: Situation) -> Floats:
        sample = self._evidence.sample
        if self._product is None:
            return sample
        alike = sample[sample[:, 0, self._product] == situation.product]
        return alike if len(alike) >= _FEWEST_OF_PRODUCT else situation.recent

    def _examined(self, situation: Situation) -> Ints:
        open_to_advice = np.flatnonzero(~self._controls.locked)
        return np.sort(np.roll(open_to_advice, -situation.turn * MOST_EXAMINED // 2)[:MOST_EXAMINED])

    def _draws(self, recent: Floats, history: int, examined: int) -> Ints:
        """Rows of the parts: first half recent ones, then as many from the history."""
        half = int(np.clip(_ROW_BUDGET // (examined * len(self._line.stages)), *_DRAWS)) // 4 * 2
        # The network is flat beyond the range that it knows, where it would show a control to have no effect.
        latest = self._response.within_range(recent)[-2 * half :]
        old = len(recent) + np.arange(history)
        groups = (latest if len(latest) >= min(len(recent), half) // 2 else old, old)
        return np.concatenate([rows[np.linspace(0, len(rows) - 1, half).astype(int)] for rows in groups])

    def _surface(self, draws: _Draws, level: Floats, examined: Ints) -> Surface:
        evidence = self._evidence
        steps = _STEP * np.diag(evidence.scale)[examined]
        slopes: Floats = np.zeros((len(evidence.scale), *draws.quality.shape))
        slopes[examined] = self._response.slopes(draws.features, steps, draws.quality) / _STEP
        slope = evidence.slope.copy()
        slope[examined] = draws.weights @ slopes[examined] + evidence.slope_correction[examined]
        deviations, slopes = _centred(draws.quality), _centred(slopes)
        return Surface(
            level,
            (deviations**2).mean(axis=0) + evidence.scatter**2,
            slope,
            evidence.slope_error,
            2 * (slopes * deviations).mean(axis=1),
            np.einsum("cdq,edq->ceq", slopes, slopes) / len(deviations),
        )

    def _best_move(
        self, situation: Situation, surface: Surface, draws: _Draws, examined: Ints
    ) -> Plain | None:
        """The surface proposes, and the network itself has the last word on a shortlist."""
        evidence, position = self._evidence, situation.position
        aims = aims_for(self._line, evidence, situation.limits, self._alpha)
        solver = Solver(aims, surface, examined, self._controls, evidence, evidence.region(situation.product))
        at_stake = stake(aims, surface.mean, surface.variance)
        toll = _TOLL * at_stake * self._controls.toll_share

        def turning_toll(move: Floats) -> float:
            return (
                _TURNING_TOLL
                * at_stake
                * float(np.max((move * situation.heading < 0) * self._controls.toll_share))
            )

        proposed = list(islice(solver.moves(surface.mean, position, toll), 48))
        if not proposed:
            return None
        ahead = [move for move in proposed if not turning_toll(move)]
        shorter = [move for move in proposed if np.abs(move).sum() < 0.7 * np.abs(proposed[0]).sum()]
        moves = np.unique(np.array([proposed[0], *ahead[:1], *shorter[:1]]), axis=0)
        after = self._response.quality(
            self._response.moved(draws.features, (moves * evidence.scale)[:, None])
        )
        shifts = draws.weights @ (after - draws.quality) + moves @ evidence.slope_correction
        widenings = _centred(after) ** 2 - _centred(draws.quality) ** 2
        variances = surface.variance + widenings.mean(axis=1) + moves**2 @ evidence.slope_error**2
        present_loss = total_loss(aims, surface.mean, surface.variance)
        gains = present_loss - total_loss(aims, surface.mean + shifts, variances)
        net_gains = gains - (moves != 0) @ toll - [turning_toll(move) for move in moves]
        best = int(np.argmax(net_gains))
        by_draw = widenings[best] @ solver.by_variance
        doubt = np.hypot(
            solver.doubt(surface.mean, moves[best], shifts[best]), by_draw.std() / np.sqrt(len(by_draw))
        )
        if net_gains[best] <= 0 or gains[best] <= doubt:
            return None
        return {
            "from": position.setpoints,
            "to": position.setpoints + moves[best] * evidence.scale,
            "mean": np.array([surface.mean, surface.mean + shifts[best]]),
            "variance": np.array([surface.variance, variances[best]]),
        }


def _centred(values: Floats) -> Floats:
    """Each half of the draws about its own mean, so that a shift since the history is not taken for spread."""
    halves = values.reshape(*values.shape[:-2], 2, -1, values.shape[-1])
    centred: Floats = (halves - halves.mean(axis=-2, keepdims=True)).reshape(values.shape)
    return centred
