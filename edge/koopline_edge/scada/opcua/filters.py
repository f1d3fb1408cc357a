"""Rewrites a subscriber's filter into one that asyncua applies rightly."""

from asyncua import ua
from asyncua.common.events import Event

ALARM_TYPE = ua.NodeId(ua.ObjectIds.AlarmConditionType)
_ITS_SUPERTYPES = [
    ua.NodeId(ua.ObjectIds.BaseEventType),
    ua.NodeId(ua.ObjectIds.ConditionType),
    ua.NodeId(ua.ObjectIds.AcknowledgeableConditionType),
]


def mend_filter(wanted: object) -> None:
    if isinstance(wanted, ua.DataChangeFilter):
        # asyncua's deadband also swallows a change of status, which would leave a stale figure reading Good.
        wanted.DeadbandType = ua.DeadbandType.None_
    elif isinstance(wanted, ua.EventFilter):
        for field in wanted.SelectClauses:
            _mend_field(field)
        _mend_where(wanted.WhereClause)


def _mend_field(field: ua.SimpleAttributeOperand) -> None:
    """A field that cannot exist is to be null. asyncua would raise at the next alarm, and so end the daemon."""
    try:
        Event().to_event_fields([field])
    except (KeyError, TypeError, ValueError):
        field.BrowsePath = [ua.QualifiedName("Unknown")]


def _mend_where(where: ua.ContentFilter) -> None:
    """asyncua's OfType knows no subtypes, and it filters out the events that frame a refresh, which must pass."""
    if not where.Elements:
        return
    frames = (ua.ObjectIds.RefreshStartEventType, ua.ObjectIds.RefreshEndEventType)
    event_type = ua.SimpleAttributeOperand(BrowsePath=[ua.QualifiedName("EventType")])
    ahead = [
        ua.ContentFilterElement(ua.FilterOperator.Or, [ua.ElementOperand(1), ua.ElementOperand(2)]),
        ua.ContentFilterElement(
            ua.FilterOperator.InList,
            [event_type, *(ua.LiteralOperand(ua.Variant(ua.NodeId(frame))) for frame in frames)],
        ),
    ]
    for element in where.Elements:
        for operand in element.FilterOperands:
            if isinstance(operand, ua.ElementOperand):
                operand.Index += len(ahead)
            elif (
                element.FilterOperator == ua.FilterOperator.OfType
                and isinstance(operand, ua.LiteralOperand)
                and operand.Value.Value in _ITS_SUPERTYPES
            ):
                operand.Value = ua.Variant(ALARM_TYPE)
    where.Elements = [*ahead, *where.Elements]
