"""The site file's `advice:` section."""

from pydantic import Field

from koopline_edge.config.fields import Seconds, Section


class AdviceSettings(Section):
    line: bool = True
    """Whether to suggest settings for the line as a whole."""
    part: bool = True
    """Whether to suggest settings for single parts, to make up for what they carry from earlier stages."""
    every: int = Field(25, ge=1)
    """The fewest parts between two suggestions for the line."""
    alpha: float = Field(0.5, ge=0, le=1)
    """The weight on variance against squared bias. At 0.5, advice minimises the squared error to target."""
    expires: Seconds = Field(60.0, gt=0)
    """How long a suggestion may be acted on."""
