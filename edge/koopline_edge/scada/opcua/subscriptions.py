"""A session's subscriptions. asyncua lets any session change any of them, and bounds few of their settings."""

from typing import Any

from asyncua import ua
from asyncua.common.utils import ServiceError
from asyncua.server.internal_session import InternalSession

from koopline_edge.scada.opcua.filters import mend_filter

MOST_ITEMS = 100_000
LONGEST_QUEUE = 1000
SHORTEST_INTERVAL_MS = 50.0
_NO_SUBSCRIPTION = 0


class SubscribingSession(InternalSession):  # type: ignore[misc]
    async def create_subscription(
        self, params: ua.CreateSubscriptionParameters, *more: Any, **named: Any
    ) -> Any:
        return await super().create_subscription(_slowed(params), *more, **named)

    def modify_subscription(self, params: ua.ModifySubscriptionParameters) -> Any:
        return super().modify_subscription(_slowed(self._checked(params)))

    async def set_publishing_mode(self, params: ua.SetPublishingModeParameters) -> Any:
        params.SubscriptionIds = list(map(self._own, params.SubscriptionIds))
        return await super().set_publishing_mode(params)

    async def delete_subscriptions(self, ids: list[int]) -> Any:
        return await super().delete_subscriptions(list(map(self._own, ids)))

    async def transfer_subscriptions(self, params: ua.TransferSubscriptionsParameters, callback: Any) -> Any:
        """asyncua would agree, and then send nothing more. A client that is refused subscribes anew."""
        raise ServiceError(ua.StatusCodes.BadServiceUnsupported)

    async def create_monitored_items(self, params: ua.CreateMonitoredItemsParameters) -> Any:
        wanted = self._checked(params).ItemsToCreate
        room = max(0, MOST_ITEMS - sum(len(self._items(each)) for each in self._subscriptions))
        params.ItemsToCreate = wanted[:room]
        for item in params.ItemsToCreate:
            mend_filter(item.RequestedParameters.Filter)
        refusal = ua.MonitoredItemCreateResult(ua.StatusCode(ua.StatusCodes.BadTooManyMonitoredItems))
        return await super().create_monitored_items(params) + [refusal] * len(wanted[room:])

    async def modify_monitored_items(self, params: ua.ModifyMonitoredItemsParameters) -> Any:
        items = self._items(self._checked(params).SubscriptionId)
        for change in params.ItemsToModify:
            wanted, item = change.RequestedParameters, items.get(change.MonitoredItemId)
            # asyncua bounds a queue only when it is made, and takes 0 for no bound.
            wanted.QueueSize = min(wanted.QueueSize or LONGEST_QUEUE, LONGEST_QUEUE)
            mend_filter(wanted.Filter)
            # It would also keep the first condition on events, and fail on the next event without a filter.
            if item and isinstance(item.filter, ua.EventFilter):
                if isinstance(wanted.Filter, ua.EventFilter):
                    item.where_clause_evaluator.elements = wanted.Filter.WhereClause.Elements
                else:
                    wanted.Filter = item.filter
        return await super().modify_monitored_items(params)

    async def set_monitoring_mode(self, params: ua.SetMonitoringModeParameters) -> Any:
        return await super().set_monitoring_mode(self._checked(params))

    async def delete_monitored_items(self, params: ua.DeleteMonitoredItemsParameters) -> Any:
        return await super().delete_monitored_items(self._checked(params))

    @property
    def _subscriptions(self) -> Any:
        return self.subscription_service.subscriptions

    def _items(self, subscription: int) -> Any:
        return self._subscriptions[subscription].monitored_item_srv._monitored_items

    def _own(self, subscription: int) -> int:
        """After a restart, the id that a client remembers may be another client's."""
        found = self._subscriptions.get(subscription)
        return subscription if found and found.session_id == self.session_id else _NO_SUBSCRIPTION

    def _checked(self, params: Any) -> Any:
        if self._own(params.SubscriptionId) == _NO_SUBSCRIPTION:
            raise ServiceError(ua.StatusCodes.BadSubscriptionIdInvalid)
        return params


def _slowed(params: Any) -> Any:
    """asyncua grants any interval, and a tiny one would spin the loop that the engine shares."""
    params.RequestedPublishingInterval = max(SHORTEST_INTERVAL_MS, params.RequestedPublishingInterval)
    return params
