"""Follows one edge node's session as a host does: births, deaths, the order of messages, and when to ask for a rebirth.

It does no I/O and reads no clock of its own. `clock` is in seconds.
"""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from math import inf

from koopline_edge.arrays import Plain
from koopline_edge.config.line import Line
from koopline_edge.config.sources import SparkplugSource
from koopline_edge.connectors.collector import Collector, Malformed
from koopline_edge.connectors.sparkplug import payloads
from koopline_edge.connectors.sparkplug.metrics import Metrics, Tap
from koopline_edge.connectors.sparkplug.payloads import SEQUENCE_LENGTH, Message
from koopline_edge.events import Event, Samples, SourceState

# A rebirth costs every host that listens, so requests that follow each other are ever further apart.
FIRST_REBIRTH_PAUSE, LONGEST_REBIRTH_PAUSE = 5.0, 60.0
DEVICE_BIRTH_SECONDS = 2.0
# A message further ahead is more likely an old one, and would be mistaken for its namesake in the next round.
_FURTHEST_AHEAD = 100
_MAX_EARLY_BYTES = 16_000_000
_PROBLEMS_SHOWN = 50
_IN_SEQUENCE = ("NDATA", "DBIRTH", "DDATA", "DDEATH")

logger = logging.getLogger(__name__)


@dataclass
class Member:
    """The node itself, or one of its devices."""

    name: str
    metrics: Metrics
    # Why it is down.
    problem: str | None = None
    announced: bool = False
    # When it counts as down, if the node has been born again and this device has not.
    birth_due: float = inf

    @property
    def is_up(self) -> bool:
        return self.announced and self.problem is None


