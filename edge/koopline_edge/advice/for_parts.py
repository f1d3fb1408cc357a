"""Advice for single parts: as one leaves a stage, settings at the next that make up for what it carries.

It must be out before the part arrives, so it waits for no job. The part's forecast says where its quality is
heading, the last job's surface says what the controls do, and what is left is a small solve. The surface's
variance counts too: the part has yet to meet the stage's own noise, which the line's setting may be damping.
"""

from dataclasses import replace

import numpy as np

from koopline_edge.advice.aims import aims_for, stake
from koopline_edge.advice.context import Context
from koopline_edge.advice.evidence import stage_numbers
from koopline_edge.advice.solver import MOST_EXAMINED, Position, Solver, Surface
from koopline_edge.advice.suggestions import HEEDED, Moment, Sent
from koopline_edge.arrays import Bools, Floats, Plain
from koopline_edge.batches import Scored, Status

# Each control that moves must win this share of a typical part's loss.
_TOLL = 0.02
# The weight left on an index that a stage further on can still put right.
_LATER_WEIGHT = 0.3
# While a suggestion for the line is open, one part in this many is left alone, to show where the controls stand.
_LEFT_ALONE = 8
# Where nobody follows them, only a few parts now and then get suggestions: the first, and some whose
# forecast is this many of the history's spreads off target.
_FEW = 3
_FAR_OFF = 2.5
# A noisy sensor hides some moves, so advice that was being followed thins out only once hardly any is seen to be.
_LAPSED = 0.15


