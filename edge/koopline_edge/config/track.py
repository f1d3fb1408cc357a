"""How a line file says where each part is."""

from pydantic import Field

from koopline_edge.config.fields import Name, Seconds, Section


class Track(Section):
    """How a stage tells that a part has left it. Without it, messages and history rows name their part."""

    id: Name | None = None
    """The tag that holds the id of the part in the stage."""
    done: Name | None = None
    """The counter or trigger tag that changes when the part leaves."""
    fifo: Name | None = None
    """The counter or trigger tag that changes when the oldest waiting part leaves."""
    every: Seconds | None = None
    """On a continuous line's first stage, the length of flow that counts as one part."""
    after: Seconds | None = None
    """The fixed transport delay from the stage before."""
    distance: float | None = Field(None, gt=0)
    """The length of travel from the stage before."""
    speed: Name | None = None
    """The tag that holds the line speed, in the distance's unit a second."""

    @property
    def number_tags(self) -> list[str]:
        return [tag for tag in (self.done, self.fifo, self.speed) if tag]

    @property
    def text_tags(self) -> list[str]:
        return [self.id] if self.id else []


class Tracking(Section):
    """Waits and bounds that hold for the whole line."""

    wait: Seconds = 2.0
    """How long a value may arrive after later ones and still be put in its place."""
    score_within: Seconds | None = Field(None, gt=0)
    """How long after a part's last message a stage is scored with signals missing. By default, 5 s or more."""
    give_up_after: Seconds | None = Field(None, gt=0)
    """How long a part may take from one stage to the next. By default it follows the times seen so far."""
    max_in_flight: int = Field(100_000, ge=1)
    """A part still on the line when this many later ones have entered is given up."""
    remember: int = Field(100_000, ge=1)
    """How many of the latest parts can still get a reading. It is never below `max_in_flight`."""
