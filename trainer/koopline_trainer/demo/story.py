"""The demo's plot: a healthy line, a fault that the daemon is not told of, and the way back.

It plays by itself until someone uses the page's panel. From then on the line is theirs.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import msgspec
import numpy as np

from koopline_edge.advice.messages import Suggestion
from koopline_edge.arrays import Floats, Plain
from koopline_edge.connectors.mqtt_visit import Heard, Visit
from koopline_edge.errors import UserError
from koopline_trainer.demo.narrator import Narrator
from koopline_trainer.simulator import Fault, Simulation
from koopline_trainer.simulator.players.controller import apply, read_suggestion, reply
from koopline_trainer.simulator.players.cycles import cycle_moments
from koopline_trainer.simulator.players.moments import Moment

FAULT = Fault("CoreTemperature", "step", start=100, size=-10.0)
_FAULT_TOLD = "A magnetron weakens and the seals' core runs cold. Koopline is not told"
_HARMED = "Hardness"
_SHOW_EVERY = 10
# Quality is back when the harmed index's mean over this many parts misses its target by a fifth of what it did.
_SPAN = 25
_BACK_WITHIN = 0.2
_LONGEST_RECOVERY = 600
_PARTS_REMEMBERED = 500


class Story:
    def __init__(
        self, simulation: Simulation, narrator: Narrator, broker: Visit, root: str, fault_at: int
    ) -> None:
        """`fault_at` is the part at which the fault comes by itself."""
        self._simulation, self._narrator, self._broker, self._root = simulation, narrator, broker, root
        self._line = simulation.plant.line
        self._act: Literal["healthy", "fault", "advice", "over", "by hand"] = "healthy"
        self._fault_at, self._faulty = fault_at, False
        # Until this is on the controller is in manual, so that the fault's effect can be seen.
        self.following = False
        self._declined: dict[str, Suggestion] = {}
        self._traced = False
        self._followed = 0
        self._alarms_shown: set[str] = set()
        # By part, what its stages so far have given; and the true quality of the latest finished parts.
        self._truths: dict[str, list[float]] = {}
        self._estimates: dict[str, Plain] = {}
        self._finished: deque[Floats] = deque(maxlen=_SPAN)
        self._periods: dict[str, Floats] = {}
        self.estimated = 0

    def moments(self, *, once: bool) -> Iterator[Moment]:
        self._narrator.chapter("3. Live estimates, with 90% intervals and (the simulator's truth)")
        self._narrator.heading()
        while not (once and self._act == "over"):
            passed = self._simulation.cycle()
            for stage in passed:
                self._truths.setdefault(stage.ids[0], []).extend(stage.truth[0].tolist())
            if len(passed) == len(self._line.stages):
                self._finished.append(np.array(self._truths[passed[-1].ids[0]]))
            for by_part in (self._truths, self._estimates):
                while len(by_part) > _PARTS_REMEMBERED:
                    del by_part[next(iter(by_part))]
            self._advance(once)
            yield from cycle_moments(self._simulation, passed)

    async def hear(self, heard: Heard) -> None:
        kind, _, stage = heard.topic.removeprefix(self._root).partition("/")
        if kind == "estimate":
            self._estimate(stage, msgspec.json.decode(heard.payload))
        elif kind == "alarm":
            self._alarm(msgspec.json.decode(heard.payload))
        elif kind == "setpoint" and (suggestion := read_suggestion(heard.payload)):
            await self._consider(suggestion)

    def press(self, *, fault: bool) -> None:
        """A person has injected the fault, or mended it."""
        self._act = "by hand"
        if fault != self._faulty:
            self._set_fault(fault)
            self._narrator.chapter(_FAULT_TOLD if fault else "The magnetron is replaced")

    async def switch(self, following: bool) -> None:
        """A person has switched the controller. It takes up the latest suggestions at once, if they still hold."""
        self._act, self.following = "by hand", following
        self._narrator.chapter(
            f"The line's controller now {'applies' if following else 'ignores'} suggestions"
        )
        while following and self._declined:
            await self._consider(self._declined.popitem()[1])

    async def _consider(self, suggestion: Suggestion) -> None:
        applied = self.following and apply(self._simulation, suggestion)
        self._followed += applied
        if applied:
            self._narrator.suggestion(suggestion)
        # The messages of one plan share their time, and an older plan's no longer hold.
        self._declined = {
            stage: each for stage, each in self._declined.items() if each.time == suggestion.time
        }
        if not self.following:
            self._declined[suggestion.stage] = suggestion
        await reply(self._broker, self._root, suggestion, applied)

    def _set_fault(self, faulty: bool) -> None:
        """A step is mended by the opposite step."""
        self._faulty, size = faulty, FAULT.size if faulty else -FAULT.size
        self._simulation.inject(replace(FAULT, start=self._simulation.made[0], size=size))

    def _advance(self, once: bool) -> None:
        made, recent = self._simulation.made[-1], np.array(self._finished)
        if self._act == "healthy" and self._simulation.made[0] == self._fault_at:
            self._act, self._periods["before the fault"] = "fault", recent
            self._set_fault(True)
            self._narrator.chapter(f"4. {_FAULT_TOLD}")
        elif self._act == "fault" and self._traced and made >= self._fault_at + 2 * _SPAN:
            self._act, self._periods["with the fault"], self.following = "advice", recent, True
            self._narrator.chapter("5. The line's controller starts to apply Koopline's suggestions")
        elif self._act == "advice" and self._followed and self._is_back(recent):
            self._act, self._periods["following advice"] = "over", recent
            self._narrator.chapter(
                f"6. Quality is back, with the fault still there. True means of {_SPAN} parts:"
            )
            self._narrator.summary(self._periods)
            if not once:
                self._narrator.chapter("The line runs on until Ctrl-C.")
        elif self._act in ("fault", "advice") and made > self._fault_at + _LONGEST_RECOVERY:
            missing = "bring quality back" if self._traced else "trace the fault"
            raise UserError(
                f"Koopline did not {missing} within {_LONGEST_RECOVERY} parts. Try another --seed."
            )

    def _is_back(self, recent: Floats) -> bool:
        return self._miss(recent) < _BACK_WITHIN * self._miss(self._periods["with the fault"])

    def _miss(self, truth: Floats) -> float:
        mean = truth[:, list(self._line.quality).index(_HARMED)].mean()
        return float(abs(mean - self._line.quality[_HARMED].target))

    def _estimate(self, stage: str, estimate: Plain) -> None:
        part = estimate["part"]
        self._estimates.setdefault(part, {}).update(estimate["quality"] or {})
        if stage == self._line.stages[-1].name:
            self.estimated += 1
            if self.estimated % (_SHOW_EVERY * (5 if self._act in ("over", "by hand") else 1)) == 1:
                self._narrator.estimate(part, self._estimates[part], self._truths[part])

    def _alarm(self, alarm: Plain) -> None:
        if alarm["state"] == "cleared":
            self._alarms_shown.discard(alarm["alarm"])
        elif alarm["alarm"] in self._alarms_shown:
            return
        else:
            self._alarms_shown.add(alarm["alarm"])
        self._traced |= self._act != "healthy" and bool(alarm.get("suspects"))
        self._narrator.alarm(alarm)
