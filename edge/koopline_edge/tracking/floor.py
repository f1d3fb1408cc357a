"""What the followers of all stages share while a release is played out in line-time order."""

from collections import deque
from collections.abc import Callable
from heapq import heappush
from typing import Any

import numpy as np

from koopline_edge.arrays import Plain
from koopline_edge.config.line import Line
from koopline_edge.events import Labels
from koopline_edge.times import SECOND
from koopline_edge.tracking.clocks import Clocks
from koopline_edge.tracking.deadlines import FOR_EVER
from koopline_edge.tracking.latches import Latches
from koopline_edge.tracking.ledger import Ledger
from koopline_edge.tracking.output import Output
from koopline_edge.tracking.packing import pack_numbers, unpack_numbers
from koopline_edge.tracking.register import NEVER

# A line time, and whatever the follower needs to know of the samples at that time.
Cue = tuple[int, Any]
# A message may report that a part left a stage this long after line time has passed that moment.
LATEST_REPORT = 60 * SECOND


class Floor:
    def __init__(self, line: Line, ledger: Ledger, output: Output, clocks: Clocks, labels: Labels) -> None:
        self.line, self.ledger, self.output, self.clocks, self.labels = line, ledger, output, clocks, labels
        self.time = self._watermark = NEVER
        self.arrival = 0
        self.running = True
        self.parts_numbered = 0
        self.timers: list[tuple[int, int]] = []
        # The line time of the first sample, and that at which the latest part to leave took its values.
        self.began = FOR_EVER
        self.cut = NEVER
        # By serial × stages + stage, the line time of each exit that the ledger has yet to make.
        self.exit_times: dict[int, int] = {}
        # For each stage, takes a part and the line times between which a reading is surely of that part.
        self.record_stay: list[Callable[[int, int, int], None]] = []

    @property
    def earliest_cut(self) -> int:
        """The earliest line time at which values can still be looked up."""
        return max(self.time - 1, self._watermark)

    def reach(self, watermark: int) -> None:
        """All samples up to a line time have been played out."""
        self.time, self._watermark = max(self.time, watermark), watermark

    def new_part(self, time: int) -> int:
        """A part with no id of its own is numbered, as a history's rows are."""
        self.parts_numbered += 1
        return self.ledger.enter(str(self.parts_numbered), self.clocks.stamp(time), self.arrival)

    def part_called(self, part: str, stage: int, time: int) -> int:
        serial = self.ledger.register.find(part)
        if serial is None:
            return self.ledger.enter(part, self.clocks.stamp(time), self.arrival)
        if self.ledger.next_stage(serial) > stage:
            return self.ledger.enter_again(serial, stage, self.clocks.stamp(time), self.arrival)
        return serial

    def snapshot(self) -> Plain:
        return {
            "times": [self.began, self.cut, self.time, self._watermark],
            "running": self.running,
            "parts_numbered": self.parts_numbered,
            "exit_times": pack_numbers(self.exit_times),
        }

    def restore(self, state: Plain) -> None:
        self.began, self.cut, self.time, self._watermark = state["times"]
        self.running, self.parts_numbered = state["running"], state["parts_numbered"]
        self.exit_times = dict(unpack_numbers(state["exit_times"]))


class Follower:
    """Something that hears samples and keeps one timer. Followers act in the order of their numbers."""

    def __init__(self, floor: Floor) -> None:
        self.floor = floor
        self.number = 0
        self.due = FOR_EVER

    def cues(self, latches: Latches) -> list[Cue]:
        """The moments in a release that concern this follower."""
        return []

    def hear(self, time: int, news: Any) -> None:
        raise NotImplementedError

    def fire(self, time: int) -> None:
        raise NotImplementedError

    def end(self) -> None:
        """The source has ended, and every sample has been heard."""

    @property
    def outlasts_the_source(self) -> bool:
        """Whether the timer should still fire once the source has ended."""
        return True

    def wake_at(self, due: int) -> None:
        if due != self.due:
            self.due = due
            if due < FOR_EVER:
                heappush(self.floor.timers, (due, self.number))

    def snapshot(self) -> Plain:
        return {"due": self.due}

    def restore(self, state: Plain) -> None:
        self.wake_at(state["due"])


class Queue:
    """The parts on their way to a stage, oldest first, with the line times at which they left the one before."""

    def __init__(self, ledger: Ledger, stage: int) -> None:
        self._ledger, self._stage = ledger, stage
        self._parts: deque[tuple[int, int]] = deque()
        # Parts that are ahead of all these and were never seen, as a person has counted them.
        self.unseen = 0

    def add(self, serial: int, time: int) -> None:
        if self.head() and self._parts[-1][1] > time + LATEST_REPORT:
            # The part ahead cannot have come so much later: its stamp was wrong.
            self._parts[-1] = self._parts[-1][0], time
        self._parts.append((serial, time))

    def head(self) -> tuple[int, int] | None:
        parts = self._parts
        while parts and self._ledger.next_stage(parts[0][0]) != self._stage:
            parts.popleft()
        return parts[0] if parts else None

    def next_to_leave(self) -> tuple[int, int] | None:
        """The part that a trigger now is for, if it is one that was seen."""
        if self.unseen:
            self.unseen -= 1
            return None
        return self.head()

    def serials(self) -> list[int]:
        return [serial for serial, _ in self._parts if self._ledger.next_stage(serial) == self._stage]

    def snapshot(self) -> Plain:
        return {"parts": np.array(self._parts, np.int64), "unseen": self.unseen}

    def restore(self, state: Plain) -> None:
        self._parts, self.unseen = deque(map(tuple, state["parts"].tolist())), state["unseen"]
