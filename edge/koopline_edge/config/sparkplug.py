"""The `sparkplug` section of a site file."""

from pydantic import Field

from koopline_edge.config.fields import Section, TopicLevel


class SparkplugNode(Section):
    group: TopicLevel = "Koopline"
    """The Sparkplug group."""
    node: TopicLevel | None = None
    """The edge node's id, unique within the group. By default the line's name."""
    primary_host: TopicLevel | None = None
    """The id of the host application to wait for. While it is offline, values go to the backlog."""
    backlog: int = Field(100_000, ge=0, le=1_000_000)
    """The most values kept while offline, to be sent as historical. When it is full the oldest go."""
