"""The core: events in, messages and jobs out. It does no I/O and has no clock of its own.

Replay, evaluation and the daemon all run this one engine, so a report's accuracy is the line's.
"""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from koopline_edge.advice import Advisor
from koopline_edge.alarms import Alarms
from koopline_edge.arrays import Plain
from koopline_edge.batches import Estimated, Tracked
from koopline_edge.config.advice import AdviceSettings
from koopline_edge.config.alarms import AlarmSettings
from koopline_edge.config.line import Line
from koopline_edge.errors import UserError
from koopline_edge.estimates import EstimateWriter
from koopline_edge.estimation.estimator import Estimator
from koopline_edge.estimation.model import Model
from koopline_edge.events import Command, Event, JobResult, PartValues, Restart, Samples, SourceState, Tick
from koopline_edge.lateness import Lateness
from koopline_edge.outlet import Job, Message, Outlet
from koopline_edge.tracking import Tracker


class Output(Struct):
    messages: list[Message] = []
    jobs: list[Job] = []
    estimated: list[Estimated] = []
    # Each command in the batch, with the reason if it was refused.
    commands: list[tuple[Command, str | None]] = []


class Engine:
    def __init__(
        self,
        model: Model,
        line: Line | None = None,
        alarms: AlarmSettings | None = None,
        advice: AdviceSettings | None = None,
        *,
        run: str = "replay",
        inline_jobs: bool = True,
    ) -> None:
        """`line` is the model's line with a site's overrides."""
        self.line: Line = line or model.line
        self.outlet = Outlet(run, inline_jobs=inline_jobs)
        self.tracker = Tracker(self.line)
        self._lateness = [Lateness() for _ in self.line.stages]
        self._next_order = 0
        self._settings = alarms or AlarmSettings(), advice or AdviceSettings()
        self._use(model, self.line, Estimator(model, self.line))

    def process(self, events: Sequence[Event], *, behind: bool = False) -> Output:
        """`behind` says that the events waited long in the daemon's own queue. They are late, and give no advice."""
        output = Output()
        waiting: list[PartValues | Samples | Tick | Restart | SourceState] = []
        for event in events:
            if not isinstance(event, Command | JobResult):
                waiting.append(event)
            if isinstance(event, Command | JobResult | SourceState):
                if waiting:
                    self._estimate(self.tracker.process(waiting), output, behind)
                    waiting = []
                self._handle(event, output, behind)
        if waiting:
            self._estimate(self.tracker.process(waiting), output, behind)
        return output

    def finish(self) -> Output:
        """Settles the parts still in flight at the end of a history."""
        output = Output()
        self._estimate(self.tracker.finish(), output)
        return output

    def resume(self) -> Output:
        """Hands out again the jobs that a restart lost."""
        output = Output()
        self.alarms.resume()
        self.advisor.resume()
        self._collect(output)
        return output

    def adopt(self, model: Model, line: Line, estimator: Estimator, clock: int) -> Output:
        """Changes to a model with the same tracking, whose estimator has seen the parts so far."""
        previous = self.alarms
        self._use(model, line, estimator)
        self.alarms.take_over(previous, self._next_order, clock)
        return self.resume()

    def status(self) -> Plain:
        return {
            "tracking": self.tracker.status(),
            "estimates": self.estimator.status(),
            "alarms": self.alarms.status(),
            "advice": self.advisor.status(),
        }

    def snapshot(self) -> Plain:
        return {
            "run": self.outlet.run,
            "line": {
                "next_order": self._next_order,
                "tracker": self.tracker.snapshot(),
                "lateness": [stage.snapshot() for stage in self._lateness],
                "alarms": self.alarms.snapshot(),
            },
            "model": {
                "id": self.model.bundle.id,
                "estimator": self.estimator.snapshot(),
                "advisor": self.advisor.snapshot(),
            },
        }

    def restore(self, state: Plain) -> None:
        line, model = state["line"], state["model"]
        self.outlet.run = state["run"]
        self._next_order = line["next_order"]
        self.tracker.restore(line["tracker"])
        for stage, saved in zip(self._lateness, line["lateness"], strict=True):
            stage.restore(saved)
        self.alarms.restore(line["alarms"])
        self.estimator.restore(model["estimator"])
        self.advisor.restore(model["advisor"])

    def _use(self, model: Model, line: Line, estimator: Estimator) -> None:
        self.model, self.line, self.estimator = model, line, estimator
        self.alarms: Alarms = Alarms(model, line, self._settings[0], estimator, self.outlet)
        self.advisor = Advisor(model, line, self._settings[1], estimator, self.outlet)
        self._writer = EstimateWriter(line, model.bundle.id)

    def _estimate(self, tracked: Tracked, output: Output, behind: bool = False) -> None:
        self._next_order = tracked.next_order
        estimated = self.estimator.process(tracked)
        ahead = self.outlet.clock_ahead
        late = [
            self._lateness[exits.stage].mark(exits.arrival - ahead, exits.time) | behind
            for exits in tracked.exits
        ]
        active = self.alarms.process(estimated)
        self.advisor.process(estimated, late)
        run = self.outlet.run
        for scored, is_late, alarms in zip(estimated.scored, late, active, strict=True):
            self.outlet.publish(*self._writer.scored(run, scored, is_late, alarms))
        self.outlet.publish(*(self._writer.given_up(run, lost, behind) for lost in tracked.given_up))
        output.estimated.append(estimated)
        self._collect(output)

    def _handle(self, event: Command | JobResult | SourceState, output: Output, behind: bool) -> None:
        if isinstance(event, Command):
            try:
                self._obey(event, output, behind)
                output.commands.append((event, None))
            except UserError as refusal:
                output.commands.append((event, str(refusal)))
        elif isinstance(event, JobResult) and event.owner == "advice":
            result = replace(event, value=None) if behind else event
            self.advisor.take_result(result, self._next_order, self.tracker.setpoints())
        else:
            self.alarms.handle(event, self._next_order)
        self._collect(output)

    def _obey(self, command: Command, output: Output, behind: bool) -> None:
        if command.action in Tracker.ACTIONS:
            self._estimate(self.tracker.command(command), output, behind)
        elif command.action in Alarms.ACTIONS:
            self.alarms.handle(command, self._next_order)
        elif command.action == "reply":
            self.advisor.take_reply(command)
        else:
            raise UserError(f"There is no command {command.action!r}.")

    def _collect(self, output: Output) -> None:
        messages, jobs = self.outlet.take()
        output.messages += messages
        output.jobs += jobs
