"""The engine's entry to advice. It only notes each batch, unless a review is due or a part needs advice."""

import msgspec

from koopline_edge.advice.aims import has_aim
from koopline_edge.advice.context import Context
from koopline_edge.advice.for_line import LineAdvice
from koopline_edge.advice.for_parts import PartAdvice
from koopline_edge.advice.suggestions import Moment
from koopline_edge.arrays import Bools, Floats, Plain
from koopline_edge.batches import Estimated
from koopline_edge.config.advice import AdviceSettings
from koopline_edge.config.line import Line
from koopline_edge.errors import UserError
from koopline_edge.estimation.estimator import Estimator
from koopline_edge.estimation.model import Model
from koopline_edge.events import Command, JobResult
from koopline_edge.outlet import Outlet


class Advisor:
    def __init__(
        self, model: Model, line: Line, settings: AdviceSettings, estimator: Estimator, outlet: Outlet
    ) -> None:
        self._context = Context(model, line, settings, estimator, outlet)
        self._line = LineAdvice(self._context)
        self._parts = PartAdvice(self._context)
        self._idle = self._why_idle()

    def process(self, estimated: Estimated, late: list[Bools]) -> None:
        if self._idle:
            return
        self._context.journal.record(estimated, late)
        pace, done = self._line.pace, -1
        for scored in estimated.scored:
            if scored.exits.stage != self._line.last_stage:
                continue
            before, count = pace.parts, len(scored.exits.order)
            while (row := pace.next_review - before - 1) < count:
                moment = Moment(int(scored.exits.order[row]), int(scored.exits.arrival[row]))
                self._advise_parts(estimated, late, done, moment.order)
                pace.parts, done = pace.next_review, moment.order
                self._parts.renew(self._line.review(moment, self._parts.stages))
            pace.parts = before + count
        self._advise_parts(estimated, late, done, estimated.tracked.next_order)

    def take_result(self, result: JobResult, order: int, setpoints: Floats) -> None:
        """`setpoints` has the present value of each signal's setpoint tag."""
        tags = setpoints[self._context.evidence.controls]
        self._line.take_result(result.key, result.value, Moment(order, result.arrival), tags)

    def take_reply(self, reply: Command) -> None:
        suggestion, applied = reply.arguments.get("id"), reply.arguments.get("applied")
        if not isinstance(suggestion, str) or not isinstance(applied, bool):
            raise UserError(
                'A reply needs the suggestion\'s id and true or false: {"id": "…", "applied": true}.'
            )
        self._context.suggestions.reply(suggestion, applied)

    def resume(self) -> None:
        self._line.resume()

    def status(self) -> Plain:
        context, pace = self._context, self._line.pace
        silence = (
            pace.silence if context.settings.line else "Advice for the line is turned off in the site file."
        )
        refusals = {name: f"No advice: {reason}." for name, reason in context.evidence.refusals.items()}
        return {
            "silence": self._idle or silence,
            "suggestions": msgspec.to_builtins(pace.standing),
            "controls": {**dict(zip(context.controls.names, self._notes(), strict=True)), **refusals},
            "counts": {
                name: count for name, count in context.suggestions.counts.items() if name != "messages"
            },
            "outcomes": msgspec.to_builtins(context.suggestions.outcomes),
        }

    def snapshot(self) -> Plain:
        return {
            "journal": self._context.journal.snapshot(),
            "suggestions": self._context.suggestions.snapshot(),
            "line": self._line.snapshot(),
            "parts": self._parts.snapshot(),
        }

    def restore(self, state: Plain) -> None:
        self._context.journal.restore(state["journal"])
        self._context.suggestions.restore(state["suggestions"])
        self._line.restore(state["line"])
        self._parts.restore(state["parts"])

    def _advise_parts(self, estimated: Estimated, late: list[Bools], after: int, until: int) -> None:
        if self._parts.stages and self._line.plan:
            self._parts.advise(
                self._line.plan, estimated.scored, late, after, until, self._line.scrutiny.barred
            )

    def _why_idle(self) -> str | None:
        context = self._context
        if not (context.settings.line or context.settings.part):
            return "Advice is turned off in the site file."
        if not any(map(has_aim, context.line.quality.values())):
            return "No quality index has a target, two limits or a goal."
        if not context.controls.names:
            return "The history shows the effect of no control."
        if context.controls.locked.all():
            return "Every control whose effect is known is locked."
        return None

    def _notes(self) -> list[str]:
        controls, notes = self._context.controls, []
        for number, stage in enumerate(controls.stage.tolist()):
            if controls.locked[number]:
                notes.append("No advice: it is locked.")
            elif self._line.scrutiny.barred[number]:
                notes.append(
                    "No advice: readings moved against the effect that the history showed. Train again."
                )
            elif not (controls.quick[number] and stage in self._parts.stages):
                notes.append("Advised for the line.")
            elif self._parts.is_heeded(stage):
                notes.append("Advised for the line and for single parts.")
            else:
                notes.append(
                    "Advised for the line, and for a few single parts until such advice is followed."
                )
        return notes
