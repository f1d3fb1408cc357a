"""What a client may do. asyncua's own server is open to all, so each of its doors is closed here."""

import logging
import secrets
from collections.abc import Awaitable, Callable
from typing import Any

from asyncua import ua
from asyncua.common.utils import ServiceError
from asyncua.crypto.permission_rules import User, UserRole
from asyncua.server.internal_server import InternalServer
from cryptography import x509

from koopline_edge.config.opcua_server import OpcUaServerSettings
from koopline_edge.connectors.opcua.certificates import check_client
from koopline_edge.errors import UserError
from koopline_edge.logins import Logins, TooManyFailures
from koopline_edge.scada.opcua.subscriptions import LONGEST_QUEUE, SubscribingSession

MOST_CONNECTIONS = 50
MOST_SUBSCRIPTIONS = 100
_MOST_UNCONFIRMED = 100
_ACKNOWLEDGE = ua.NodeId(ua.ObjectIds.AcknowledgeableConditionType_Acknowledge)
_REFRESHES = (
    ua.NodeId(ua.ObjectIds.ConditionType_ConditionRefresh),
    ua.NodeId(ua.ObjectIds.ConditionType_ConditionRefresh2),
)

Acknowledge = Callable[[ua.CallMethodRequest, str], Awaitable[int]]

logger = logging.getLogger(__name__)


class GuardedServer(InternalServer):  # type: ignore[misc]
    def __init__(self, settings: OpcUaServerSettings, acknowledge: Acknowledge) -> None:
        super().__init__(user_manager=self)
        self.settings, self.acknowledge = settings, acknowledge
        self.refused = 0
        self.supported_tokens = (ua.UserNameIdentityToken if settings.users else ua.AnonymousIdentityToken,)
        self.allow_remote_admin = False
        self.bind_condition_methods = True
        self.max_connections = MOST_CONNECTIONS
        self.max_subscriptions = MOST_SUBSCRIPTIONS
        self.max_monitored_item_queue_size = LONGEST_QUEUE
        self.max_unacked_messages_per_subscription = _MOST_UNCONFIRMED
        self._logins = Logins(settings.users, "opcua_server.users")

    @property
    def sessions(self) -> int:
        return sum(session.is_activated() for session in self._external_sessions.values())

    def create_session(self, name: Any, external: bool = True) -> "GuardedSession":
        """`name` is the client's address and port."""
        # Anyone can ask for a session, and asyncua would keep each for ever.
        for earlier in list(self._external_sessions.values()):
            if earlier.name == name and not earlier.is_activated():
                self.unregister_external_session(earlier)
        return GuardedSession(self, name)

    def register_server(self, server: Any, conf: Any = None) -> None:
        """Discovery needs no session, so it would let anyone fill the memory."""
        raise ServiceError(ua.StatusCodes.BadServiceUnsupported)

    def get_user(self, iserver: Any, username: str | None, password: str | None, certificate: Any) -> User:
        """`admit` has checked the login by now. Nobody is an administrator."""
        return User(UserRole.User, username)

    def admit(self, session: "GuardedSession", token: Any, certificate: bytes | None) -> None:
        """Judges the secure channel's certificate, since only its holder has been proved."""
        peer = session.name[0]
        if self.settings.trust:
            # asyncua lets a channel without security open a session, even where no endpoint offers one.
            if not certificate:
                raise ServiceError(ua.StatusCodes.BadSecurityPolicyRejected)
            try:
                check_client(x509.load_der_x509_certificate(certificate), peer, self.settings.trust)
            except UserError as refusal:
                logger.warning("An OPC UA client at %s was refused. %s", peer, refusal)
                raise ServiceError(ua.StatusCodes.BadSecurityChecksFailed) from None
        if self.settings.users and not self._has_password(session, token, peer):
            raise ServiceError(ua.StatusCodes.BadUserAccessDenied)

    def _has_password(self, session: "GuardedSession", token: Any, peer: str) -> bool:
        if not isinstance(token, ua.UserNameIdentityToken):
            return False
        try:
            name, password = self.decrypt_user_token(session, token)
            return self._logins.accepts(name or "", password or "", peer)
        except (ValueError, TooManyFailures):
            return False


class GuardedSession(SubscribingSession):
    def __init__(self, server: GuardedServer, name: Any) -> None:
        super().__init__(server, server.aspace, server.subscription_service, name)
        # Whoever knows a session's token can take it over, and asyncua's tokens count up from 1000.
        self.auth_token = ua.NodeId(secrets.token_bytes(32))
        self.external = True
        server.register_external_session(self)

    def activate_session(self, params: ua.ActivateSessionParameters, peer_certificate: bytes | None) -> Any:
        try:
            self.iserver.admit(self, params.UserIdentityToken, peer_certificate)
        except ServiceError:
            self.iserver.refused += 1
            raise
        # asyncua 2.1 wants the result here, and later versions a coroutine.
        return super().activate_session(params, peer_certificate)

    async def write(self, params: ua.WriteParameters) -> list[ua.StatusCode]:
        return [ua.StatusCode(ua.StatusCodes.BadNotWritable) for _ in params.NodesToWrite]

    async def call(self, params: list[ua.CallMethodRequest]) -> list[ua.CallMethodResult]:
        results = []
        for request in params:
            if request.MethodId in _REFRESHES:
                results += await super().call([request])
            else:
                results.append(ua.CallMethodResult(ua.StatusCode(await self._act(request))))
        return results

    async def _act(self, request: ua.CallMethodRequest) -> int:
        if request.MethodId != _ACKNOWLEDGE:
            return int(ua.StatusCodes.BadMethodInvalid)
        user = self.iserver.settings.users.get(self.user.name)
        if user is None or user.role != "operator":
            return int(ua.StatusCodes.BadUserAccessDenied)
        return int(await self.iserver.acknowledge(request, f"{self.user.name} (OPC UA, {self.name[0]})"))
