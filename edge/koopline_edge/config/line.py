"""The line file: stages, signals and quality indices. It is frozen in the bundle."""

from collections import Counter
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Annotated, Literal
from zoneinfo import available_timezones

from pydantic import Field, field_validator, model_validator

from koopline_edge.config.fields import MayBeBlank, Name, Seconds, Section, TopicLevel
from koopline_edge.config.history import HistorySettings
from koopline_edge.config.track import Track, Tracking

MAX_STAGES = 100


class Signal(Section):
    role: Literal["control", "noise", "state"] = "state"
    """A control can be set. A noise cannot, and does not follow the controls. A state may follow both."""
    unit: str | None = None
    """The unit shown beside values."""
    categorical: bool = False
    """Whether the values are names, such as suppliers, rather than amounts."""
    aggregate: Literal["last", "mean", "min", "max", "std"] = "last"
    """How a tag's values over the part's time in the stage become one."""
    missing: list[float] = []
    """Values that mean that there was no value."""
    min: float | None = None
    """The lowest setpoint that may be advised."""
    max: float | None = None
    """The highest setpoint that may be advised."""
    max_step: float | None = Field(None, gt=0)
    """The largest move in one suggestion."""
    resolution: float | None = Field(None, gt=0)
    """The step to which setpoints are rounded."""
    settle: Seconds = 0.0
    """How long the control takes to reach a new setpoint."""
    setpoint: Name | None = None
    """The tag that holds the present setpoint."""
    locked: bool = False
    """Whether advice leaves this control alone."""

    @model_validator(mode="after")
    def _range_is_in_order(self) -> "Signal":
        if self.min is not None and self.max is not None and self.min >= self.max:
            raise ValueError("min must be below max")
        return self


class Limits(Section):
    target: float | None = None
    """The value to aim for."""
    lower: float | None = None
    """The lowest acceptable value."""
    upper: float | None = None
    """The highest acceptable value."""

    @model_validator(mode="after")
    def _limits_are_in_order(self) -> "Limits":
        given = [value for value in (self.lower, self.target, self.upper) if value is not None]
        if given != sorted(given):
            raise ValueError("lower, target and upper must rise in that order")
        return self


class Quality(Limits):
    unit: str | None = None
    """The unit shown beside values."""
    goal: Literal["min", "max"] | None = None
    """The better direction, for an index without a target."""
    weight: float = Field(1.0, ge=0)
    """How much this index counts in advice."""
    missing: list[float] = []
    """Values that the gauge sends when it has no reading."""
    products: dict[Name, Limits] = {}
    """Targets and limits that differ by product."""


class Stage(Section):
    name: TopicLevel
    """The stage's name in topics and messages."""
    track: Track | None = None
    """How parts are followed by tags."""
    signals: Annotated[dict[Name, Annotated[Signal, MayBeBlank]], MayBeBlank] = {}
    """What the machines report."""
    quality: Annotated[dict[Name, Annotated[Quality, MayBeBlank]], MayBeBlank] = {}
    """What a gauge or lab measures on some parts, and Koopline estimates for all."""


class Line(Section):
    name: TopicLevel
    """The line's name in topics."""
    time: Name | None = None
    """The history column that holds the time."""
    part: Name | None = None
    """The history column that holds the part id."""
    timezone: str = "UTC"
    """The zone of times that carry no offset, such as Europe/Berlin."""
    running: Name | None = None
    """The tag that is zero or false while the line is stopped."""
    enable: Name | None = None
    """The tag that is zero or false while no advice is wanted."""
    product: Name | None = None
    """The tag that names the product. Unless a stage lists it, it is a categorical noise of the first."""
    tracking: Tracking = Tracking()
    """Waits and bounds for following parts."""
    history: Annotated[HistorySettings, MayBeBlank] = HistorySettings()
    """How to read history files, where they leave it open."""
    stages: list[Stage] = Field(min_length=1, max_length=MAX_STAGES)
    """The stages, in the order that a part passes them."""

    @field_validator("timezone")
    @classmethod
    def _zone_exists(cls, zone: str) -> str:
        if zone != "UTC" and zone not in available_timezones():
            raise ValueError(f"{zone} is not a time zone. Use a name such as Europe/Berlin")
        return zone

    @model_validator(mode="after")
    def _names_agree(self) -> "Line":
        stages = [stage.name for stage in self.stages]
        values = [name for stage in self.stages for name in (*stage.signals, *stage.quality)]
        for names in (stages, values):
            if repeated := [name for name, count in Counter(names).items() if count > 1]:
                raise ValueError(f"{repeated[0]} is used twice. Names must be unique across the line")
        for key, column in (("time", self.time), ("part", self.part)):
            if column in values:
                raise ValueError(
                    f"{column} is both the `{key}` column and a signal or quality index. Remove one"
                )
        if self.product:
            home = next((stage for stage in self.stages if self.product in stage.signals), self.stages[0])
            listed = home.signals.get(self.product, Signal(role="noise"))
            home.signals[self.product] = listed.model_copy(update={"categorical": True})
        elif any(index.products for stage in self.stages for index in stage.quality.values()):
            raise ValueError("limits by product need the product's tag. Name it with `product:` at the top")
        return self

    @model_validator(mode="after")
    def _tracks_fit_their_stages(self) -> "Line":
        for number, stage in enumerate(self.stages):
            if stage.track:
                setpoints = {signal.setpoint for signal in stage.signals.values()}
                stage.track.check_place(stage.name, number == 0, {*stage.signals, *setpoints})
        return self

    @cached_property
    def signals(self) -> dict[str, Signal]:
        """Every signal, in line order."""
        return {name: signal for stage in self.stages for name, signal in stage.signals.items()}

    @cached_property
    def quality(self) -> dict[str, Quality]:
        """Every quality index, in line order."""
        return {name: index for stage in self.stages for name, index in stage.quality.items()}

    @cached_property
    def signal_columns(self) -> list[slice]:
        """Where each stage's signals stand among all signals."""
        return _slices([len(stage.signals) for stage in self.stages])

    @cached_property
    def quality_columns(self) -> list[slice]:
        """Where each stage's quality indices stand among all quality indices."""
        return _slices([len(stage.quality) for stage in self.stages])

    def stage_of_index(self, index: int) -> int:
        """The number of the stage that has this quality index."""
        return next(stage for stage, own in enumerate(self.quality_columns) if index < own.stop)

    @cached_property
    def tags(self) -> dict[str, int]:
        """The number by which samples name each tag: signals, then quality indices, then all others."""
        tracks = [stage.track for stage in self.stages if stage.track]
        names = [
            *self.signals,
            *self.quality,
            *(signal.setpoint for signal in self.signals.values()),
            *(tag for track in tracks for tag in track.tags),
            self.running,
            self.enable,
            self.part,
        ]
        return {name: number for number, name in enumerate(dict.fromkeys(filter(None, names)))}

    @cached_property
    def text_tags(self) -> frozenset[str]:
        """The tags whose values are labels rather than amounts."""
        categories = [name for name, signal in self.signals.items() if signal.categorical]
        tracks = [stage.track for stage in self.stages if stage.track]
        categories += [tag for track in tracks for name in categories for tag in track.own_tags(name)]
        ids = [tag for track in tracks for tag in track.text_tags]
        return frozenset(filter(None, [*categories, *ids, self.part]))


def _slices(widths: list[int]) -> list[slice]:
    return [slice(start, end) for start, end in pairwise(accumulate(widths, initial=0))]
