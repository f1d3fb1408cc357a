"""The fields of a Sparkplug B payload that Koopline uses (Sparkplug 3.0, section 6.4).

The schema is built here, because a generated module ties itself to some versions of protobuf. Text is declared as
bytes, which is the same on the wire, since those versions differ in what they do with text that is not UTF-8.
"""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from koopline_edge.connectors.collector import Malformed

NAMESPACE = "spBv1.0"
SESSION_METRIC, REBIRTH_METRIC, QUALITY_PROPERTY = b"bdSeq", b"Node Control/Rebirth", b"Quality"
# Both `seq` and `bdSeq` go from 255 to 0.
SEQUENCE_LENGTH = 256
INT8, INT16, INT32, INT64, DOUBLE, BOOLEAN, STRING, DATE_TIME = 1, 2, 3, 4, 10, 11, 12, 13
BAD_QUALITY, GOOD_QUALITY, STALE_QUALITY = 0, 192, 500
# A birth lists every metric of a gateway, so it may be larger than other messages.
MAX_PAYLOAD_BYTES = 4_000_000
MAX_METRICS = 100_000

# protobuf makes its classes at run time.
Message = Any

_SCALARS = {
    "int_value": "uint32",
    "long_value": "uint64",
    "float_value": "float",
    "double_value": "double",
    "boolean_value": "bool",
    "string_value": "bytes",
}


def _scalars_from(first: int) -> dict[str, tuple[int, str]]:
    return {name: (number, kind) for number, (name, kind) in enumerate(_SCALARS.items(), first)}


# Each field's number and type. Those whose names end in `_value` exclude each other.
_SCHEMA = {
    "Envelope": {"seq": (3, "uint64")},
    "Payload": {"timestamp": (1, "uint64"), "metrics": (2, "repeated Metric"), "seq": (3, "uint64")},
    "Metric": {
        "name": (1, "bytes"),
        "alias": (2, "uint64"),
        "timestamp": (3, "uint64"),
        "datatype": (4, "uint32"),
        "is_historical": (5, "bool"),
        "is_null": (7, "bool"),
        "properties": (9, "Properties"),
        **_scalars_from(10),
        "bytes_value": (16, "bytes"),
        "dataset_value": (17, "bytes"),
        "template_value": (18, "Template"),
    },
    "Template": {"metrics": (2, "repeated Metric"), "is_definition": (5, "bool")},
    "Properties": {"keys": (1, "repeated bytes"), "values": (2, "repeated Property")},
    "Property": {"type": (1, "uint32"), **_scalars_from(3)},
}


def _message_classes(*names: str) -> list[Any]:
    file = descriptor_pb2.FileDescriptorProto(name="sparkplug.proto", syntax="proto2")
    for message_name, fields in _SCHEMA.items():
        message = file.message_type.add(name=message_name)
        for name, (number, declared) in fields.items():
            *repeated, kind = declared.split()
            field = message.field.add(name=name, number=number)
            field.label = field.LABEL_REPEATED if repeated else field.LABEL_OPTIONAL
            if kind in _SCHEMA:
                field.type, field.type_name = field.TYPE_MESSAGE, f".{kind}"
            else:
                field.type = getattr(field, f"TYPE_{kind.upper()}")
            if name.endswith("_value"):
                field.oneof_index = 0
        if any(field.HasField("oneof_index") for field in message.field):
            message.oneof_decl.add(name="value")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return [message_factory.GetMessageClass(pool.FindMessageTypeByName(name)) for name in names]


Payload, _Envelope = _message_classes("Payload", "Envelope")


def topic_of(node: str, kind: str) -> str:
    """The topic of one kind of message, such as NDATA, for a node given as `group/node`."""
    group, name = node.split("/")
    return f"{NAMESPACE}/{group}/{kind}/{name}"


def decode(data: bytes) -> Message:
    payload = _parsed(Payload, data)
    if len(payload.metrics) > MAX_METRICS:
        raise Malformed(f"it has over {MAX_METRICS:,} metrics")
    return payload


def sequence_number(data: bytes) -> int:
    """Skips the metrics, so a message from a device that nobody reads costs next to nothing."""
    envelope = _parsed(_Envelope, data)
    if not envelope.HasField("seq"):
        raise Malformed("it has no seq")
    return int(envelope.seq) % SEQUENCE_LENGTH


def session_number(payload: Message) -> int | None:
    """The bdSeq of a birth or a death."""
    for metric in payload.metrics:
        if metric.name == SESSION_METRIC:
            return int(metric.long_value or metric.int_value)
    return None


def _parsed(kind: Any, data: bytes) -> Message:
    if len(data) > MAX_PAYLOAD_BYTES:
        raise Malformed(f"it is over {MAX_PAYLOAD_BYTES:,} bytes")
    try:
        return kind.FromString(data)
    except DecodeError:
        raise Malformed("it is not a Sparkplug B payload") from None
