"""The `sources:` of a site file: where in the plant each of the line's tags is found."""

import re
from collections.abc import Sequence
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, Discriminator, Field, Tag, field_validator, model_validator

from koopline_edge.config.fields import MayBeBlank, Name, RelativePath, Seconds, Section, is_loopback
from koopline_edge.config.line import Line
from koopline_edge.config.secrets import Secret
from koopline_edge.errors import UserError

OPC_UA_PORT = 4840
MAX_PATH_STEPS = 32

_NODE = re.compile(r"(nsu=[^;]+;|ns=\d+;)?(i=\d+|s=.+|g=[0-9a-fA-F-]{36}|b=.+)|/.+", re.DOTALL)
_TOPIC_FILTER = re.compile(r"(([^/+#\0]*|\+)/)*([^/+#\0]*|\+|#)")


def _node_address(address: str) -> str:
    if not _NODE.fullmatch(address):
        raise ValueError("write a node as nsu=<namespace URI>;s=<name>, or as a path such as /Press/Force")
    return address


def is_topic_filter(topic: str) -> bool:
    return _TOPIC_FILTER.fullmatch(topic) is not None


def _topic_filter(topic: str) -> str:
    if not is_topic_filter(topic):
        raise ValueError("in a topic, + stands for one whole level, and # comes alone in the last")
    return topic


def _json_path(path: str) -> str:
    if path.count(".") + path.count("[") >= MAX_PATH_STEPS:
        raise ValueError(f"a path has at most {MAX_PATH_STEPS} steps")
    return path


def has_wildcard(topic: str) -> bool:
    return "+" in topic or "#" in topic


def covers(topic_filter: str, topic: str) -> bool:
    """Whether the filter matches the topic, or, if that is a filter too, all that it matches."""
    pattern = re.escape(topic_filter).replace(r"\#", ".*").replace("/.*", "(/.*)?").replace(r"\+", "[^/#]*")
    return re.fullmatch(pattern, topic, re.DOTALL) is not None


Address = Annotated[str, Field(min_length=1, max_length=1000)]
PathInJson = Annotated[Address, AfterValidator(_json_path)]


class ScaledTag(Section):
    scale: float = 1.0
    """The line's value is the plant's times this, plus `offset`."""
    offset: float = 0.0
    """What is added after scaling."""

    @field_validator("scale")
    @classmethod
    def _scale_keeps_the_value(cls, scale: float) -> float:
        if scale == 0:
            raise ValueError("a scale of 0 would erase every value. Leave it out for no scaling")
        return scale

    @property
    def is_scaled(self) -> bool:
        return (self.scale, self.offset) != (1, 0)

    def scaled(self, amount: float) -> float:
        return amount * self.scale + self.offset


class OpcUaTag(ScaledTag):
    node: Annotated[Address, AfterValidator(_node_address)]
    """`nsu=<namespace URI>;s=<name>` (or `i=`, `g=`, `b=`), or browse names below Objects: `/Press/Force`."""
    index: int | None = Field(None, ge=0)
    """The element of an array, counted from 0."""

    @model_validator(mode="before")
    @classmethod
    def _text_is_the_node(cls, given: Any) -> Any:
        return {"node": given} if isinstance(given, str) else given


