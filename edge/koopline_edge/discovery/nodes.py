"""Lists the variables of an OPC UA server."""

from asyncua import ua

from koopline_edge.config.sources import OpcUaConnection
from koopline_edge.connectors.opcua.nodes import OBJECTS, NotFound, Resolver, address_of, local_id, path_step
from koopline_edge.connectors.opcua.session import Session, connect
from koopline_edge.discovery.drafting import Offer
from koopline_edge.errors import UserError

_PROPERTY = ua.NodeId(ua.ObjectIds.HasProperty)
_FOLDERS_AT_ONCE = 100


async def list_nodes(connection: OpcUaConnection, under: str | None, limit: int) -> tuple[list[Offer], bool]:
    """The variables, and whether there are more than `limit` nodes to look at."""
    async with connect(connection) as session:
        (top,) = await Resolver().resolve(session, [under]) if under else [OBJECTS]
        if isinstance(top, NotFound):
            raise UserError(f"{under}: {top}")
        variables, cut_short = await _variables(session, top, under or "", limit)
        namespaces = await session.namespaces()
        values = await session.read([node for _, node in variables])
    source = connection.model_dump(mode="json", exclude_defaults=True)
    offers = [
        Offer(path, _shown(value), source, address_of(node, namespaces))
        for (path, node), value in zip(variables, values, strict=True)
    ]
    return sorted(offers, key=lambda offer: offer.name), cut_short


async def _variables(
    session: Session, top: ua.NodeId, top_path: str, limit: int
) -> tuple[list[tuple[str, ua.NodeId]], bool]:
    variables: list[tuple[str, ua.NodeId]] = []
    waiting, seen = [(top_path, top)], {top}
    while waiting:
        folders, waiting = waiting[:_FOLDERS_AT_ONCE], waiting[_FOLDERS_AT_ONCE:]
        contents = await session.children([node for _, node in folders])
        for (path, _), children in zip(folders, contents, strict=True):
            for child in children:
                node = local_id(child.NodeId)
                # Namespace 0 is the server's own diagnostics, and properties only describe their parent.
                if node in seen or node.NamespaceIndex == 0 or child.ReferenceTypeId == _PROPERTY:
                    continue
                if len(seen) > limit:
                    return variables, True
                seen.add(node)
                waiting.append((path + path_step(child.BrowseName.Name), node))
                if child.NodeClass == ua.NodeClass.Variable:
                    variables.append(waiting[-1])
    return variables, False


def _shown(data: ua.DataValue) -> object:
    if data.StatusCode and not data.StatusCode.is_good():
        return data.StatusCode.name
    return data.Value.Value if data.Value else None
