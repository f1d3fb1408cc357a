"""The payloads of the `alarm` and `alarms` topics."""

from typing import Literal

from msgspec import Struct

from koopline_edge.alarms.conditions import Kind
from koopline_edge.backtrace.findings import Suspect

Priority = Literal["low", "medium", "high"]
PRIORITIES: tuple[Priority, ...] = ("low", "medium", "high")


class AlarmMessage(Struct, kw_only=True):
    id: str
    alarm: str
    state: Literal["active", "cleared"]
    # What has just happened to it, and who or what did that.
    change: str
    by: str | None
    kind: Kind
    priority: Priority
    acknowledged: bool
    shelved: bool
    shelved_until: str | None
    # The part that raised it, the stage where it was noticed, and when.
    part: str | None
    stage: str | None
    since: str
    time: str
    # The quality indices that it covers.
    quality: list[str]
    origin: str | None
    stages: dict[str, float]
    suspects: list[Suspect]
    text: str


class ActiveAlarms(Struct):
    id: str
    time: str
    # The most urgent first, each as its latest message had it.
    alarms: list[AlarmMessage]
