"""Writes a JSON Schema for each MQTT message, and the AsyncAPI file, from the models that encode the messages."""

import json
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
import yaml
from msgspec import Meta, Struct

from koopline_edge.advice.messages import Outcome, Suggestion
from koopline_edge.alarms.messages import ActiveAlarms, AlarmMessage
from koopline_edge.connectors.stage_messages import MAX_OBJECTS
from koopline_edge.estimates import Estimate
from koopline_edge.events import MAX_LABEL_LENGTH
from scripts.reference import DOCS

FOLDER = DOCS / "schemas"
Label = Annotated[str, Meta(min_length=1, max_length=MAX_LABEL_LENGTH)] | float


# The daemon has no models for the next three. It reads inputs field by field, so that one bad value costs no other.
class Input(Struct):
    values: dict[str, float | bool | str | None]
    part: Label | None = None
    time: str | Annotated[float, Meta(ge=0)] | None = None


class Reply(Struct):
    id: Label
    applied: bool


class Status(Struct):
    """The last will has `state` alone. Further keys are for people, and may change."""

    state: Literal["online", "stopped", "offline"]
    time: str = ""
    since: str = ""
    line: str = ""
    model: str = ""


class Channel(NamedTuple):
    topic: str
    model: Any
    summary: str
    action: str = "send"
    retain: bool = False


CHANNELS = {
    "in": Channel(
        "in/{stage}",
        Input | Annotated[list[Input], Meta(max_length=MAX_OBJECTS)],
        "Signals and readings.",
        "receive",
    ),
    "estimate": Channel("estimate/{stage}", Estimate, "The quality of a part that has left a stage."),
    "alarm": Channel("alarm", AlarmMessage, "A change to an alarm."),
    "alarms": Channel("alarms", ActiveAlarms, "The active alarms.", retain=True),
    "setpoint": Channel("setpoint/{stage}", Suggestion, "A suggestion, to be followed only until `expires`."),
    "reply": Channel("reply", Reply, "The controller's answer to a suggestion.", "receive"),
    "outcome": Channel("outcome", Outcome, "What came of a suggestion."),
    "status": Channel("status", Status, "The daemon's state and heartbeat, every 2 s.", retain=True),
}
_PARAMETERS = {
    "prefix": {"description": "`mqtt.prefix` in the site file.", "default": "koopline"},
    "line": {"description": "The line's name."},
    "stage": {"description": "A stage's name."},
}


def files() -> dict[str, str]:
    schemas = {
        f"{name}.json": json.dumps(_schema(channel), indent=1) + "\n" for name, channel in CHANNELS.items()
    }
    return {**schemas, "asyncapi.yaml": yaml.safe_dump(_asyncapi(), sort_keys=False)}


def _schema(channel: Channel) -> dict[str, Any]:
    """In draft 7, the one that AsyncAPI tools read."""
    (root,), definitions = msgspec.json.schema_components(
        [channel.model], ref_template="#/definitions/{name}"
    )
    if "$ref" in root:
        root = definitions.pop(channel.model.__name__)
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "description": channel.summary, **root}
    if definitions:
        schema["definitions"] = definitions
    return json.loads(json.dumps(schema), object_hook=_with_draft_7_tuples)


def _with_draft_7_tuples(schema: dict[str, Any]) -> dict[str, Any]:
    if "prefixItems" in schema:
        schema["items"] = schema.pop("prefixItems")
    return schema


def _asyncapi() -> dict[str, Any]:
    channels, operations = {}, {}
    for name, channel in CHANNELS.items():
        address = "{prefix}/{line}/" + channel.topic
        payload = {
            "schemaFormat": "application/schema+json;version=draft-07",
            "schema": {"$ref": f"./{name}.json"},
        }
        channels[name] = {
            "address": address,
            "description": channel.summary,
            "parameters": {key: dict(value) for key, value in _PARAMETERS.items() if f"{{{key}}}" in address},
            "messages": {name: {"payload": payload}},
        }
        operations[name] = {
            "action": channel.action,
            "channel": {"$ref": f"#/channels/{name}"},
            "bindings": {"mqtt": {"qos": 1, "retain": channel.retain}},
        }
    return {
        "asyncapi": "3.0.0",
        "info": {"title": "Koopline", "version": "1", "description": "The MQTT topics of one line's daemon."},
        "defaultContentType": "application/json",
        "channels": channels,
        "operations": operations,
    }


if __name__ == "__main__":
    for name, content in files().items():
        (FOLDER / name).write_text(content)
