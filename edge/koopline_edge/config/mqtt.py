"""The `mqtt` section of a site file."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field, field_validator, model_validator

from koopline_edge.config.fields import MayBeBlank, Name, RelativePath, Seconds, Section, is_loopback
from koopline_edge.config.secrets import Secret


class Tls(Section):
    ca: RelativePath | None = None
    """The PEM file of the authority that signed the broker's certificate. Without it, the system's are used."""
    certificate: RelativePath | None = None
    """The PEM file of the client certificate."""
    key: RelativePath | None = None
    """The PEM file of its private key, if that is not in the certificate's file."""
    key_password: Secret | None = None
    """The password of an encrypted key."""


class Mqtt(Section):
    host: Name = "127.0.0.1"
    """The broker's name or address."""
    port: int | None = Field(None, ge=1, le=65535)
    """The broker's port: 1883, or 8883 with TLS."""
    version: Annotated[Literal["5", "3.1.1"], BeforeValidator(str)] = "5"
    """The protocol. Only MQTT 5 lets the broker drop a setpoint that has expired in its queue."""
    prefix: Name = "koopline"
    """What topics start with, before the line's name."""
    client_id: Name | None = None
    """The id by which the broker keeps the session: `koopline-` and the line's name."""
    session_expiry: Seconds = 7 * 86400
    """How long an MQTT 5 broker keeps inputs for a daemon that is away."""
    username: Name | None = None
    """The user to log in as."""
    password: Secret | None = None
    """That user's password."""
    tls: Annotated[Tls, MayBeBlank] | None = None
    """Turns TLS on; `true` uses the system's authorities. The broker's certificate and name are always verified."""
    insecure: bool = False
    """Allows a connection without TLS to another machine."""
    max_rate: int = Field(100_000, ge=1)
    """The most messages taken in a second. Further ones are counted and shed."""

    @field_validator("tls", mode="before")
    @classmethod
    def _switch_as_section(cls, tls: object) -> object:
        return ({} if tls else None) if isinstance(tls, bool) else tls

    @field_validator("host")
    @classmethod
    def _is_a_bare_host(cls, host: str) -> str:
        if any(character in host for character in "/@ ") or host.count(":") == 1:
            raise ValueError("give the name or address alone; the port and the user have keys of their own")
        return host

    @field_validator("prefix")
    @classmethod
    def _is_a_topic(cls, prefix: str) -> str:
        if "+" in prefix or "#" in prefix or not prefix.isprintable():
            raise ValueError("leave out +, # and control characters")
        return prefix.rstrip("/")

    @model_validator(mode="after")
    def _is_secured(self) -> "Mqtt":
        if not (self.tls or self.insecure or is_loopback(self.host)):
            raise ValueError(
                f"the connection to {self.host} would be unencrypted. Add `tls:`, or `insecure: true` to allow it"
            )
        if self.password and not self.username:
            raise ValueError("a password needs a username")
        return self

    @property
    def address(self) -> tuple[str, int]:
        return self.host, self.port or (8883 if self.tls else 1883)

    def topic_root(self, line: str) -> str:
        return f"{self.prefix}/{line}/"