class PartAdvice:
    def __init__(self, context: Context) -> None:
        self._context = context
        controls = context.controls
        helpful = controls.quick & context.settings.part
        self.stages: list[int] = np.unique(controls.stage[helpful]).tolist()
        # For each stage, how many more parts may be considered. None is no limit.
        self._allowance: list[int | None] = [None] * len(context.line.stages)
        # The solvers and their tolls, by stage, and the plan that they were made from.
        self._plan: Plain | None = None
        self._solvers: dict[int, tuple[Solver, Floats]] = {}

    def renew(self, offer_again: bool) -> None:
        """Called at each review."""
        allowance: list[int | None] = []
        for left, share in zip(self._allowance, self._context.suggestions.heed, strict=True):
            if share > (_LAPSED if left is None else HEEDED):
                allowance.append(None)
            else:
                allowance.append(_FEW if offer_again or left is None or share > _LAPSED else left)
        if [each is None for each in allowance] != [each is None for each in self._allowance]:
            self._solvers = {}
        self._allowance = allowance

    def is_heeded(self, stage: int) -> bool:
        return self._allowance[stage] is None

    def advise(
        self, plan: Plain, scored: list[Scored], late: list[Bools], after: int, until: int, barred: Bools
    ) -> None:
        """For the exits later than `after` in the order, up to `until`."""
        if plan is not self._plan:
            self._plan, self._solvers = plan, {}
        waiting = []
        for group, is_late in zip(scored, late, strict=True):
            stage = group.exits.stage + 1
            if stage in self.stages and self._allowance[stage] != 0:
                waiting += [(group, row) for row in self._considered(group, is_late, after, until)]
        for group, row in sorted(waiting, key=lambda each: each[0].exits.order[each[1]]):
            self._advise_part(plan, group, row, barred)

    def snapshot(self) -> Plain:
        return {"allowance": self._allowance}

    def restore(self, state: Plain) -> None:
        self._allowance = state["allowance"]

    def _considered(self, group: Scored, late: Bools, after: int, until: int) -> list[int]:
        exits, stage = group.exits, group.exits.stage + 1
        span = slice(*exits.order.searchsorted((after, until), side="right").tolist())
        fit = (group.status[span] == Status.OK.value) & exits.enabled[span] & ~late[span]
        if (allowance := self._allowance[stage]) is not None:
            ahead = self._context.line.quality_columns[stage].start - len(self._context.line.quality)
            misses = np.abs(group.value[span, ahead:] - group.target[span, ahead:])
            wanted = (misses > _FAR_OFF * self._context.evidence.quality_scale[ahead:]).sum(axis=1) > 0
            if allowance == _FEW and fit.any():
                wanted[fit.argmax()] = True
            fit &= wanted
        rows: list[int] = (span.start + fit.nonzero()[0][:allowance]).tolist()
        if allowance is not None:
            self._allowance[stage] = allowance - len(rows)
        return rows

    def _advise_part(self, plan: Plain, group: Scored, row: int, barred: Bools) -> None:
        context, exits = self._context, group.exits
        stage, serial = exits.stage + 1, int(exits.serial[row])
        moment = Moment(int(exits.order[row]), int(exits.arrival[row]))
        context.suggestions.catch_up(stage, moment)
        position = self._position(stage, serial, barred)
        ahead = -group.value.shape[1]
        same_targets = np.array_equal(group.target[row], plan["limits"][0, ahead:], equal_nan=True)
        if position is None or not (
            same_targets and context.is_of_product(serial, exits.stage, plan["product"])
        ):
            return
        solver, toll = self._solver(plan, stage)
        offsets = self._offsets(stage, moment.order, position)
        if offsets is None:
            return
        mean, variance = solver.surface.mean.copy(), solver.surface.variance.copy()
        mean[ahead:], variance[ahead:] = group.value[row], group.sd[row] ** 2
        # The forecast took the controls to stay as the latest part had them, which may have been its own setting.
        mean -= offsets @ (solver.surface.slope - context.evidence.slope_correction)
        if best := solver.worthwhile(mean, position, toll):
            move, shift = best
            starts, ends = (
                position.setpoints.tolist(),
                (position.setpoints + move * context.evidence.scale).tolist(),
            )
            moves = {number: (starts[number], ends[number]) for number in move.nonzero()[0].tolist()}
            lifetime = max(context.settings.expires, 2 * context.evidence.transit[stage])
            sent = Sent("", stage, exits.part[row], serial, moves, [])
            context.suggestions.send(
                moment, sent, np.array([mean, mean + shift]), np.array([variance] * 2), lifetime
            )

    def _position(self, stage: int, serial: int, barred: Bools) -> Position | None:
        """None for a part that is left alone."""
        suggestions = self._context.suggestions
        position = suggestions.position()
        low, high = position.low, position.high
        for sent in suggestions.for_line:
            if sent.stage == stage and not suggestions.reached(sent):
                if serial % _LEFT_ALONE == 0:
                    return None
                # The line's move may come at any moment, so a part's must be within a step of both settings.
                soon = position.setpoints.copy()
                soon[list(sent.moves)] = [to for _, to in sent.moves.values()]
                soon_low, soon_high = self._context.controls.bounds(soon)
                low, high = np.maximum(low, soon_low), np.minimum(high, soon_high)
        return Position(position.setpoints, position.measured, low, high, position.free & ~barred)

    def _offsets(self, stage: int, order: int, position: Position) -> Floats | None:
        """How far, in spreads, each later stage's latest part was from the line's setting.

        None if the next stage's inputs are not sound at present.
        """
        context, latest = self._context, position.measured.copy()
        for later in range(stage, len(context.line.stages)):
            if places := context.controls.places[later]:
                status, signals = context.journal.latest(later, order)
                if later == stage and status != Status.OK:
                    return None
                for number, column in places if status != Status.NONE else []:
                    latest[number] = signals[column]
        return np.where(np.isnan(latest), 0.0, (latest - position.measured) / context.evidence.scale)

    def _solver(self, plan: Plain, stage: int) -> tuple[Solver, Floats]:
        if stage not in self._solvers:
            context, evidence, surface = self._context, self._context.evidence, Surface(**plan["surface"])
            index_stages = stage_numbers(context.line.quality_columns)
            helped = [later for later in self.stages if later > stage and self.is_heeded(later)]
            weights = np.where(index_stages >= min(helped, default=np.inf), _LATER_WEIGHT, 1.0)
            weights[index_stages < stage] = 0
            aims = aims_for(context.line, evidence, plan["limits"], context.settings.alpha)
            aims = [
                replace(aim, weight=aim.weight * weight) for aim, weight in zip(aims, weights, strict=True)
            ]
            movable = np.flatnonzero(context.controls.quick & (context.controls.stage == stage))
            strongest = np.argsort(-np.abs(surface.slope[movable] / evidence.quality_scale).sum(axis=1))[
                :MOST_EXAMINED
            ]
            region = evidence.region(plan["product"])
            solver = Solver(aims, surface, movable[strongest], context.controls, evidence, region)
            self._solvers[stage] = (
                solver,
                _TOLL * stake(aims, surface.mean, surface.variance) * context.controls.toll_share,
            )
        return self._solvers[stage]