class OpcUaConnection(Section):
    """How to reach an OPC UA server. With `certificate`, every message is signed and encrypted."""

    opcua: Address
    """The server's address, such as opc.tcp://plc1:4840."""
    certificate: RelativePath | None = None
    """Koopline's own certificate, PEM or DER. `koopline-edge certificate` makes one."""
    key: RelativePath | None = None
    """The private key of `certificate`."""
    trust: RelativePath | None = None
    """The folder of trusted server certificates, their issuers' certificates and revocation lists."""
    username: Name | None = None
    """The user to log in as. Without it or `user_certificate`, the session is anonymous."""
    password: Secret | None = None
    """The user's password."""
    user_certificate: RelativePath | None = None
    """The certificate to log in with."""
    user_key: RelativePath | None = None
    """The private key of `user_certificate`."""
    insecure: bool = False
    """Allows a connection with no signing or encryption to another machine."""
    timeout: Seconds = Field(10.0, gt=0)
    """How long the server may take to answer before it counts as down."""
    per_call: int = Field(100, ge=1, le=10_000)
    """The most nodes in one request. A lower limit that the server states is kept to as well."""

    @field_validator("opcua")
    @classmethod
    def _address_is_whole(cls, address: str) -> str:
        url = urlsplit(address)
        if "@" in url.netloc:
            raise ValueError("keep the login out of the address. Use `username:` and `password:`")
        if url.scheme != "opc.tcp" or not url.hostname:
            raise ValueError("write the server's address as opc.tcp://host:4840")
        return address if url.port else url._replace(netloc=f"{url.netloc}:{OPC_UA_PORT}").geturl()

    @model_validator(mode="after")
    def _security_is_complete(self) -> "OpcUaConnection":
        for keys in (
            ("certificate", "key", "trust"),
            ("username", "password"),
            ("user_certificate", "user_key"),
        ):
            absent = [key for key in keys if getattr(self, key) is None]
            if 0 < len(absent) < len(keys):
                raise ValueError(f"{', '.join(keys)} go together. Add `{absent[0]}:`")
        if self.username and self.user_certificate:
            raise ValueError("log in with `username:` or with `user_certificate:`, not both")
        if not (self.certificate or self.insecure or is_loopback(urlsplit(self.opcua).hostname or "")):
            raise ValueError(
                "this connection would be neither signed nor encrypted. Run `koopline-edge certificate` "
                "and add the keys that it prints, or accept the risk with `insecure: true`"
            )
        return self

    @property
    def name(self) -> str:
        return self.opcua


class OpcUaSource(OpcUaConnection):
    tags: dict[Name, OpcUaTag] = Field(min_length=1)
    """The node of each tag."""
    interval: Seconds = Field(0.1, gt=0)
    """How often the server sends what has changed."""
    sampling: Seconds = 0.0
    """How often the server looks for a change. 0 is as often as it can."""
    queue: int = Field(1000, ge=1, le=1_000_000)
    """How many changes of one tag the server keeps between two sendings."""
    poll: Seconds | None = Field(None, gt=0)
    """Read every tag this often, for a server whose subscriptions do not work."""
    repeats: bool = False
    """Whether the same value with a new source time is a new reading. Many PLCs stamp every sample anew."""


class MqttTag(ScaledTag):
    topic: Address | None = None
    """The tag's own topic, when the source's has wildcards."""
    name: Address | None = None
    """The plant's name for the tag in a list of tags. By default the line's."""
    path: PathInJson | None = None
    """The path to the value, such as data.temp or zones[2]. By default the source's `value`."""
    time: PathInJson | None = None
    """The path to this tag's time, if not the source's."""
    quality: PathInJson | None = None
    """The path to this tag's quality, if not the source's."""


class MqttSource(Section):
    mqtt: Annotated[Address, AfterValidator(_topic_filter)]
    """The topic on the site's broker. It may have the wildcards + and #."""
    tags: dict[Name, Annotated[MqttTag, MayBeBlank]] = Field(min_length=1)
    """Where each tag is. Plain text is its `name` with `each`, its `topic` with wildcards, else its `path`."""
    each: PathInJson | None = None
    """The path to a list with an entry for each tag, or `.` if the message is that list."""
    key: PathInJson | None = None
    """The path to the tag's name in an entry of that list."""
    value: PathInJson | None = None
    """The path to the value. By default a bare message is the value, and an object has it by tag name."""
    time: PathInJson | None = None
    """The path to the time. Without it, arrival counts."""
    quality: PathInJson | None = None
    """The path to the value's quality."""
    good: list[str] | None = None
    """The qualities that are good. By default true, text that starts with good, ok, and 192 to 219."""
    part: PathInJson | None = None
    """The path to the id of the part that the values belong to."""

    @model_validator(mode="before")
    @classmethod
    def _text_is_the_address(cls, given: Any) -> Any:
        if not isinstance(given, dict) or not isinstance(given.get("tags"), dict):
            return given
        key = "name" if given.get("each") else "topic" if has_wildcard(str(given.get("mqtt"))) else "path"
        tags = {name: {key: tag} if isinstance(tag, str) else tag for name, tag in given["tags"].items()}
        return {**given, "tags": tags}

    @model_validator(mode="after")
    def _tags_can_be_found(self) -> "MqttSource":
        if (self.each is None) != (self.key is None):
            raise ValueError("a list of tags needs both `each:` and `key:`")
        for name, tag in self.tags.items():
            if tag.topic and (has_wildcard(tag.topic) or not covers(self.mqtt, tag.topic)):
                raise ValueError(f"the topic of {name} must be one whole topic within {self.mqtt}")
            if tag.name and not self.each:
                raise ValueError(f"{name} has a `name`, which is for lists. Use `path`, or add `each:`")
        return self

    @property
    def name(self) -> str:
        return self.mqtt