class Follower:
    def __init__(self, sources: Sequence[SparkplugSource], line: Line) -> None:
        """The sources are all on one edge node, whose devices share one sequence of messages."""
        self.node = sources[0].node
        self.topic = payloads.topic_of(self.node, "+") + "/#"
        self._counts: Counter[str] = Counter(values=0, gaps=0, historical=0, malformed=0, rebirth_requests=0)
        self._collector = Collector(line)
        self.members = {
            source.device: Member(source.name, Metrics(source, line, self._collector, self._counts))
            for source in sources
        }
        self._may_ask = all(source.rebirth for source in sources)
        self._reorder = max(source.reorder for source in sources)
        self._session: int | None = None
        # None until a birth puts the sequence in step.
        self._expected: int | None = None
        self._early: dict[int, tuple[str, str, bytes]] = {}
        self._gap_due = inf
        self._wants_birth = False
        self._asked_at, self._pause = -inf, 0.0

    @property
    def is_in_step(self) -> bool:
        return self._expected is not None

    def connected(self) -> None:
        command = payloads.topic_of(self.node, "NCMD")
        remedy = f"that the user may publish on {command}" if self._may_ask else "have it born again"
        self.lose(f"No birth has come. Check the group and the node, that it is online, and {remedy}.")

    def lose(self, problem: str) -> None:
        """Nothing is taken until the next birth: what was missed may have been one that gave out new aliases."""
        self._counts["gaps"] += self.is_in_step
        self._expected, self._wants_birth = None, True
        self._early.clear()
        self._gap_due = inf
        for member in self.members.values():
            self._go_down(member, problem)

    def hear(self, topic: str, data: bytes, retained: bool, clock: float) -> None:
        # No Sparkplug message is retained, so one that is may be of any age.
        if retained:
            return
        _, _, kind, _, *below = topic.split("/")
        try:
            if kind == "NBIRTH":
                self._node_birth(data, clock)
            elif kind == "NDEATH":
                self._node_death(payloads.decode(data))
            elif kind in _IN_SEQUENCE:
                self._put_in_order(kind, "/".join(below), data, clock)
        except Malformed as fault:
            self._counts["malformed"] += 1
            self.lose(f"A message is malformed: {fault}.")

    def tick(self, clock: float) -> bool:
        """Returns whether to ask for a rebirth now."""
        if clock >= self._gap_due:
            self._missed()
        for member in self.members.values():
            if clock >= member.birth_due:
                self._go_down(
                    member, "The node is online, but has not announced this device. Check its name."
                )
        waited = clock - self._asked_at
        if not (self._wants_birth and self._may_ask and waited >= self._pause):
            return False
        again = waited < 2 * LONGEST_REBIRTH_PAUSE
        self._pause = min(2 * self._pause, LONGEST_REBIRTH_PAUSE) if again else FIRST_REBIRTH_PAUSE
        self._asked_at = clock
        self._counts["rebirth_requests"] += 1
        return True

    def take(self) -> list[Event]:
        events = self._collector.take()
        self._counts["values"] += sum(len(event.tag) for event in events if isinstance(event, Samples))
        return events

    def status(self) -> Plain:
        members = self.members.values()
        down = [f"{member.name}: {member.problem}" for member in members if member.problem]
        problems = [
            (tap.name, tap.problem) for member in members for tap in member.metrics.taps if tap.problem
        ]
        return {
            "source": self.node,
            "up": all(member.is_up for member in members),
            "problem": down[0] if down else None,
            **self._counts,
            "unusable_tags": len(problems),
            "tag_problems": dict(problems[:_PROBLEMS_SHOWN]),
        }

    def _node_birth(self, data: bytes, clock: float) -> None:
        birth = payloads.decode(data)
        session = payloads.session_number(birth)
        if self._early or (session != self._session and self.is_in_step):
            self.lose("The node has begun a new session.")
        self._session, self._wants_birth = session, False
        self._expected = (birth.seq + 1) % SEQUENCE_LENGTH
        for device, member in self.members.items():
            if device:
                member.birth_due = min(member.birth_due, clock + DEVICE_BIRTH_SECONDS)
            else:
                self._birth(member, birth)

    def _node_death(self, death: Message) -> None:
        session = payloads.session_number(death)
        # A broker may publish an old session's will after the new session's birth.
        if self._expected is None or None in (session, self._session) or session == self._session:
            self.lose("The node is offline. Check it and its network.")
            self._wants_birth = False

    def _put_in_order(self, kind: str, device: str, data: bytes, clock: float) -> None:
        if self._expected is None:
            self._wants_birth = True
            return
        number = payloads.sequence_number(data)
        self._early[number] = kind, device, data
        if ahead := (number - self._expected) % SEQUENCE_LENGTH:
            self._gap_due = min(self._gap_due, clock + self._reorder)
            size = sum(len(held) for _, _, held in self._early.values())
            if clock >= self._gap_due or ahead > _FURTHEST_AHEAD or size > _MAX_EARLY_BYTES:
                self._missed()
            return
        while message := self._early.pop(self._expected, None):
            self._expected = (self._expected + 1) % SEQUENCE_LENGTH
            self._apply(*message)
        if not self._early:
            self._gap_due = inf

    def _apply(self, kind: str, device: str, data: bytes) -> None:
        member = self.members.get(device)
        if member is None:
            return
        if kind == "DBIRTH":
            self._birth(member, payloads.decode(data))
        elif kind == "DDEATH":
            self._counts["gaps"] += member.is_up
            self._go_down(member, "The device is offline. Check it and its link to the node.")
        elif not (
            member.is_up and member.birth_due == inf and member.metrics.take_data(payloads.decode(data))
        ):
            self._wants_birth = True

    def _birth(self, member: Member, birth: Message) -> None:
        metrics, unbroken = member.metrics, member.is_up
        known = {tap.name for tap in metrics.taps if tap.in_birth and unbroken}
        metrics.declare(birth)
        member.problem, member.announced, member.birth_due = None, True, inf
        if not unbroken:
            logger.info("Sparkplug source %s is online.", member.name)
        found = [tap for tap in metrics.taps if tap.in_birth and tap.name not in known]
        if found or not unbroken:
            self._announce(member.name, True, found)
        metrics.take_birth(birth, unbroken=unbroken)
        # Missing metrics count as a source of their own, so that they raise and clear an alarm of their own.
        missing = [tap for tap in metrics.taps if not tap.in_birth]
        self._announce(f"a metric of {member.name}", not missing, missing)
        if missing:
            logger.warning("The birth of %s has no metric for %s.", member.name, missing[0].name)

    def _go_down(self, member: Member, problem: str) -> None:
        if member.is_up:
            logger.warning("Sparkplug source %s: %s", member.name, problem)
        if member.is_up or not member.announced:
            self._announce(member.name, False, member.metrics.taps)
        member.problem, member.announced, member.birth_due = problem, True, inf

    def _missed(self) -> None:
        self.lose("A message was missed or repeated, and no birth has come since. Check the broker's load.")

    def _announce(self, name: str, up: bool, taps: list[Tap]) -> None:
        self._collector.add(SourceState(0, name, up, [tap.number for tap in taps]))
