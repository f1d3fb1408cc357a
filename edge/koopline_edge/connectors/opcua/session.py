"""One logged-in session with an OPC UA server, whose requests keep to the server's limits."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import asynccontextmanager
from typing import TypeVar

from asyncua import Client, ua
from asyncua.crypto import security_policies, uacrypto

from koopline_edge.config.sources import OpcUaConnection
from koopline_edge.connectors.opcua.certificates import application_uri, check_trust, read_identity
from koopline_edge.errors import UserError

Item = TypeVar("Item")

MAX_MESSAGE_BYTES = 16_000_000
_GOODBYE_SECONDS = 1.0
# Best first. Basic128Rsa15 and Basic256 rest on SHA-1 and are withdrawn from the standard.
_POLICIES = (
    security_policies.SecurityPolicyAes256Sha256RsaPss,
    security_policies.SecurityPolicyAes128Sha256RsaOaep,
    security_policies.SecurityPolicyBasic256Sha256,
)
_STATED_LIMITS = (
    ua.ObjectIds.Server_ServerCapabilities_OperationLimits_MaxNodesPerRead,
    ua.ObjectIds.Server_ServerCapabilities_OperationLimits_MaxNodesPerBrowse,
    ua.ObjectIds.Server_ServerCapabilities_OperationLimits_MaxMonitoredItemsPerCall,
)
_TRUST_US = "Add Koopline's certificate to the server's trusted clients."
_SECURE_IT = (
    "If the server needs encryption, run `koopline-edge certificate` and add the keys that it prints."
)
_CHECK_LOGIN = "Check the login, and that the server takes this kind of login."
_REMEDIES = {
    "BadSecurityChecksFailed": _TRUST_US,
    "BadCertificateUntrusted": _TRUST_US,
    "BadCertificateInvalid": _TRUST_US,
    "BadCertificateTimeInvalid": "Check the server's clock against the dates of Koopline's certificate.",
    "BadSecurityPolicyRejected": _SECURE_IT,
    "BadSecurityModeRejected": _SECURE_IT,
    "BadUserAccessDenied": _CHECK_LOGIN,
    "BadIdentityTokenRejected": _CHECK_LOGIN,
    "BadIdentityTokenInvalid": _CHECK_LOGIN,
    "BadTooManySessions": "Close other clients, or raise the server's limit on sessions.",
    "BadTooManyOperations": "Lower `per_call:`.",
    "BadTooManySubscriptions": "Close other clients, or read by `poll:`.",
    "BadServiceUnsupported": "If the server has no subscriptions, read by `poll:`.",
}

# asyncua logs a traceback at every retry, and whole requests, passwords included, when debugging.
# Each failure is reported once, in plain words, instead.
logging.getLogger("asyncua").setLevel(logging.CRITICAL + 1)


class Session:
    def __init__(self, client: Client, per_call: int) -> None:
        self.services = client.uaclient
        self._per_call = per_call

    def calls(self, items: Sequence[Item]) -> Iterator[list[Item]]:
        """The items in lots that one request may carry. asyncua itself would send any number."""
        for start in range(0, len(items), self._per_call):
            yield list(items[start : start + self._per_call])

    async def read(self, nodes: Sequence[ua.NodeId]) -> list[ua.DataValue]:
        values: list[ua.DataValue] = []
        for lot in self.calls(nodes):
            request = ua.ReadParameters(
                TimestampsToReturn=ua.TimestampsToReturn.Both, NodesToRead=[value_of(node) for node in lot]
            )
            values += await self.services.read(request)
        return values

    async def namespaces(self) -> list[str]:
        (found,) = await self.read([ua.NodeId(ua.ObjectIds.Server_NamespaceArray)])
        found.StatusCode.check()
        return list(found.Value.Value)

    async def children(self, nodes: Sequence[ua.NodeId]) -> list[list[ua.ReferenceDescription]]:
        """The objects and variables directly below each node."""
        children = []
        for lot in self.calls(nodes):
            results = await self.services.browse(ua.BrowseParameters(NodesToBrowse=list(map(_below, lot))))
            found = [await self._all_pages(result) for result in results]
            for place, result in enumerate(results):
                # A server pages only a few long folders at once. The others are asked for again, alone.
                if result.StatusCode.value == ua.StatusCodes.BadNoContinuationPoints and len(lot) > 1:
                    (found[place],) = await self.children([lot[place]])
            children += found
        return children

    async def _all_pages(self, result: ua.BrowseResult) -> list[ua.ReferenceDescription]:
        references = list(result.References or [])
        while result.ContinuationPoint:
            request = ua.BrowseNextParameters(False, [result.ContinuationPoint])
            (result,) = await self.services.browse_next(request)
            references += result.References or []
        return references

    async def keep_to_stated_limits(self) -> None:
        for limit in _STATED_LIMITS:
            (stated,) = await self.read([ua.NodeId(limit)])
            # A limit that is absent or 0 is no limit.
            if stated.Value and isinstance(stated.Value.Value, int) and stated.Value.Value > 0:
                self._per_call = min(self._per_call, stated.Value.Value)


def value_of(node: ua.NodeId) -> ua.ReadValueId:
    return ua.ReadValueId(NodeId=node, AttributeId=ua.AttributeIds.Value)


def _below(node: ua.NodeId) -> ua.BrowseDescription:
    return ua.BrowseDescription(
        NodeId=node,
        BrowseDirection=ua.BrowseDirection.Forward,
        ReferenceTypeId=ua.NodeId(ua.ObjectIds.HierarchicalReferences),
        IncludeSubtypes=True,
        NodeClassMask=ua.NodeClass.Object | ua.NodeClass.Variable,
        ResultMask=ua.BrowseResultMask.All,
    )


@asynccontextmanager
async def connect(connection: OpcUaConnection) -> AsyncIterator[Session]:
    """Any failure, in connecting or in the body, is raised as a UserError that says what to check."""
    # asyncua's own reconnection stays off: it would keep namespace indices that the server may have changed.
    client = Client(connection.opcua, timeout=connection.timeout, watchdog_intervall=connection.timeout)
    client.name = client.description = "Koopline"
    client.application_uri = client.product_uri = "urn:koopline"
    client.max_messagesize = MAX_MESSAGE_BYTES
    # Each cut connection leaves a session behind, and a PLC has few. The default holds one for an hour.
    client.session_timeout = round(max(30, 3 * connection.timeout) * 1000)
    try:
        await _secure(client, connection)
        _set_login(client, connection)
        await client.connect()
        session = Session(client, connection.per_call)
        await session.keep_to_stated_limits()
        yield session
    except UserError as error:
        raise UserError(f"{connection.name}: {error}") from None
    except Exception as error:
        # asyncua raises whatever a server's bytes lead to, and none of it may end the daemon.
        raise UserError(f"{connection.name}: {_explain(error, connection)}") from error
    finally:
        await _disconnect(client)


async def _secure(client: Client, connection: OpcUaConnection) -> None:
    if not (connection.certificate and connection.key and connection.trust):
        return
    certificate, key = read_identity(connection.certificate, connection.key)
    uri = application_uri(certificate)
    if uri is None:
        raise UserError(f"{connection.certificate} has no application URI. Run `koopline-edge certificate`.")
    # Servers refuse a client whose stated URI is not the one in its certificate.
    client.application_uri = uri
    mode = ua.MessageSecurityMode.SignAndEncrypt
    endpoints = await client.connect_and_get_server_endpoints()
    offered = {
        endpoint.SecurityPolicyUri: endpoint for endpoint in endpoints if endpoint.SecurityMode == mode
    }
    policy = next((policy for policy in _POLICIES if policy.URI in offered), None)
    if policy is None:
        raise UserError("The server offers no SignAndEncrypt with Basic256Sha256 or newer. Turn one on.")
    server = uacrypto.x509_from_der(offered[policy.URI].ServerCertificate)
    # The channel is encrypted to this certificate, so checking it first keeps the login from an impostor.
    check_trust(server, connection.opcua, connection.trust)
    client.security_policy = policy(server, certificate, key, mode)
    client.uaclient.set_security(client.security_policy)


def _set_login(client: Client, connection: OpcUaConnection) -> None:
    if connection.username and connection.password:
        client.set_user(connection.username)
        client.set_password(connection.password.reveal())
    if connection.user_certificate and connection.user_key:
        identity = read_identity(connection.user_certificate, connection.user_key)
        client.user_certificate, client.user_private_key = identity


async def _disconnect(client: Client) -> None:
    # In a task of its own, since asyncua swallows a cancellation here and would wait long for a dead server.
    goodbye = asyncio.create_task(client.disconnect())
    try:
        await asyncio.wait([goodbye], timeout=_GOODBYE_SECONDS)
    finally:
        client.disconnect_socket()


def _explain(error: Exception, connection: OpcUaConnection) -> str:
    handshake = _TRUST_US if connection.certificate else _SECURE_IT
    if isinstance(error, ua.UaStatusCodeError):
        name = ua.StatusCode(error.code).name
        return f"The server answered {name}. {_REMEDIES.get(name, 'See its log for the reason.')}"
    if isinstance(error, (TimeoutError, asyncio.TimeoutError)):
        return f"No answer within {connection.timeout:g} s. Check the network, or raise `timeout:`."
    if isinstance(error, OSError) and error.errno:
        return f"Cannot reach the server ({error.strerror}). Check the address, and that it is running."
    if isinstance(error, OSError):
        return f"The server closed the connection. If it does so every time: {handshake}"
    if "No matching endpoints" in str(error):
        return f"The server does not offer this kind of connection. {_SECURE_IT}"
    return f"The server's answer cannot be used ({type(error).__name__}: {error}). See its log."
