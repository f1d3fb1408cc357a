"""The base class and the field types that every section of a configuration file uses."""

import re
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationInfo

_SECONDS_PER_UNIT = {"ms": 0.001, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}
_DURATION = re.compile(r"(\d+(?:\.\d+)?)\s*(ms|s|min|m|h|d)")
_TEN_YEARS = 10 * 365 * 86400


class Section(BaseModel):
    """A mapping in a configuration file. Unknown keys are refused, since they are usually misspelt ones."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
        hide_input_in_errors=True,
    )


def to_seconds(duration: object) -> object:
    if not isinstance(duration, str):
        return duration
    match = _DURATION.fullmatch(duration.strip())
    if not match:
        raise ValueError("write a duration as a number and a unit, such as 500ms, 45s, 10min, 2h or 7d")
    return float(match[1]) * _SECONDS_PER_UNIT[match[2]]


def is_loopback(host: str) -> bool:
    """Whether traffic to this host stays on the box. Other names are not looked up: the answer could change."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def _topic_level(name: str) -> str:
    if not name.isprintable() or any(character in name for character in "/+#"):
        raise ValueError("this name is a level of an MQTT topic: leave out /, +, # and control characters")
    return name


def _beside_the_file(path: Path, info: ValidationInfo) -> Path:
    folder: Path = info.context["folder"] if info.context else Path()
    return folder / path.expanduser()


def _empty_if_none(value: object) -> object:
    return {} if value is None else value


Seconds = Annotated[float, BeforeValidator(to_seconds), Field(ge=0, le=_TEN_YEARS)]
Name = Annotated[str, Field(min_length=1, max_length=200)]
TopicLevel = Annotated[Name, AfterValidator(_topic_level)]
RelativePath = Annotated[Path, AfterValidator(_beside_the_file)]

# YAML reads `Width:` with nothing after it as null, and people mean `Width: {}`.
MayBeBlank = BeforeValidator(_empty_if_none)
