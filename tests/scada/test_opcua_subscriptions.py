"""What subscribers get from the server, whatever they ask for."""

import asyncio
from contextlib import asynccontextmanager

import pytest
from asyncua import Server, ua
from asyncua.common.events import Event
from asyncua.common.utils import ServiceError

from koopline_edge.config.opcua_server import OpcUaServerSettings
from koopline_edge.scada.opcua import subscriptions
from koopline_edge.scada.opcua.sessions import GuardedServer
from koopline_edge.scada.opcua.variables import Variables
from koopline_edge.scada.points import Change, Grade, Point, Update

FIGURE = Point(("figure",), "figure", "float", "")
SERVER = ua.NodeId(ua.ObjectIds.Server)


def guarded():
    return GuardedServer(OpcUaServerSettings(), acknowledge=None)


@pytest.fixture(scope="module")
def served():
    """Its address space takes seconds to build, so the tests share it."""

    async def build():
        server = Server(guarded())
        await server.init()
        variables = Variables(server, 2, "line")
        await variables.declare([FIGURE])
        return server.iserver, variables

    return asyncio.run(build())


class Subscriber:
    def __init__(self, session):
        self.session, self.id, self._told = session, None, []

    async def hear(self, result):
        self._told += result.NotificationMessage.NotificationData

    async def watch(self, node, attribute, wanted=None):
        settings = ua.MonitoringParameters(Filter=wanted)
        item = ua.MonitoredItemCreateRequest(
            ua.ReadValueId(node, attribute), ua.MonitoringMode.Reporting, settings
        )
        params = ua.CreateMonitoredItemsParameters(self.id, ItemsToCreate=[item])
        return (await self.session.create_monitored_items(params))[0]

    async def modify(self, item, wanted):
        change = ua.MonitoredItemModifyRequest(item.MonitoredItemId, ua.MonitoringParameters(Filter=wanted))
        await self.session.modify_monitored_items(
            ua.ModifyMonitoredItemsParameters(self.id, ItemsToModify=[change])
        )

    async def told(self):
        await self.session.subscription_service.subscriptions[self.id].publish_results()
        return self._told


@asynccontextmanager
async def subscribed(server, port=1):
    subscriber = Subscriber(server.create_session(("127.0.0.1", port)))
    made = await subscriber.session.create_subscription(ua.CreateSubscriptionParameters(), subscriber.hear)
    subscriber.id = made.SubscriptionId
    try:
        yield subscriber
    finally:
        await subscriber.session.close_session()


@pytest.mark.parametrize("is_set_later", [False, True])
def test_a_deadband_never_hides_that_a_figure_has_come_gone_stale_or_gone(served, is_set_later):
    server, variables = served
    deadband = ua.DataChangeFilter(ua.DataChangeTrigger.StatusValue, ua.DeadbandType.Absolute, 0.5)

    async def show(value, grade):
        await variables.write([Update("", [Change(FIGURE, value, grade, 0)])])

    async def statuses():
        await show(None, Grade.BAD)
        async with subscribed(server) as client:
            wanted = None if is_set_later else deadband
            item = await client.watch(ua.NodeId("figure", 2), ua.AttributeIds.Value, wanted)
            if is_set_later:
                await client.modify(item, deadband)
            for value, grade in ((13.0, Grade.GOOD), (13.0, Grade.STALE), (None, Grade.BAD)):
                await show(value, grade)
            return [each.Value.StatusCode.name for lot in await client.told() for each in lot.MonitoredItems]

    assert asyncio.run(statuses()) == ["BadNoData", "Good", "UncertainLastUsableValue", "BadNoData"]


def field(name):
    return ua.SimpleAttributeOperand(BrowsePath=[ua.QualifiedName(name)], AttributeId=ua.AttributeIds.Value)


def severe(least):
    operands = [field("Severity"), ua.LiteralOperand(ua.Variant(least, ua.VariantType.UInt16))]
    return ua.ContentFilter([ua.ContentFilterElement(ua.FilterOperator.GreaterThan, operands)])


@pytest.mark.parametrize(
    ("first", "later", "expected"),
    [
        ([field("Severity"), ua.SimpleAttributeOperand(AttributeId=0)], None, [[300, None], [900, None]]),
        ([field("Severity")], ua.ExtensionObject(), [[300], [900]]),
        ([field("Message")], ua.EventFilter([field("Severity")], severe(500)), [[900]]),
    ],
    ids=["a field that is none", "changed without a filter", "changed to another filter"],
)
def test_events_come_as_the_latest_filter_asks_and_no_filter_stops_them(served, first, later, expected):
    server, _ = served

    async def fields():
        async with subscribed(server) as client:
            item = await client.watch(SERVER, ua.AttributeIds.EventNotifier, ua.EventFilter(first))
            if later is not None:
                await client.modify(item, later)
            for severity in (300, 900):
                event = Event()
                event.add_property("EventType", ua.NodeId(2915), ua.VariantType.NodeId)
                event.add_property("Severity", severity, ua.VariantType.UInt16)
                await server.subscription_service.trigger_event(event)
            events = [each for lot in await client.told() for each in lot.Events]
            return [[given.Value for given in each.EventFields] for each in events]

    assert asyncio.run(fields()) == expected


def test_a_subscription_is_its_own_sessions_alone(served):
    server, _ = served

    async def attempt():
        async with subscribed(server) as owner, subscribed(server, 2) as other:
            session = other.session
            muting = ua.SetPublishingModeParameters(False, [owner.id])
            results = await session.set_publishing_mode(muting) + await session.delete_subscriptions(
                [owner.id]
            )
            assert [result.name for result in results] == ["BadSubscriptionIdInvalid"] * 2
            for service, params in (
                (session.create_monitored_items, ua.CreateMonitoredItemsParameters(owner.id)),
                (session.modify_monitored_items, ua.ModifyMonitoredItemsParameters(owner.id)),
                (session.delete_monitored_items, ua.DeleteMonitoredItemsParameters(owner.id)),
                (session.set_monitoring_mode, ua.SetMonitoringModeParameters(owner.id)),
                (session.modify_subscription, ua.ModifySubscriptionParameters(owner.id)),
            ):
                with pytest.raises(ServiceError):
                    await service(params)
            with pytest.raises(ServiceError):
                await session.transfer_subscriptions(
                    ua.TransferSubscriptionsParameters([owner.id]), other.hear
                )
            assert owner.id in server.subscription_service.subscriptions
        assert not server.subscription_service.subscriptions

    asyncio.run(attempt())


def test_monitored_items_are_limited_over_all_subscriptions(served, monkeypatch):
    server, _ = served
    monkeypatch.setattr(subscriptions, "MOST_ITEMS", 1)

    async def statuses():
        async with subscribed(server) as first, subscribed(server, 2) as second:
            made = [
                await each.watch(ua.NodeId("figure", 2), ua.AttributeIds.Value) for each in (first, second)
            ]
            return [item.StatusCode.name for item in made]

    assert asyncio.run(statuses()) == ["Good", "BadTooManyMonitoredItems"]
