"""What detection reports. A condition is one thing being wrong, and an alarm gathers those with one cause."""

from typing import Literal, NamedTuple, TypeVar

import msgspec
from msgspec import Struct

Kind = Literal["quality", "process", "system"]

KINDS: dict[str, Kind] = {
    # The column is a quality index. A condition on its band warns, and one on its limit says that it is out.
    "estimate band": "quality",
    "estimate limit": "quality",
    "reading band": "quality",
    "reading limit": "quality",
    # The column is a signal, or -1 for a stage's signals together.
    "pattern": "process",
    "step": "process",
    "stuck": "process",
    "missing": "system",
    # The column is a quality index, or -1.
    "accuracy": "system",
    "overdue": "system",
    "tracking": "system",
    "silence": "system",
    "source": "system",
}


class Condition(NamedTuple):
    what: str
    stage: int = -1
    column: int = -1


class Crossing(Struct, frozen=True):
    """A condition began or ended."""

    order: int
    condition: Condition
    on: bool
    time: int
    serial: int = -1
    part: str | None = None
    # For a quality index: the estimate or reading, which end of its band it passed as 1 or -1, its usual value,
    # its limit on that side, and the part's estimate. For a step, `value` is its size.
    value: float = 0.0
    side: int = 0
    usual: float = 0.0
    limit: float | None = None
    estimate: float = 0.0


Group = TypeVar("Group", bound=Struct)


def rows_of(group: Group, rows: slice) -> Group:
    """Some rows of a group, such as `Scored`, whose fields have a row for each part."""
    fields = {
        name: rows_of(value, rows) if isinstance(value, Struct) else value[rows]
        for name, value in msgspec.structs.asdict(group).items()
        if value is not None and not isinstance(value, int)
    }
    return msgspec.structs.replace(group, **fields)
