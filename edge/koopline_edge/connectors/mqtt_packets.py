"""PUBLISH and PUBACK, the two MQTT packets that come with every message (MQTT 5.0, sections 3.3 and 3.4).

paho builds several objects and a lock for each, which costs as much as the rest of the daemon together. It still
handles every other packet, and the tests compare these bytes with its own.
"""

from functools import lru_cache
from struct import Struct

PUBLISH, PUBACK = 3, 4
# A longer packet is cut here. What is left is still past the limit of every reader, which then refuses it.
MAX_PACKET_BYTES = 5_000_000
# Reason codes from here up are refusals.
FIRST_FAILURE = 0x80

_PUBACK = Struct("!BBH")
_EXPIRY = Struct("!BBI")
_EXPIRY_PROPERTY = 2
_NO_PROPERTIES = b"\0"


class BadPacket(ValueError):
    """The stream cannot be followed any further."""


def split(data: bytes) -> tuple[list[tuple[int, int, int]], int]:
    """Where each packet starts, its body starts and it ends, and how much is needed of the unfinished one.

    The last may end beyond the data, if it is too long to wait for.
    """
    packets: list[tuple[int, int, int]] = []
    start, size = 0, len(data)
    while start < size:
        try:
            length, body = _read_number(data, start + 1)
        except IndexError:
            return packets, size - start + 1
        if body + min(length, MAX_PACKET_BYTES) > size:
            return packets, body + min(length, MAX_PACKET_BYTES) - start
        packets.append((start, body, body + length))
        start = body + length
    return packets, 0


def read_publish(
    data: bytes, start: int, body: int, end: int, version_5: bool
) -> tuple[str, bytes, bool, int]:
    """The topic, the payload, whether it is retained, and the packet id, which is 0 at QoS 0."""
    flags, packet_id = data[start], 0
    try:
        at = body + 2 + (data[body] << 8 | data[body + 1])
        topic = data[body + 2 : at].decode(errors="replace")
        if flags & 0b110:
            packet_id = data[at] << 8 | data[at + 1]
            at += 2
        if version_5:
            length, at = _read_number(data, at)
            at += length
    except IndexError:
        at = end + 1
    # QoS 2 is never asked for.
    if at > end or flags & 0b100:
        raise BadPacket("a PUBLISH packet is malformed")
    return topic, data[at:end], bool(flags & 1), packet_id


def publish(
    topic: str,
    payload: bytes,
    packet_id: int,
    *,
    retain: bool,
    version_5: bool,
    seconds_left: int | None = None,
) -> bytes:
    """At QoS 1, or at QoS 0 if the packet id is 0."""
    head = _encoded(topic) + packet_id.to_bytes(2, "big") if packet_id else _encoded(topic)
    if version_5:
        head += _NO_PROPERTIES if seconds_left is None else _EXPIRY.pack(5, _EXPIRY_PROPERTY, seconds_left)
    return (
        _fixed_header(PUBLISH << 4 | bool(packet_id) << 1 | retain, len(head) + len(payload)) + head + payload
    )


def puback(packet_id: int) -> bytes:
    return _PUBACK.pack(PUBACK << 4, 2, packet_id)


@lru_cache(maxsize=4096)
def _encoded(topic: str) -> bytes:
    text = topic.encode()
    return len(text).to_bytes(2, "big") + text


@lru_cache(maxsize=1024)
def _fixed_header(flags: int, length: int) -> bytes:
    header = [flags]
    while length > 0x7F:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*header, length])


def _read_number(data: bytes, at: int) -> tuple[int, int]:
    """A number of one to four bytes with seven bits in each, and where it ends."""
    number = shift = 0
    while (byte := data[at]) > 0x7F:
        number |= (byte & 0x7F) << shift
        at, shift = at + 1, shift + 7
        if shift > 21:
            raise BadPacket("a length has more than four bytes")
    return number | byte << shift, at + 1
