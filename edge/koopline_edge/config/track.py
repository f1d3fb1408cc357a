"""How a line file says where each part is."""

from pydantic import Field, model_validator

from koopline_edge.config.fields import Name, Seconds, Section


class Machine(Section):
    """The tags by which one machine tells that a part has left it."""

    id: Name | None = None
    """The tag that holds the id of the part in the stage."""
    done: Name | None = None
    """The counter or trigger tag that changes when the part leaves."""
    fifo: Name | None = None
    """The counter or trigger tag that changes when the oldest waiting part leaves."""
    was: Name | None = None
    """Where a part gets a new id, the tag that holds the id it had before."""
    scrap: Name | None = None
    """The counter or trigger tag that changes when the part in the stage, or the last to leave it, is scrapped."""

    @model_validator(mode="after")
    def _tags_agree(self) -> "Machine":
        if self.done and self.fifo:
            raise ValueError(
                "use done for a stage that holds one part, or fifo for one that holds several, not both"
            )
        if self.was and not self.id:
            raise ValueError("was needs id, the tag that holds the part's new id")
        if self.scrap and not self.is_triggered:
            raise ValueError("scrap needs id, done or fifo, to tell which part is meant")
        return self

    @property
    def is_triggered(self) -> bool:
        return bool(self.id or self.done or self.fifo)


class ParallelMachine(Machine):
    """One of several machines that share a stage. Each part passes through one of them."""

    tags: dict[Name, Name] = {}
    """This machine's own tag for each signal or setpoint that the machines do not share."""

    @model_validator(mode="after")
    def _has_a_trigger(self) -> "ParallelMachine":
        if not self.is_triggered:
            raise ValueError("each machine needs its own id, done or fifo tag")
        return self


class Track(Machine):
    """How a stage tells that a part has left it. Without it, messages and history rows name their part."""

    machines: list[ParallelMachine] = []
    """Machines that work in parallel."""
    every: Seconds | None = Field(None, ge=0.001)
    """On a continuous line's first stage, the length of flow that counts as one part."""
    after: Seconds | None = None
    """The fixed transport delay from the stage before."""
    distance: float | None = Field(None, gt=0)
    """The length of travel from the stage before."""
    speed: Name | None = None
    """The tag that holds the line speed, in the distance's unit a second."""
    at_least: Seconds = 0.0
    """The shortest time from the stage before. A trigger that comes sooner is for a part that was never seen."""
    at_most: Seconds | None = None
    """The longest time from the stage before. A part that has waited longer missed its trigger, and is given up."""
    no_id: list[str] = ["0"]
    """What an id tag holds, other than empty text, while there is no part."""

    @model_validator(mode="after")
    def _one_way_is_chosen(self) -> "Track":
        ways = [
            self.is_triggered,
            bool(self.machines),
            bool(self.every),
            self.after is not None,
            bool(self.distance),
        ]
        if sum(ways) != 1:
            raise ValueError(
                "choose one way to follow parts: id, done or fifo; machines; every; after; or distance"
            )
        if bool(self.distance) != bool(self.speed):
            raise ValueError("distance and speed go together, as in {distance: 12, speed: BeltSpeed}")
        if (self.at_least or self.at_most) and not any(
            machine.done or machine.fifo for machine in self.triggers
        ):
            raise ValueError("at_least and at_most keep a queue in step, so they need fifo or done")
        if self.at_most is not None and self.at_most <= self.at_least:
            raise ValueError("at_most must be above at_least")
        return self

    @property
    def triggers(self) -> list[Machine]:
        return [self] if self.is_triggered else list(self.machines)

    @property
    def number_tags(self) -> list[str]:
        counters = [tag for machine in self.triggers for tag in (machine.done, machine.fifo, machine.scrap)]
        own = [tag for machine in self.machines for tag in machine.tags.values()]
        return [tag for tag in (*counters, self.speed, *own) if tag]

    @property
    def text_tags(self) -> list[str]:
        return [tag for machine in self.triggers for tag in (machine.id, machine.was) if tag]

    @property
    def tags(self) -> list[str]:
        return [*self.number_tags, *self.text_tags]

    def own_tags(self, name: str) -> list[str]:
        """The tags that parallel machines use in place of a signal's."""
        return [machine.tags[name] for machine in self.machines if name in machine.tags]

    def check_place(self, stage: str, first: bool, names: set[str | None]) -> None:
        """`names` are the stage's signals and setpoint tags."""
        if first and (self.after is not None or self.distance):
            raise ValueError(
                f"{stage} is the first stage, so nothing comes before it. Track it with every, as in {{every: 1s}}"
            )
        if self.every and not first:
            raise ValueError(f"only the first stage may use every. Track {stage} with after or distance")
        if unknown := [name for machine in self.machines for name in machine.tags if name not in names]:
            raise ValueError(
                f"a machine of {stage} has a tag for {unknown[0]}, which is not a signal or setpoint of that stage"
            )


class Tracking(Section):
    """Waits and bounds that hold for the whole line."""

    wait: Seconds = 2.0
    """How long a value may arrive after later ones and still be put in its place."""
    silence: Seconds = 60.0
    """How long a continuous line goes on making parts while no tag at all is heard. At least three times `every`."""
    score_within: Seconds | None = Field(None, gt=0)
    """How long after a part's last message a stage is scored with signals missing. By default, 5 s or more."""
    give_up_after: Seconds | None = Field(None, gt=0)
    """How long a part may take from one stage to the next. By default it follows the times seen so far."""
    max_in_flight: int = Field(100_000, ge=1)
    """A part still on the line when this many later ones have entered is given up."""
    remember: int = Field(100_000, ge=1)
    """How many of the latest parts can still get a reading. It is never below `max_in_flight`."""
