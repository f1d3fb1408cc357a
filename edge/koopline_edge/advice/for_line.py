"""Advice for the line: a review every so many parts, which may hand out a job, whose result may be a suggestion.

While advice is followed, jobs run as needed. Otherwise they draw on a credit that builds up slowly, so that a line
where nobody acts on it, or a long replay, spends little on them. Half the credit is kept for when quality shifts.
"""

from dataclasses import replace
from functools import partial

import msgspec
import numpy as np
from msgspec import Struct

from koopline_edge.advice.context import Context
from koopline_edge.advice.evidence import OUTLOOK_SPANS, stage_numbers
from koopline_edge.advice.journal import ExitRows
from koopline_edge.advice.messages import Suggestion
from koopline_edge.advice.outlook import coming_correction
from koopline_edge.advice.planning import Planner, Situation
from koopline_edge.advice.scrutiny import Scrutiny
from koopline_edge.advice.suggestions import Moment, Sent
from koopline_edge.arrays import Floats, Plain
from koopline_edge.batches import Status
from koopline_edge.outlet import Job
from koopline_edge.times import micros

_FULL_CREDIT = 16.0
# A job's credit is earned in the parts that the line usually makes in this many seconds, or in this many parts.
_EARNING_SECONDS = 3600
_EARNING_PARTS = 2000
# In units of `every` parts: the longest gap between reviews, or between jobs that find nothing, and how long a move
# counts as recent.
_LONGEST_GAP = 4
_RECENT = 16
_PROBES_PER_JOB = 4
_FEWEST_PARTS = 12
_SOUND_SHARE = 0.8
# The long run is judged from one in so many of this many parts.
_STRIDE = 5
_LONG_RUN = 940
# Quality has shifted when the mean of the last few estimates has moved by this many standard deviations.
_SHIFT_PARTS = 8
_SHIFT = 1.5
# A plan holds while the controls stay within this many of the history's spreads of where it found them.
_UNMOVED = 0.1


class Pace(Struct):
    # Counted at the last stage that has a quality index.
    parts: int = 0
    next_review: int = 0
    next_job: int = 0
    quiet_gap: int = 1
    credit: float = _FULL_CREDIT
    # Whether the latest suggestion for the line was clearly followed.
    heeded: bool = False
    # Builds up like the credit. Each whole one lets a few parts have advice that nobody has been following.
    probes: float = 0.0
    jobs: int = 0
    # The arrival at which the job that is now out was handed out.
    job_since: int | None = None
    # The source's time at the last suggestion, and the mean estimates at the last job.
    advised_at: int = 0
    level: list[float] = []
    # By control: the count of parts at its last followed move and that move's sign, and where advice found it.
    moved: dict[int, tuple[int, float]] = {}
    home: dict[int, float] = {}
    silence: str | None = "Waiting for the first parts."
    standing: list[Suggestion] = []


