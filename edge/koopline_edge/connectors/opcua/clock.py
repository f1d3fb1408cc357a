"""Compares an OPC UA server's clock with the box's."""

from asyncua import ua

from koopline_edge.config.sources import OpcUaConnection
from koopline_edge.connectors.opcua.session import connect
from koopline_edge.errors import UserError
from koopline_edge.times import SECOND, now


async def seconds_ahead(connection: OpcUaConnection) -> float:
    async with connect(connection) as session:
        (answer,) = await session.read([ua.NodeId(ua.ObjectIds.Server_ServerStatus_CurrentTime)])
    if not answer.StatusCode.is_good():
        raise UserError(
            f"The server does not tell its time ({answer.StatusCode.name}). Check the user's rights."
        )
    ahead: float = answer.Value.Value.timestamp() - now() / SECOND
    return ahead
