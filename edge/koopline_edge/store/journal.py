"""Events and messages as the bytes that the store keeps."""

from collections.abc import Sequence

import msgspec

from koopline_edge import plain
from koopline_edge.events import Command, Event, JobResult, PartValues, Restart, Samples, SourceState, Tick
from koopline_edge.outlet import Message

# These names are part of the stored format, so they do not follow the classes' names.
_KINDS: dict[str, type[Event]] = {
    "part_values": PartValues,
    "samples": Samples,
    "tick": Tick,
    "restart": Restart,
    "source_state": SourceState,
    "command": Command,
    "job_result": JobResult,
}
_NAMES = {kind: name for name, kind in _KINDS.items()}

encode_messages = msgspec.msgpack.Encoder().encode
decode_messages = msgspec.msgpack.Decoder(list[Message]).decode


def encode_events(events: Sequence[Event]) -> bytes:
    return plain.encode([(_NAMES[type(event)], event) for event in events])


def decode_events(body: bytes) -> list[Event]:
    return [_KINDS[name](**fields) for name, fields in plain.decode(body)]