class LineAdvice:
    def __init__(self, context: Context) -> None:
        self._context, line = context, context.line
        # Nothing that a part meets after the last quality index matters to advice.
        self.last_stage = int(stage_numbers(line.quality_columns).max(initial=0))
        self._planner = Planner(
            line, context.evidence, context.controls, context.response, context.settings.alpha
        )
        self.scrutiny = Scrutiny(context)
        self._earning = max(1 / _EARNING_PARTS, context.evidence.cycle / _EARNING_SECONDS)
        self.pace = Pace(next_review=max(context.settings.every, _FEWEST_PARTS))
        self.plan: Plain | None = None

    def review(self, moment: Moment, part_stages: list[int]) -> bool:
        """True if it is time to offer advice for single parts again where it has been ignored."""
        context, pace = self._context, self.pace
        self._catch_up(moment)
        recent = self._recent(moment)
        pace.silence = self._unfit(recent) or self._settling(int(recent[-1].time[-1]))
        if not pace.silence:
            self._close_round(moment)
        followed = pace.heeded or any(map(context.suggestions.follows_for_parts, part_stages))
        if followed:
            self.scrutiny.examine(moment.order)
        if not pace.silence:
            self._consider(moment, recent, followed)
        gap = context.settings.every * (1 if followed or pace.credit > _FULL_CREDIT / 2 + 1 else _LONGEST_GAP)
        pace.next_review = pace.parts + gap
        pace.credit = min(pace.credit + gap * self._earning, _FULL_CREDIT)
        due, pace.probes = divmod(pace.probes + _PROBES_PER_JOB * gap * self._earning, 1)
        return followed or due > 0

    def take_result(self, key: str, plan: Plain | None, moment: Moment, tags: Floats | None = None) -> None:
        """`tags` has each control's setpoint tag as it is now. An inline job, which takes no time, needs none."""
        pace = self.pace
        if pace.job_since is None or key != str(pace.jobs):
            return
        waited, pace.job_since = moment.arrival - pace.job_since, None
        if not plan or waited > micros(self._context.settings.expires):
            pace.silence, pace.next_job = "The last job did not finish in time.", 0
            return
        self.plan = plan
        pace.quiet_gap = 1 if plan["move"] else min(2 * pace.quiet_gap, _LONGEST_GAP)
        pace.next_job = pace.parts + (pace.quiet_gap - 1) * self._context.settings.every + 1
        pace.silence = self._unfit(self._recent(moment))
        if not pace.silence and tags is not None and plan["move"]:
            pace.silence = self._overtaken(plan["move"], tags, moment)
        if not pace.silence:
            self._suggest(self._retreat(plan) or plan["move"], moment)

    def resume(self) -> None:
        """A job lost in a restart was about parts long gone, so it is answered with nothing."""
        if self.pace.job_since is not None:
            self._context.outlet.submit(Job("advice", str(self.pace.jobs), dict))

    def snapshot(self) -> Plain:
        return {
            "pace": msgspec.to_builtins(self.pace),
            "plan": self.plan,
            "scrutiny": self.scrutiny.snapshot(),
        }

    def restore(self, state: Plain) -> None:
        self.pace, self.plan = msgspec.convert(state["pace"], Pace), state["plan"]
        self.scrutiny.restore(state["scrutiny"])

    def _catch_up(self, moment: Moment) -> None:
        for stage in range(len(self._context.line.stages)):
            self._context.suggestions.catch_up(stage, moment)

    def _recent(self, moment: Moment) -> list[ExitRows]:
        logs = self._context.journal.exits[: self.last_stage + 1]
        return [log.recent(moment.order, OUTLOOK_SPANS[0]) for log in logs]

    def _unfit(self, recent: list[ExitRows]) -> str | None:
        for stage, rows in zip(self._context.line.stages, recent, strict=False):
            if not len(rows.order):
                return f"No part has left {stage.name} yet."
            if not rows.enabled[-1]:
                return f"{self._context.line.enable} is off."
            if rows.late[-1]:
                return f"Parts from {stage.name} are arriving late."
            statuses = rows.status[-_FEWEST_PARTS:]
            if statuses[-1] != Status.OK or np.mean(statuses == Status.OK) < _SOUND_SHARE:
                status = Status(statuses[statuses != Status.OK][-1])
                return f"Estimates at {stage.name} are {status.name.lower()}."
        return None

    def _settling(self, time: int) -> str | None:
        controls, suggestions = self._context.controls, self._context.suggestions
        advised = {number for sent in suggestions.for_line for number in sent.moves}
        for number, dial in enumerate(suggestions.dials):
            since = max(dial.changed, self.pace.advised_at if number in advised else 0)
            on_its_way = number in advised and not dial.steady and dial.changed >= self.pace.advised_at
            if 0 <= time - since < micros(controls.settle[number]) or on_its_way:
                return f"Waiting for {controls.names[number]} to settle."
        return None

    def _overtaken(self, move: Plain, tags: Floats, moment: Moment) -> str | None:
        """Why not to send a job's move, if the settings that it was worked out for have changed."""
        context, suggestions = self._context, self._context.suggestions
        self._catch_up(moment)
        for number, (dial, start) in enumerate(zip(suggestions.dials, move["from"], strict=True)):
            settings = [dial.setpoint] if dial.disturbed else []
            # A tag shows a move before any part does, unless it may hold one part's own setting.
            stage = int(context.controls.stage[number])
            if not (context.controls.quick[number] and suggestions.follows_for_parts(stage)):
                settings.append(tags[number])
            # A control that the move leaves alone may creep or jitter, as it does when another loop drives it.
            left_alone = move["to"][number] == start
            slack = max(_UNMOVED * context.evidence.scale[number], dial.jitter) if left_alone else 0
            if any(abs(setting - start) > slack for setting in settings):
                return f"{context.controls.names[number]} was moved while the last job ran."
        return None

    def _close_round(self, moment: Moment) -> None:
        suggestions, pace = self._context.suggestions, self.pace
        if not suggestions.for_line:
            return
        reached = list(filter(suggestions.reached, suggestions.for_line))
        for sent in reached:
            for number, (start, to) in sent.moves.items():
                pace.moved[number] = pace.parts, float(np.sign(to - start))
                pace.home.setdefault(number, start)
        pace.heeded = bool(reached) and (pace.heeded or any(map(suggestions.is_unmistakable, reached)))
        pace.standing = []
        suggestions.close_for_line(moment)

    def _consider(self, moment: Moment, recent: list[ExitRows], followed: bool) -> None:
        pace, plan = self.pace, self.plan
        if pace.job_since is not None:
            pace.silence = "A job is running."
            return
        level = np.concatenate([rows.value[-_SHIFT_PARTS:].mean(axis=0) for rows in recent])
        shifted = plan is None or self._has_shifted(plan, level, recent)
        affordable = followed or pace.credit >= (1 if shifted else _FULL_CREDIT / 2)
        if affordable and (shifted or pace.parts >= pace.next_job):
            pace.credit -= not followed
            pace.level = level.tolist()
            self._hand_out(moment, recent)
        elif plan is None or shifted or not self._stands(plan):
            pace.silence = "Suggestions have not been followed lately, so they are worked out less often."
        else:
            self._suggest(plan["move"], moment)

    def _has_shifted(self, plan: Plain, level: Floats, recent: list[ExitRows]) -> bool:
        spread = np.sqrt(plan["surface"]["variance"])
        same_aims = np.array_equal(self._limits(recent), plan["limits"], equal_nan=True)
        return not same_aims or bool((np.abs(level - self.pace.level) > _SHIFT * spread).any())

    def _stands(self, plan: Plain) -> bool:
        """Whether the plan's suggestion, if it has one, would be the same now."""
        move, position = plan["move"], self._context.suggestions.position()
        if move is None:
            return True
        moved = move["to"] != move["from"]
        allowed = position.free & (position.low - 1e-9 <= move["to"]) & (move["to"] <= position.high + 1e-9)
        unmoved = np.abs(position.setpoints - move["from"]) < _UNMOVED * self._context.evidence.scale
        return self._context.settings.line and bool(
            unmoved.all() and (allowed & ~self.scrutiny.barred)[moved].all()
        )

    def _limits(self, recent: list[ExitRows]) -> Floats:
        return np.hstack([[rows.target[-1], rows.lower[-1], rows.upper[-1]] for rows in recent])

    def _hand_out(self, moment: Moment, recent: list[ExitRows]) -> None:
        context, pace, last = self._context, self.pace, recent[-1]
        features = context.known_features(last.serial[last.status == Status.OK], self.last_stage)
        # Multiples of the stride, so that one job's sample is much the same as the next one's.
        oldest, newest = max(int(last.serial[-1]) - _LONG_RUN, 0), int(last.serial.min())
        earlier = context.known_features(
            np.arange(-oldest % _STRIDE + oldest, newest, _STRIDE), self.last_stage
        )
        product = 0
        if (column := context.product_column) is not None and len(features):
            product = int(features[-1, 0, column])
            features, earlier = (parts[parts[:, 0, column] == product] for parts in (features, earlier))
        if len(features) < _FEWEST_PARTS or not context.evidence.knows(product):
            pace.silence = "Too few parts of the present product have been seen."
            return
        stages = zip(recent, context.line.quality_columns, strict=False)
        scatter = context.evidence.scatter
        correction = np.hstack([coming_correction(rows.correction, scatter[own]) for rows, own in stages])
        heading = np.zeros(len(context.controls.names))
        for number, (parts, sign) in pace.moved.items():
            heading[number] = sign * (pace.parts - parts < _RECENT * context.settings.every)
        position = context.suggestions.position()
        steady = np.array([dial.steady for dial in context.suggestions.dials])
        position = replace(
            position, free=position.free & steady & ~self.scrutiny.barred & context.settings.line
        )
        for dial in context.suggestions.dials:
            dial.disturbed = False
        pace.jobs += 1
        pace.job_since, pace.silence = moment.arrival, "A job is running."
        situation = Situation(
            features, earlier, product, position, correction, self._limits(recent), heading, pace.jobs
        )
        job = Job("advice", str(pace.jobs), partial(self._planner.plan, situation))
        if (plan := context.outlet.submit(job)) is not None:
            self.take_result(job.key, plan, moment)

    def _retreat(self, plan: Plain) -> Plain | None:
        """A move that takes barred controls back towards where advice found them."""
        context, position = self._context, self._context.suggestions.position()
        home = np.array([self.pace.home.get(n, at) for n, at in enumerate(position.setpoints.tolist())])
        low, high = context.controls.inwards(position.low, position.high)
        to = np.minimum(np.maximum(context.controls.rounded(home), low), high)
        move = (to - position.setpoints) / context.evidence.scale
        going = self.scrutiny.barred & position.free & (low <= high) & (np.abs(move) > 0.1)
        if not going.any():
            return None
        mean, variance = plan["surface"]["mean"], plan["surface"]["variance"]
        return {
            "from": position.setpoints,
            "to": np.where(going, to, position.setpoints),
            "mean": np.array([mean, mean + (going * move * self.scrutiny.share) @ context.evidence.slope]),
            "variance": np.array([variance, variance]),
        }

    def _suggest(self, move: Plain | None, moment: Moment) -> None:
        context, pace, settings = self._context, self.pace, self._context.settings
        if move is None:
            pace.silence = "No move gains more than its uncertainty."
            return
        moved = np.flatnonzero(move["to"] != move["from"])
        lifetime = max(settings.expires, settings.every * context.evidence.cycle)
        for stage in np.unique(context.controls.stage[moved]).tolist():
            last = context.journal.exits[stage].recent(moment.order, 1)
            numbers = moved[context.controls.stage[moved] == stage].tolist()
            moves = {number: (float(move["from"][number]), float(move["to"][number])) for number in numbers}
            sent = Sent("", stage, None, int(last.serial[0]), moves, [])
            pace.standing.append(
                context.suggestions.send(moment, sent, move["mean"], move["variance"], lifetime)
            )
            pace.advised_at = int(last.time[0])
        pace.silence, pace.next_review = None, max(pace.next_review, pace.parts + settings.every)
