"""The `web` section of a site file."""

from typing import Annotated, Literal

from pydantic import Field, model_validator

from koopline_edge.config.fields import MayBeBlank, Name, RelativePath, Seconds, Section, is_loopback
from koopline_edge.config.secrets import Secret

# HTTP's basic scheme ends the name at a colon.
UserName = Annotated[Name, Field(pattern=r"^[^:]+$")]


class WebTls(Section):
    certificate: RelativePath
    """The PEM file of the server's certificate, followed by any intermediate ones."""
    key: RelativePath | None = None
    """The PEM file of its private key, if that is not in the certificate's file."""
    key_password: Secret | None = None
    """The password of an encrypted key."""


class WebUser(Section):
    password: Secret
    """At least 8 characters."""
    role: Literal["viewer", "operator"] = "operator"
    """A viewer can change nothing."""


class PanelItem(Section):
    label: Name
    """The words on the page."""
    switch: bool = False
    """Whether it is a switch, which stays on or off, rather than a button."""


class Web(Section):
    host: Name = "127.0.0.1"
    """The address to listen on. Beyond loopback it needs `users`, and `tls` or `insecure`."""
    port: int = Field(8080, ge=0, le=65535)
    """The port. With 0 a free one is taken, which the status names."""
    names: list[Name] = []
    """The host names by which browsers reach the page, besides addresses, `localhost` and the box's own name."""
    tls: WebTls | None = None
    """Serves HTTPS."""
    insecure: bool = False
    """Allows plain HTTP beyond loopback."""
    users: Annotated[dict[UserName, WebUser], MayBeBlank] = {}
    """Who may log in. With any user, looking needs a login too."""
    session: Seconds = Field(12 * 3600.0, gt=0)
    """How long a login lasts."""
    panel: Annotated[dict[Name, PanelItem], MayBeBlank] = {}
    """Buttons and switches of the site's own, whose state other programs read from the API."""

    @model_validator(mode="after")
    def _is_secured(self) -> "Web":
        if is_loopback(self.host):
            return self
        if not (self.tls or self.insecure):
            raise ValueError(
                f"the page on {self.host} would be unencrypted. Add `tls:`, or `insecure: true` to allow it"
            )
        if not self.users:
            raise ValueError(
                f"the page on {self.host} needs a login. Add `users: {{NAME: {{password: {{env: VARIABLE}}}}}}`"
            )
        return self
