"""The `alarms:` section of the site file."""

from pydantic import Field

from koopline_edge.config.fields import Seconds, Section


class AlarmSettings(Section):
    false_alarms: float = Field(0.01, ge=1e-6, le=0.2)
    """The budget: the greatest share of a healthy line's parts that may be in alarm, all alarms together."""
    on_delay: int = Field(2, ge=1, le=1000)
    """How many parts in a row must be beyond a limit before an alarm is raised."""
    off_delay: int = Field(10, ge=1, le=10_000)
    """How many parts in a row must be back inside the deadband before an alarm clears."""
    deadband: float = Field(0.4, ge=0, lt=1)
    """How far back from its limit a score must come to count as clear, as a share of the way to the usual."""
    new_normal_after: int = Field(50, ge=10, le=100_000)
    """How many parts of good quality must follow a planned change before it becomes the new normal."""
    longest_shelve: Seconds = Field(8 * 3600.0, gt=0)
    """The longest time for which an alarm may be shelved."""
    source_down_after: Seconds = 10.0
    """How long a source may be down before it is reported dead."""
    readings_overdue_after: Seconds | None = None
    """How long a running stage may go without a reading. By default it follows the history's longest gaps."""
    silent_after: Seconds | None = None
    """How long a running line may send nothing. By default it follows the history's longest pauses."""
