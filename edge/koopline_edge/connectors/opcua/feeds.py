"""The two ways of getting values from a session: the server's subscriptions, and polling."""

import asyncio
import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from asyncua import ua

from koopline_edge.config.sources import OpcUaSource
from koopline_edge.connectors.opcua.session import Session, value_of
from koopline_edge.connectors.opcua.values import Changes, Watch
from koopline_edge.errors import UserError

# Decoding one message holds the event loop, and this many values take about 60 ms.
_VALUES_PER_MESSAGE = 5000
_MAX_HELD_VALUES = 200_000
_KEEP_ALIVE_SECONDS = 1.0
_LIFETIME_SECONDS = 60.0
_STEP_SECONDS = 0.25
_LAST_SEQUENCE_NUMBER = 2**32 - 1


class Polling:
    def __init__(
        self, session: Session, source: OpcUaSource, changes: Changes, deliver: Callable[[], None]
    ) -> None:
        self._session, self._changes, self._deliver = session, changes, deliver
        self._period = source.poll or 0.0
        self._watches: list[Watch] = []
        self._due = time.monotonic()

    async def add(self, watches: list[Watch]) -> None:
        self._watches = list(dict.fromkeys([*self._watches, *watches]))

    async def step(self) -> None:
        await asyncio.sleep(self._due - time.monotonic())
        self._due = max(self._due + self._period, time.monotonic())
        found = [(watch, watch.node) for watch in self._watches if watch.node]
        values = await self._session.read([node for _, node in found])
        for (watch, _), value in zip(found, values, strict=True):
            self._changes.take(watch, value)
        self._deliver()


@dataclass
class _Subscription:
    patience: float
    heard: float
    next_number: int = 1
    unfinished: bool = False


class Subscriptions:
    """Takes whole publish responses. asyncua's own subscription class spends a task on each value, and drops some."""

    def __init__(
        self, session: Session, source: OpcUaSource, changes: Changes, deliver: Callable[[], None]
    ) -> None:
        self._session, self._source, self._changes, self._deliver = session, source, changes, deliver
        self._subscriptions: dict[int, _Subscription] = {}
        self._newest = 0
        self._newest_has_items = False
        self._by_handle: dict[int, Watch] = {}
        # The client handle, subscription and item id under which each watch is monitored.
        self._items: dict[Watch, tuple[int, int, int]] = {}
        self._handles_used = 0
        self._failure: Exception | None = None

    async def add(self, watches: list[Watch]) -> None:
        if not self._subscriptions:
            await self._subscribe()
        for watch in watches:
            await self._forget(watch)
        for lot in self._session.calls(watches):
            # Servers cap the items in one subscription. The rest go into another.
            while (lot := await self._monitor(lot)) and self._newest_has_items:
                try:
                    await self._subscribe()
                except ua.uaerrors.BadTooManySubscriptions:
                    break
            for watch in lot:
                self._changes.lose(watch, "The server monitors no more items. Read this tag by `poll:`.")

    async def step(self) -> None:
        await asyncio.sleep(_STEP_SECONDS)
        if self._failure:
            raise self._failure
        # The server sends a keep-alive when nothing changes, so silence means that the subscription is dead.
        for subscription in self._subscriptions.values():
            if time.monotonic() - subscription.heard > subscription.patience:
                raise UserError(
                    f"The subscription has been silent for {subscription.patience:g} s. "
                    "Check the network, or read by `poll:`."
                )

    async def _subscribe(self) -> None:
        interval = self._source.interval
        keep_alive = math.ceil(_KEEP_ALIVE_SECONDS / interval)
        request = ua.CreateSubscriptionParameters(
            RequestedPublishingInterval=interval * 1000,
            RequestedLifetimeCount=max(3 * keep_alive, math.ceil(_LIFETIME_SECONDS / interval)),
            RequestedMaxKeepAliveCount=keep_alive,
            MaxNotificationsPerPublish=_VALUES_PER_MESSAGE,
            PublishingEnabled=True,
        )
        granted = await self._session.services.create_subscription(request, self._on_publish)
        quiet = granted.RevisedPublishingInterval / 1000 * granted.RevisedMaxKeepAliveCount
        self._newest, self._newest_has_items = granted.SubscriptionId, False
        self._subscriptions[self._newest] = _Subscription(quiet + self._source.timeout, time.monotonic())

    async def _monitor(self, lot: list[Watch]) -> list[Watch]:
        """Returns those for which the subscription had no room."""
        requests = [self._request(watch) for watch in lot]
        results = await self._session.services.create_monitored_items(
            ua.CreateMonitoredItemsParameters(self._newest, ua.TimestampsToReturn.Both, requests)
        )
        no_room = []
        for watch, request, result in zip(lot, requests, results, strict=True):
            handle = request.RequestedParameters.ClientHandle
            if result.StatusCode.is_good():
                self._items[watch] = (handle, self._newest, result.MonitoredItemId)
                self._newest_has_items = True
                watch.queue = result.RevisedQueueSize
                continue
            del self._by_handle[handle]
            if result.StatusCode.value == ua.StatusCodes.BadTooManyMonitoredItems:
                no_room.append(watch)
            else:
                self._changes.refused(watch, result.StatusCode)
        return no_room

    def _request(self, watch: Watch) -> ua.MonitoredItemCreateRequest:
        assert watch.node
        self._handles_used += 1
        self._by_handle[self._handles_used] = watch
        parameters = ua.MonitoringParameters(
            ClientHandle=self._handles_used,
            SamplingInterval=self._source.sampling * 1000,
            QueueSize=self._source.queue,
            DiscardOldest=True,
        )
        if any(tap.repeats for tap in watch.taps):
            parameters.Filter = ua.DataChangeFilter(Trigger=ua.DataChangeTrigger.StatusValueTimestamp)
        return ua.MonitoredItemCreateRequest(value_of(watch.node), ua.MonitoringMode.Reporting, parameters)

    async def _forget(self, watch: Watch) -> None:
        if watch in self._items:
            handle, subscription, item = self._items.pop(watch)
            del self._by_handle[handle]
            request = ua.DeleteMonitoredItemsParameters(subscription, [item])
            await self._session.services.delete_monitored_items(request)

    def _on_publish(self, result: ua.PublishResult) -> None:
        # asyncua would log an exception from here and carry on, with the values lost.
        try:
            if not self._failure:
                self._receive(result)
        except Exception as error:
            self._failure = error

    def _receive(self, result: ua.PublishResult) -> None:
        message, subscription = result.NotificationMessage, self._subscriptions[result.SubscriptionId]
        notifications = message.NotificationData or []
        for notification in notifications:
            if isinstance(notification, ua.StatusChangeNotification):
                raise UserError(
                    f"The session was lost ({notification.Status.name}). Check the server and the network."
                )
        # A keep-alive carries the number that the next message will have.
        if message.SequenceNumber > subscription.next_number:
            raise UserError("A message from the server went missing. Check the server's load.")
        if notifications:
            subscription.next_number = message.SequenceNumber % _LAST_SEQUENCE_NUMBER + 1
        take, watches = self._changes.take, self._by_handle
        for notification in notifications:
            for item in notification.MonitoredItems:
                if watch := watches.get(item.ClientHandle):
                    take(watch, item.Value)
        subscription.heard, subscription.unfinished = time.monotonic(), result.MoreNotifications
        # A server splits a long publish by tag, not by time, so the pieces can only be sorted together.
        waiting = any(other.unfinished for other in self._subscriptions.values())
        if not waiting or len(self._changes) > _MAX_HELD_VALUES:
            self._deliver()
