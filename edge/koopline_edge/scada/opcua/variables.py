"""The points as variables in the server's address space. A node's string id is its point's path."""

import asyncio
import math
from datetime import datetime, timedelta, timezone

from asyncua import Server, ua

from koopline_edge.scada.points import Grade, Point, Update, path_of

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
_TYPES = {
    "float": ua.VariantType.Double,
    "int": ua.VariantType.Int32,
    "bool": ua.VariantType.Boolean,
    "text": ua.VariantType.String,
    "time": ua.VariantType.DateTime,
}
_CODES = {
    Grade.GOOD: ua.StatusCode(ua.StatusCodes.Good),
    Grade.UNCERTAIN: ua.StatusCode(ua.StatusCodes.UncertainSubNormal),
    Grade.STALE: ua.StatusCode(ua.StatusCodes.UncertainLastUsableValue),
    Grade.BAD: ua.StatusCode(ua.StatusCodes.BadNoData),
}
_RETIRED = ua.StatusCode(ua.StatusCodes.BadOutOfService)
# A line file's units are free text, so none has a UNECE code (OPC 10000-8, 5.6.3).
_NO_UNIT_CODE = -1


def to_datetime(moment: int) -> datetime:
    return _EPOCH + timedelta(microseconds=moment)


class Variables:
    def __init__(self, server: Server, namespace: int, line: str) -> None:
        self.root = ua.NodeId("line", namespace)
        self._server, self._namespace, self._line = server, namespace, line
        self._nodes: dict[str, ua.NodeId] = {}
        self._points: set[Point] = set()

    async def declare(self, points: list[Point]) -> None:
        """Nodes outlive a change of model, so that clients keep their subscriptions."""
        if not self._points:
            await self._server.nodes.objects.add_folder(self.root, self._name(self._line))
        for gone in self._points.difference(points):
            for path in (gone.path, f"{gone.path}/EURange", f"{gone.path}/EngineeringUnits"):
                if node := self._nodes.get(path):
                    await self._server.write_attribute_value(node, ua.DataValue(StatusCode=_RETIRED))
        for point in points:
            if point not in self._points:
                await self._declare(point)
                # The engine shares this loop, and a long line has thousands of points.
                await asyncio.sleep(0)
        self._points = set(points)

    async def write(self, updates: list[Update]) -> None:
        write, written = self._server.iserver.aspace.write_attribute_value, datetime.now(timezone.utc)
        for update in updates:
            for change in update.changes:
                point, value = change.point, change.value
                if value is None:
                    variant = ua.Variant()
                else:
                    content = to_datetime(int(value)) if point.type == "time" else value
                    variant = ua.Variant(content, _TYPES[point.type])
                data = ua.DataValue(variant, _CODES[change.grade], to_datetime(change.time), written)
                await write(self._nodes[point.path], ua.AttributeIds.Value, data)

    async def _declare(self, point: Point) -> None:
        has_range = point.low is not None or point.high is not None
        if point.path not in self._nodes:
            analog = ua.ObjectIds.AnalogItemType if has_range else ua.ObjectIds.BaseAnalogType
            definition = analog if point.type == "float" else ua.ObjectIds.BaseDataVariableType
            await self._add_variable(point, await self._folder(point.levels[:-1]), definition)
        if has_range:
            # A limit that is not known is NaN (OPC 10000-8, 5.6.2).
            limits = (math.nan if limit is None else float(limit) for limit in (point.low, point.high))
            await self._set_property(point, "EURange", ua.Range(*limits), ua.ObjectIds.Range)
        if point.unit:
            text = ua.LocalizedText(point.unit)
            unit = ua.EUInformation(UnitId=_NO_UNIT_CODE, DisplayName=text, Description=text)
            await self._set_property(point, "EngineeringUnits", unit, ua.ObjectIds.EUInformation)

    async def _folder(self, levels: tuple[str, ...]) -> ua.NodeId:
        if not levels:
            return self.root
        path = path_of(*levels)
        if path not in self._nodes:
            parent = self._server.get_node(await self._folder(levels[:-1]))
            await parent.add_folder(self._new_id(path), self._name(levels[-1]))
        return self._nodes[path]

    async def _add_variable(self, point: Point, parent: ua.NodeId, definition: int) -> None:
        attributes = ua.VariableAttributes(
            DisplayName=ua.LocalizedText(point.levels[-1]),
            Description=ua.LocalizedText(point.description),
            DataType=ua.NodeId(_TYPES[point.type].value),
            ValueRank=ua.ValueRank.Scalar,
            AccessLevel=ua.AccessLevel.CurrentRead.mask,
            UserAccessLevel=ua.AccessLevel.CurrentRead.mask,
        )
        item = ua.AddNodesItem(
            ParentNodeId=parent,
            ReferenceTypeId=ua.NodeId(ua.ObjectIds.HasComponent),
            RequestedNewNodeId=self._new_id(point.path),
            BrowseName=self._name(point.levels[-1]),
            NodeClass=ua.NodeClass.Variable,
            NodeAttributes=attributes,
            TypeDefinition=ua.NodeId(definition),
        )
        (result,) = await self._server.iserver.isession.add_nodes([item])
        result.StatusCode.check()

    async def _set_property(self, point: Point, name: str, value: object, data_type: int) -> None:
        path = f"{point.path}/{name}"
        if path in self._nodes:
            await self._server.get_node(self._nodes[path]).write_value(value)
        else:
            owner = self._server.get_node(self._nodes[point.path])
            await owner.add_property(self._new_id(path), ua.QualifiedName(name), value, datatype=data_type)

    def _new_id(self, path: str) -> ua.NodeId:
        self._nodes[path] = ua.NodeId(path, self._namespace)
        return self._nodes[path]

    def _name(self, name: str) -> ua.QualifiedName:
        return ua.QualifiedName(name, self._namespace)
