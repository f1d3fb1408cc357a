"""Connection settings from an address on a command line, checked by the same rules as a site file's."""

from pathlib import Path
from typing import TypeVar
from urllib.parse import urlsplit

from pydantic import BaseModel, ValidationError

from koopline_edge.config.mqtt import Mqtt
from koopline_edge.config.site import read_site
from koopline_edge.config.sources import OpcUaConnection
from koopline_edge.errors import UserError

Settings = TypeVar("Settings", bound=BaseModel)


def server_at(address: str, settings: dict[str, object]) -> OpcUaConnection:
    return _checked(OpcUaConnection, {"opcua": address, **settings}, "Give --certificates")


def broker_at(address: str, settings: dict[str, object]) -> Mqtt:
    """From mqtt://host:port, mqtts://host:port, or the path of a site file."""
    if "://" not in address:
        if not Path(address).exists():
            raise UserError(
                f"There is no site file {address}. Name one, or write a whole address such as mqtt://host:1883."
            )
        return read_site(Path(address)).mqtt
    try:
        url = urlsplit(address)
        if url.scheme not in ("mqtt", "mqtts") or not url.hostname or url.username or url.path.strip("/"):
            raise ValueError
        # Every broker speaks 3.1.1, and a short visit needs nothing newer.
        place = {"host": url.hostname, "port": url.port, "tls": url.scheme == "mqtts", "version": "3.1.1"}
    except ValueError:
        raise UserError(
            "Write a broker's address as mqtt://host:1883 or mqtts://host:8883, with no login."
        ) from None
    return _checked(Mqtt, place | settings, "Use mqtts://")


def _checked(model: type[Settings], settings: dict[str, object], how_to_secure: str) -> Settings:
    try:
        return model.model_validate(settings)
    except ValidationError as invalid:
        problem = invalid.errors()[0]["msg"].removeprefix("Value error, ")
    if "`insecure: true`" in problem:
        raise UserError(
            f"This connection would not be encrypted. {how_to_secure}, or allow it with --insecure."
        )
    raise UserError(f"The address cannot be used: {problem}.")
