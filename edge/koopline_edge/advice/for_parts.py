"""Advice for single parts: as one leaves a stage, settings at the next that make up for what it carries.

It must be out before the part arrives, so it waits for no job. The last job left the response surface; what is
done here is one forecast of the part and a small solve.
"""

from dataclasses import replace

import numpy as np

from koopline_edge.advice.aims import aims_for, stake
from koopline_edge.advice.context import Context
from koopline_edge.advice.evidence import PERSISTENCE_LAGS, stage_numbers
from koopline_edge.advice.solver import MOST_EXAMINED, Solver, Surface
from koopline_edge.advice.suggestions import Moment, Sent
from koopline_edge.arrays import Bools, Floats, Ints, Plain
from koopline_edge.batches import Scored, Status

# Each control that moves must win this share of a typical part's loss.
_TOLL = 0.02
# The weight left on an index that a stage further on can still put right.
_LATER_WEIGHT = 0.3
# While a suggestion for the line is open, one part in this many is left alone, to show where the controls stand.
_LEFT_ALONE = 8
# Where nobody follows them, only a few parts between two reviews get suggestions: one at random, and some whose
# forecast is this many of the history's spreads off target.
_FEW = 3
_FAR_OFF = 2.5


class PartAdvice:
    def __init__(self, context: Context, last_stage: int) -> None:
        self._context = context
        controls = context.controls
        helpful = controls.quick & (controls.stage <= last_stage) & context.settings.part
        self.stages: list[int] = np.unique(controls.stage[helpful]).tolist()
        self._product = context.product_column
        # For each stage, how many more parts may be considered before the next review. None is no limit.
        self._allowance: list[int | None] = [None] * len(context.line.stages)
        # The solvers and their tolls, by stage, and the plan that they were made from.
        self._plan: Plain | None = None
        self._solvers: dict[int, tuple[Solver, Floats]] = {}

    def renew(self) -> None:
        """Called at each review."""
        allowance = [None if heed > 0.5 else _FEW for heed in self._context.suggestions.heed]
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
                rows = self._considered(group, is_late, after, until)
                if len(rows):
                    forecasts = self._forecasts(plan, group, rows)
                    waiting += [
                        (group.exits.order[r], group, r, f) for r, f in zip(rows, forecasts, strict=True)
                    ]
        for _, group, row, forecast in sorted(waiting, key=lambda each: each[0]):
            if not np.isnan(forecast).any():
                self._advise_part(plan, group, row, forecast, barred)

    def snapshot(self) -> Plain:
        return {"allowance": self._allowance}

    def restore(self, state: Plain) -> None:
        self._allowance = state["allowance"]

    def _considered(self, group: Scored, late: Bools, after: int, until: int) -> Ints:
        exits, stage = group.exits, group.exits.stage + 1
        first, end = exits.order.searchsorted((after, until), side="right").tolist()
        span = slice(first, end)
        fit = (group.status[span] == Status.OK) & exits.enabled[span] & ~late[span]
        rows: Ints = first + np.flatnonzero(fit)
        allowance = self._allowance[stage]
        if allowance is None or not len(rows):
            return rows
        ahead = self._context.line.quality_columns[stage].start - len(self._context.line.quality)
        misses = np.abs(group.value[rows, ahead:] - group.target[rows, ahead:])
        wanted = (misses > _FAR_OFF * self._context.evidence.quality_scale[ahead:]).sum(axis=1) > 0
        wanted[0] |= allowance == _FEW
        rows = rows[wanted][:allowance]
        self._allowance[stage] = allowance - len(rows)
        return rows

    def _forecasts(self, plan: Plain, group: Scored, rows: Ints) -> Floats:
        """At the plan's settings, with the later stages' noises as their latest values suggest. NaN if unknown."""
        context, exits = self._context, group.exits
        serials, orders = exits.serial[rows], exits.order[rows]
        features = context.features(serials, exits.stage)
        inputs = np.tile(plan["typical"], (len(rows), 1))
        later = context.line.signal_columns[exits.stage + 1]
        known = np.ones(len(rows), bool)
        for row, (serial, order) in enumerate(zip(serials.tolist(), orders.tolist(), strict=True)):
            last = context.journal.exits[exits.stage + 1].recent(order, 1)
            known[row] = len(last.order) and last.status[0] == Status.OK
            if known[row]:
                lag = min(max(serial - int(last.serial[0]) - 1, 0).bit_length(), len(PERSISTENCE_LAGS) - 1)
                deviation = np.nan_to_num(last.signals[0] - inputs[row, later])
                inputs[row, later] += context.evidence.persistence[lag, later] * deviation
        if self._product is not None and self._product < later.start:
            known &= features[:, 0, self._product] == plan["product"]
        forecasts = context.response.quality(context.response.completed(features, exits.stage, inputs))
        forecasts[:, -group.correction.shape[1] :] += group.correction[rows]
        return np.where(known[:, None], forecasts + plan["offset"][exits.stage + 1], np.nan)

    def _advise_part(self, plan: Plain, group: Scored, row: int, forecast: Floats, barred: Bools) -> None:
        context, exits = self._context, group.exits
        suggestions, evidence = context.suggestions, context.evidence
        stage, serial = exits.stage + 1, int(exits.serial[row])
        moment = Moment(int(exits.order[row]), int(exits.arrival[row]))
        suggestions.catch_up(stage, moment)
        position = suggestions.position()
        free = position.free & ~barred
        for sent in suggestions.for_line:
            if sent.stage == stage and not suggestions.reached(sent):
                if serial % _LEFT_ALONE == 0:
                    return
                # The line's move may come at any moment, so a part's must be within a step of both settings.
                soon = position.setpoints.copy()
                soon[list(sent.moves)] = [to for _, to in sent.moves.values()]
                low, high = context.controls.bounds(soon)
                position = replace(
                    position, low=np.maximum(low, position.low), high=np.minimum(high, position.high)
                )
        solver, toll = self._solver(plan, stage)
        moved_since = (
            (position.measured - plan["measured"]) / evidence.scale * (context.controls.stage >= stage)
        )
        mean = forecast + moved_since @ solver.surface.slope
        move = solver.worthwhile(mean, replace(position, free=free), toll)
        if move is None:
            return
        starts, ends = position.setpoints.tolist(), (position.setpoints + move * evidence.scale).tolist()
        moves = {number: (starts[number], ends[number]) for number in np.flatnonzero(move).tolist()}
        shift, widening = solver.surface.changes(np.array([0 * move, move]))
        lifetime = max(context.settings.expires, 2 * evidence.transit[stage])
        sent = Sent("", stage, exits.part[row], serial, moves, [])
        suggestions.send(moment, sent, mean + shift, solver.surface.variance + widening, lifetime)

    def _solver(self, plan: Plain, stage: int) -> tuple[Solver, Floats]:
        if stage not in self._solvers:
            context, whole = self._context, Surface(**plan["surface"])
            index_stages = stage_numbers(context.line.quality_columns)
            helped = [later for later in self.stages if later > stage and self.is_heeded(later)]
            weights = np.where(index_stages >= min(helped, default=np.inf), _LATER_WEIGHT, 1.0)
            weights[index_stages < stage] = 0
            aims = aims_for(context.line, context.evidence, plan["limits"], context.settings.alpha)
            aims = [
                replace(aim, weight=aim.weight * weight) for aim, weight in zip(aims, weights, strict=True)
            ]
            # What the part carries is known, so a move changes only its mean.
            flat = {"variance_slope": 0 * whole.variance_slope, "variance_curve": 0 * whole.variance_curve}
            surface = replace(whole, variance=plan["unforeseen"][stage], **flat)
            movable = np.flatnonzero(context.controls.quick & (context.controls.stage == stage))
            movable = movable[
                np.argsort(-np.abs(whole.slope[movable] / context.evidence.quality_scale).sum(axis=1))
            ]
            region = context.evidence.region(plan["product"])
            solver = Solver(
                aims, surface, movable[:MOST_EXAMINED], context.controls, context.evidence, region
            )
            self._solvers[stage] = (
                solver,
                np.full(len(whole.slope), _TOLL * stake(aims, whole.mean, whole.variance)),
            )
        return self._solvers[stage]
