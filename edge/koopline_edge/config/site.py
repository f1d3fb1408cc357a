"""The site file: where a line's daemon runs, what it connects to, and what it changes without retraining."""

from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Literal

from pydantic import ByteSize, Field, ValidationError

from koopline_edge.config.advice import AdviceSettings
from koopline_edge.config.alarms import AlarmSettings
from koopline_edge.config.fields import MayBeBlank, Name, RelativePath, Seconds, Section
from koopline_edge.config.line import Limits, Line
from koopline_edge.config.loading import load
from koopline_edge.config.mqtt import Mqtt
from koopline_edge.config.opcua_server import OpcUaServerSettings
from koopline_edge.config.sources import Source, check_sources
from koopline_edge.config.sparkplug import SparkplugNode
from koopline_edge.config.web import Web
from koopline_edge.errors import UserError


class Override(Section):
    """The keys of a quality index or a control that shape no stage vector. `null` removes a limit."""

    target: float | None = None
    """A quality index's target."""
    lower: float | None = None
    """Its lowest acceptable value."""
    upper: float | None = None
    """Its highest acceptable value."""
    goal: Literal["min", "max"] | None = None
    """Its better direction."""
    weight: float | None = None
    """How much it counts in advice."""
    products: dict[Name, Limits] | None = None
    """Its targets and limits by product."""
    min: float | None = None
    """A control's lowest setpoint."""
    max: float | None = None
    """Its highest setpoint."""
    max_step: float | None = None
    """Its largest move."""
    resolution: float | None = None
    """The step to which its setpoints are rounded."""
    settle: Seconds | None = None
    """How long it takes to reach a setpoint."""
    locked: bool | None = None
    """Whether advice leaves it alone."""


class Storage(Section):
    max_size: ByteSize = Field(ByteSize(1_000_000_000), ge=1_000_000)
    """The most that queues and part records take on disk, such as 500MB."""
    keep: Seconds = 30 * 86400
    """How long part records are kept, space allowing."""


class Site(Section):
    model: RelativePath
    """The model that seeds an empty state folder."""
    state: RelativePath
    """The folder for everything that must survive a restart."""
    mqtt: Annotated[Mqtt, MayBeBlank]
    """The broker."""
    web: Web | None = None
    """The page, its API, and the endpoints for monitoring."""
    flat: bool = False
    """Publishes each result as a bare value too, under `flat/`, for PLCs that cannot parse JSON."""
    opcua_server: OpcUaServerSettings | None = None
    """An OPC UA server that shows the results and the alarms."""
    sparkplug: Annotated[SparkplugNode | None, MayBeBlank] = None
    """Publishes the results as a Sparkplug B edge node."""
    sources: list[Source] = []
    """The plant's own addresses for the line's tags."""
    overrides: Annotated[dict[Name, Override], MayBeBlank] = {}
    """Changes to targets, limits and control locks, by name."""
    alarms: Annotated[AlarmSettings, MayBeBlank] = AlarmSettings()
    """How alarms are raised."""
    advice: Annotated[AdviceSettings, MayBeBlank] = AdviceSettings()
    """How setpoints are suggested."""
    device: Literal["auto", "cpu", "cuda", "tensorrt"] = "auto"
    """Where the model runs. `auto` times every provider that works, and takes the quickest for each batch size."""
    storage: Annotated[Storage, MayBeBlank] = Storage()
    """Bounds on the state folder."""
    log: Literal["text", "json"] = "text"
    """The form of the daemon's log, which goes to standard error with a line for each entry."""
    signed_by: RelativePath | None = None
    """A public key in PEM form. With it, only models signed by the matching private key are used."""

    def fit(self, line: Line) -> Line:
        """The line with this site's overrides, once the site's names are found to be the line's."""
        for number, source in enumerate(self.sources, 1):
            for name in source.tags:
                _require_name(f"sources.{number}.tags", name, list(line.tags))
        check_sources(self.sources, line)
        content = line.model_dump(exclude_defaults=True)
        entries = {
            name: entry
            for stage in content["stages"]
            for group in ("signals", "quality")
            for name, entry in stage.get(group, {}).items()
        }
        for name, override in self.overrides.items():
            _require_name("overrides", name, list(entries))
            entries[name].update(override.model_dump(exclude_unset=True))
        try:
            return Line.model_validate(content)
        except ValidationError as invalid:
            error = invalid.errors()[0]
            place = ".".join(str(step) for step in error["loc"][3:])
            problem = error["msg"].removeprefix("Value error, ")
            if error["type"] == "extra_forbidden":
                problem = "this key does not apply: limits are for quality indices, and ranges for controls"
            raise UserError(f"Site file, overrides.{place}: {problem}.") from None


def _require_name(place: str, name: str, known: list[str]) -> None:
    if name not in known:
        near = get_close_matches(name, known, n=1)
        remedy = f"Did you mean {near[0]}?" if near else "Use a name from the line file."
        raise UserError(f"Site file, {place}: the model's line has no {name}. {remedy}")


def read_site(path: Path) -> Site:
    return load(path, Site)
