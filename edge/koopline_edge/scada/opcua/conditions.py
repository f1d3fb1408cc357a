"""Alarms as OPC UA conditions (OPC 10000-9). They are events of the Server object, and have no nodes."""

from collections import deque
from datetime import datetime, timezone
from typing import TYPE_CHECKING

from asyncua import ua
from asyncua.common.events import Event
from msgspec.json import Decoder
from msgspec.structs import replace

from koopline_edge.alarms.messages import AlarmMessage
from koopline_edge.errors import UserError
from koopline_edge.outlet import Message
from koopline_edge.scada.opcua.filters import ALARM_TYPE
from koopline_edge.scada.opcua.variables import to_datetime
from koopline_edge.times import parse_time

if TYPE_CHECKING:
    from asyncua.server.subscription_service import SubscriptionService

    from koopline_edge.daemon.service import Daemon

_ID_PREFIX = "alarm/"
_SEVERITIES = {"low": 300, "medium": 600, "high": 900}
_MOST_WAITING = 1000
_LONGEST_COMMENT = 500

_decode = Decoder(AlarmMessage).decode


class Conditions:
    def __init__(self, daemon: "Daemon", subscriptions: "SubscriptionService", source: ua.NodeId) -> None:
        self._daemon, self._subscriptions, self._source = daemon, subscriptions, source
        self._waiting: deque[AlarmMessage] = deque(maxlen=_MOST_WAITING)
        # The latest message of each alarm that is active or waits to be acknowledged.
        self._retained: dict[str, AlarmMessage] = {}

    def note(self, messages: list[Message]) -> bool:
        """Says whether there is something to announce."""
        self._waiting.extend(_decode(message.payload) for message in messages if message.topic == "alarm")
        return bool(self._waiting)

    async def announce(self) -> None:
        while self._waiting:
            await self._trigger(self._waiting.popleft())
        # The engine also holds alarms from before this run, and forgets the oldest of those that cleared unseen.
        standing = {alarm.alarm: alarm for alarm in self._daemon.pipeline.engine.alarms.listing()}
        for name, alarm in list(self._retained.items()):
            if name not in standing:
                await self._trigger(replace(alarm, id=f"{alarm.id}-end", state="cleared"), is_forgotten=True)
        for name, alarm in standing.items():
            if self._retained.get(name) != alarm:
                await self._trigger(alarm)

    async def acknowledge(self, request: ua.CallMethodRequest, user: str) -> int:
        """Returns a status code. Only the latest event counts, so nobody acknowledges what they have not seen."""
        name = str(request.ObjectId.Identifier).removeprefix(_ID_PREFIX)
        alarm = self._retained.get(name) if request.ObjectId == self._condition_id(name) else None
        given = [argument.Value for argument in request.InputArguments or []]
        if alarm is None:
            return int(ua.StatusCodes.BadNodeIdUnknown)
        if len(given) != 2 or not isinstance(given[1], ua.LocalizedText | None):
            return int(ua.StatusCodes.BadInvalidArgument)
        if alarm.acknowledged:
            return int(ua.StatusCodes.BadConditionBranchAlreadyAcked)
        if given[0] != alarm.id.encode():
            return int(ua.StatusCodes.BadEventIdUnknown)
        comment = (given[1] and given[1].Text) or ""
        try:
            await self._daemon.answer(
                "acknowledge", {"alarm": name, "comment": comment[:_LONGEST_COMMENT]}, user
            )
        except UserError:
            return int(ua.StatusCodes.BadInvalidState)
        return int(ua.StatusCodes.Good)

    async def _trigger(self, alarm: AlarmMessage, *, is_forgotten: bool = False) -> None:
        retain = alarm.state == "active" or not (alarm.acknowledged or alarm.shelved or is_forgotten)
        if retain:
            self._retained[alarm.alarm] = alarm
        else:
            self._retained.pop(alarm.alarm, None)
        await self._subscriptions.trigger_event(self._event(alarm, retain))

    def _event(self, alarm: AlarmMessage, retain: bool) -> Event:
        types, is_active = ua.VariantType, alarm.state == "active"
        category = "System" if alarm.kind == "system" else "Process"
        fields = {
            "EventId": (alarm.id.encode(), types.ByteString),
            "EventType": (ALARM_TYPE, types.NodeId),
            "SourceNode": (self._source, types.NodeId),
            "SourceName": (alarm.origin or alarm.stage or self._daemon.line.name, types.String),
            "Time": (to_datetime(parse_time(alarm.time)), types.DateTime),
            "ReceiveTime": (datetime.now(timezone.utc), types.DateTime),
            "Message": (ua.LocalizedText(alarm.text), types.LocalizedText),
            "Severity": (_SEVERITIES[alarm.priority], types.UInt16),
            # Clients select the condition's id as the event's own node id.
            "NodeId": (self._condition_id(alarm.alarm), types.NodeId),
            "BranchId": (ua.NodeId(), types.NodeId),
            "ConditionName": (alarm.kind, types.String),
            "ConditionClassId": (
                ua.NodeId(getattr(ua.ObjectIds, f"{category}ConditionClassType")),
                types.NodeId,
            ),
            "ConditionClassName": (ua.LocalizedText(category), types.LocalizedText),
            "Retain": (retain, types.Boolean),
            "Quality": (ua.StatusCode(), types.StatusCode),
            "ClientUserId": (alarm.by or "", types.String),
            "SuppressedOrShelved": (alarm.shelved, types.Boolean),
        }
        for state, holds, words in (
            ("EnabledState", True, "Enabled"),
            ("ActiveState", is_active, "Active" if is_active else "Inactive"),
            ("AckedState", alarm.acknowledged, "Acknowledged" if alarm.acknowledged else "Unacknowledged"),
        ):
            fields[state] = ua.LocalizedText(words), types.LocalizedText
            fields[f"{state}/Id"] = holds, types.Boolean
        event = Event()
        for name, (value, kind) in fields.items():
            event.add_property(name, value, kind)
        return event

    def _condition_id(self, alarm: str) -> ua.NodeId:
        return ua.NodeId(_ID_PREFIX + alarm, self._source.NamespaceIndex)