class SparkplugTag(ScaledTag):
    metric: Address | None = None
    """The metric's name in the birth, or `Instance/Member` within a template. By default the tag's own."""

    @model_validator(mode="before")
    @classmethod
    def _text_is_the_metric(cls, given: Any) -> Any:
        return {"metric": given} if isinstance(given, str) else given


class SparkplugSource(Section):
    sparkplug: Address
    """`group/node` or `group/node/device`, on the site's broker."""
    tags: dict[Name, Annotated[SparkplugTag, MayBeBlank]] = Field(min_length=1)
    """The metric of each tag."""
    rebirth: bool = True
    """Whether Koopline may ask the node for a rebirth. Without one, it waits until the node sends a birth."""
    reorder: Seconds = Field(0.5, le=60)
    """How long a message may come after a later one before it counts as missing."""
    repeats: bool = False
    """Whether the same value sent again is a new reading. Many nodes send every metric at every scan."""

    @field_validator("sparkplug")
    @classmethod
    def _names_one_node(cls, address: str) -> str:
        if not re.fullmatch(r"[^/+#]+(/[^/+#]+){1,2}", address) or not address.isprintable():
            raise ValueError("write it as group/node or group/node/device, without + and #")
        if address.startswith("spBv1.0/"):
            raise ValueError("leave out spBv1.0 and the message type: write group/node or group/node/device")
        return address

    @property
    def name(self) -> str:
        return self.sparkplug

    @property
    def node(self) -> str:
        """As `group/node`."""
        return "/".join(self.sparkplug.split("/")[:2])

    @property
    def device(self) -> str:
        """Empty for the node's own metrics."""
        return self.sparkplug[len(self.node) + 1 :]


AnySource = OpcUaSource | MqttSource | SparkplugSource
_KINDS = {"opcua": "OpcUaSource", "mqtt": "MqttSource", "sparkplug": "SparkplugSource"}


def _kind(source: Any) -> str | None:
    if not isinstance(source, dict):
        return type(source).__name__
    return next((kind for key, kind in _KINDS.items() if key in source), None)


Source = Annotated[
    Annotated[OpcUaSource, Tag("OpcUaSource")]
    | Annotated[MqttSource, Tag("MqttSource")]
    | Annotated[SparkplugSource, Tag("SparkplugSource")],
    Discriminator(
        _kind,
        custom_error_type="source",
        custom_error_message="a source starts with `opcua: <server>`, `mqtt: <topic>` or `sparkplug: <group/node>`",
    ),
]


def check_sources(sources: Sequence[AnySource], line: Line) -> None:
    """Refuses a tag that two sources would both feed, and the scaling of labels."""
    feeding: dict[str, int] = {}
    devices: dict[str, int] = {}
    for number, source in enumerate(sources, 1):
        if isinstance(source, SparkplugSource) and devices.setdefault(source.name, number) != number:
            raise UserError(
                f"Site file, sources.{number}: source {devices[source.name]} is {source.name} too. Join them."
            )
        for name, tag in source.tags.items():
            place = f"Site file, sources.{number}.tags.{name}"
            if feeding.setdefault(name, number) != number:
                raise UserError(f"{place}: source {feeding[name]} has this tag too. Remove one.")
            if name in line.text_tags and tag.is_scaled:
                raise UserError(f"{place}: this tag is an id or a category. Remove its scale and offset.")
