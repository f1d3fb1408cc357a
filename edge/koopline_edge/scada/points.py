"""The catalogue of a line's scalar points, which flat topics, the OPC UA server and Sparkplug all show.

Points come in groups that change together. A group's last point is its counter, which rises with each new set.
"""

from enum import Enum, IntEnum
from typing import Literal
from urllib.parse import quote

from msgspec import Struct

from koopline_edge.config.line import Line, Quality, Stage

# Whole numbers fit a PLC's signed 32 bits. A time is microseconds since 1970.
PointType = Literal["float", "int", "bool", "text", "time"]
Value = float | int | bool | str | None


class Grade(Enum):
    """How far a value can be relied on. OPC UA and Sparkplug call this its quality."""

    GOOD = "good"
    UNCERTAIN = "uncertain"
    # Uncertain, because it was good once and nothing current has followed.
    STALE = "stale"
    BAD = "bad"


class StatusCode(IntEnum):
    """A PLC's variables start at zero, so zero must not mean that all is well."""

    WAITING = 0
    OK = 1
    DEGRADED = 2
    UNFAMILIAR = 3
    NONE = 4
    LATE = 5
    STALE = 6


class Point(Struct, frozen=True):
    # The names from the root down, as the line file has them.
    levels: tuple[str, ...]
    # The levels joined by slashes, safe in a topic, a metric's name or a node id.
    path: str
    type: PointType
    description: str
    unit: str | None = None
    # A quality index's limits or a control's range, where the line has them.
    low: float | None = None
    high: float | None = None


class Change(Struct, gc=False):
    point: Point
    # None, and then the grade is BAD, where there is no value.
    value: Value
    grade: Grade
    # The source time.
    time: int


class Update(Struct, gc=False):
    """Changes to one group, in the order in which to send them."""

    group: str
    changes: list[Change]
    # A late estimate. It belongs in a historian, and must not be shown as the present value.
    historical: bool = False


def path_of(*levels: str) -> str:
    return "/".join("".join(map(_escaped, level)) for level in levels)


def _escaped(character: str) -> str:
    return character if character.isprintable() and character not in "/+#%" else quote(character, safe="")


def _point(
    levels: tuple[str, ...],
    kind: PointType,
    description: str,
    unit: str | None = None,
    low: float | None = None,
    high: float | None = None,
) -> Point:
    return Point(levels, path_of(*levels), kind, description, unit, low, high)


def _counter(*group: str) -> Point:
    return _point((*group, "counter"), "int", "Changes once the other values of a new set are in place")


def _interval(levels: tuple[str, ...], index: Quality) -> list[Point]:
    meanings = {
        "value": "The estimate",
        "low": "The lower end of the 90% interval",
        "high": "The upper end of the 90% interval",
    }
    return [
        _point((*levels, key), "float", meaning, index.unit, index.lower, index.upper)
        for key, meaning in meanings.items()
    ]


def estimate_points(line: Line, number: int) -> list[Point]:
    stage = line.stages[number]
    group = ("estimate", stage.name)
    points = []
    for name, index in stage.quality.items():
        levels = (*group, "quality", name)
        points += _interval(levels, index)
        points.append(_point((*levels, "p_out"), "float", "The chance of being out of limits", None, 0, 1))
    for later in line.stages[number + 1 :]:
        for name, index in later.quality.items():
            points += _interval((*group, "forecast", name), index)
    codes = ", ".join(f"{code.value} {code.name.lower()}" for code in StatusCode)
    return [
        *points,
        _point((*group, "part"), "text", "The part's id"),
        _point((*group, "status"), "int", codes),
        _counter(*group),
    ]


def controls_of(stage: Stage) -> list[str]:
    return [
        name for name, signal in stage.signals.items() if signal.role == "control" and not signal.categorical
    ]


def setpoint_points(stage: Stage, scope: str) -> list[Point]:
    """The scope is `line` or `part`. Each has a group, so that neither kind of advice hides the other."""
    group = ("setpoint", stage.name, scope)
    points = []
    for name in controls_of(stage):
        control, levels = stage.signals[name], (*group, "controls", name)
        scale = control.unit, control.min, control.max
        points += [
            _point((*levels, "from"), "float", "The present setpoint", *scale),
            _point((*levels, "to"), "float", "The suggested setpoint", *scale),
            _point((*levels, "move"), "bool", "Whether a valid suggestion moves this control"),
        ]
    return [
        *points,
        _point((*group, "part"), "text", "The part that the suggestion is for, or empty for the line"),
        _point((*group, "id"), "text", "The suggestion's id"),
        _point((*group, "expires"), "time", "When the suggestion lapses"),
        _point((*group, "valid"), "bool", "Whether the suggestion may still be followed"),
        _counter(*group),
    ]


def alarm_points(line: Line) -> list[Point]:
    return [
        *(
            _point(("alarms", "stage", stage.name), "bool", "Whether an alarm began at this stage")
            for stage in line.stages
        ),
        *(
            _point(("alarms", "quality", name), "bool", "Whether an alarm covers this quality index")
            for name in line.quality
        ),
        _point(("alarms", "active"), "int", "How many alarms are active and not shelved"),
        _point(("alarms", "unacknowledged"), "int", "How many of those nobody has acknowledged"),
        _point(("alarms", "priority"), "int", "The highest priority: 0 none, 1 low, 2 medium, 3 high"),
        _point(("alarms", "text"), "text", "The text of the most urgent alarm"),
        _counter("alarms"),
    ]


HEARTBEAT = _point(("heartbeat",), "int", "Changes every second while the daemon is working")
