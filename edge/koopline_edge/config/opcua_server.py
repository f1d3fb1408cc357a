"""The `opcua_server` section of a site file."""

from typing import Annotated

from pydantic import Field, model_validator

from koopline_edge.config.fields import MayBeBlank, Name, RelativePath, Section, is_loopback
from koopline_edge.config.sources import OPC_UA_PORT
from koopline_edge.config.web import WebUser


class OpcUaServerSettings(Section):
    host: Name = "127.0.0.1"
    """The address to listen on. Beyond loopback it needs `certificate` and `users`."""
    port: int = Field(OPC_UA_PORT, ge=0, le=65535)
    """The port. With 0 a free one is taken, which the status names."""
    certificate: RelativePath | None = None
    """The server's certificate, PEM or DER. With it, every session is signed and encrypted."""
    key: RelativePath | None = None
    """The private key of `certificate`."""
    trust: RelativePath | None = None
    """The folder of trusted client certificates, their issuers' certificates and revocation lists."""
    users: Annotated[dict[Name, WebUser], MayBeBlank] = {}
    """Who may log in. With any user, reading needs a login too. With none, nobody can acknowledge."""

    @model_validator(mode="after")
    def _is_secured(self) -> "OpcUaServerSettings":
        absent = [key for key in ("certificate", "key", "trust") if getattr(self, key) is None]
        if 0 < len(absent) < 3:
            raise ValueError(f"certificate, key and trust go together. Add `{absent[0]}:`")
        if is_loopback(self.host):
            return self
        if absent:
            raise ValueError(
                f"the server on {self.host} would be unencrypted. Add the keys that `koopline-edge certificate` prints"
            )
        if not self.users:
            raise ValueError(
                f"the server on {self.host} needs a login. Add `users: {{NAME: {{password: {{env: VARIABLE}}}}}}`"
            )
        return self
