"""Lists the values on a broker's live topics, and recognises the usual shapes of their messages."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any
from zoneinfo import ZoneInfo

from koopline_edge.arrays import Plain
from koopline_edge.config.mqtt import Mqtt
from koopline_edge.connectors.collector import Malformed, to_label, to_time
from koopline_edge.connectors.mqtt_tags import parse_payload
from koopline_edge.connectors.mqtt_visit import visit
from koopline_edge.discovery.drafting import Offer

_VALUE_KEYS = ("value", "v", "val")
_NAME_KEYS = ("id", "name", "tag", "tagname", "key")
_TIME_KEYS = ("time", "timestamp", "ts", "t", "sourcetimestamp")
_QUALITY_KEYS = ("quality", "q")
_PART_KEYS = ("part", "partid", "part_id", "serial")
_DEEPEST = 8


async def list_topics(
    settings: Mqtt, under: str | None, seconds: float, limit: int
) -> tuple[list[Offer], bool]:
    """The values seen in `seconds`, and whether there were more than `limit`."""
    offers: dict[str, Offer] = {}
    async with visit(settings, [under or "#"]) as broker:
        async for topic, payload, _ in broker.listen(seconds):
            # Koopline's own estimates carry the very names that are looked for.
            if not payload or (not under and topic.startswith(f"{settings.prefix}/")):
                continue
            with suppress(Malformed):
                for offer in offers_in(topic, payload):
                    if len(offers) >= limit and offer.name not in offers:
                        return _by_name(offers), True
                    offers[offer.name] = offer
    return _by_name(offers), False


def offers_in(topic: str, payload: bytes) -> Iterator[Offer]:
    content, source = parse_payload(payload), {"mqtt": topic}
    if not isinstance(content, dict | list):
        yield Offer(topic, content, source, {})
        return
    if isinstance(content, list) and content and isinstance(content[0], dict) and not _is_tag_list(content):
        content = content[0]
    source |= _stamps(content)
    if isinstance(content, dict) and (part := _key(content, _PART_KEYS)):
        source["part"] = part
    stamps = [path for key, path in source.items() if key != "mqtt"]
    for path, node in _leaves(content, "", 0):
        if _is_tag_list(node):
            yield from _listed(topic, source | {"each": path or "."}, node)
        elif path not in stamps:
            named = [step for step in path.split(".") if step.lower() not in _VALUE_KEYS]
            yield Offer("/".join([topic, *filter(None, [".".join(named)])]), node, source, {"path": path})


def _listed(topic: str, source: Plain, entries: list[Any]) -> Iterator[Offer]:
    key, value = _key(entries[0], _NAME_KEYS), _key(entries[0], _VALUE_KEYS)
    source = source | {"key": key, "value": value} | _stamps(entries[0])
    for entry in entries:
        if isinstance(entry, dict) and (name := to_label(entry.get(key))):
            yield Offer(f"{topic}/{name}", entry.get(value), source, name)


def _leaves(node: Any, path: str, depth: int) -> Iterator[tuple[str, Any]]:
    if not isinstance(node, dict | list) or _is_tag_list(node):
        yield path, node
    elif depth < _DEEPEST and isinstance(node, dict):
        for key, inner in node.items():
            yield from _leaves(inner, f"{path}.{key}" if path else key, depth + 1)
    elif depth < _DEEPEST:
        for place, inner in enumerate(node):
            yield from _leaves(inner, f"{path}[{place}]", depth + 1)


def _is_tag_list(node: Any) -> bool:
    first = node[0] if isinstance(node, list) and node else None
    return isinstance(first, dict) and bool(_key(first, _NAME_KEYS) and _key(first, _VALUE_KEYS))


def _stamps(node: Any) -> dict[str, str]:
    """The keys under which an object gives its time and its quality."""
    stamps: dict[str, str] = {}
    if not isinstance(node, dict):
        return stamps
    if (time := _key(node, _TIME_KEYS)) and _is_a_time(node[time]):
        stamps["time"] = time
    if (quality := _key(node, _QUALITY_KEYS)) and _key(node, _VALUE_KEYS):
        stamps["quality"] = quality
    return stamps


def _is_a_time(raw: object) -> bool:
    # A small number under `t` or `time` is a temperature or a duration.
    year_2000 = to_time("2000-01-01T00:00:00Z", ZoneInfo("UTC"))
    try:
        return to_time(raw, ZoneInfo("UTC")) > year_2000
    except Malformed:
        return False


def _key(node: Plain, usual: tuple[str, ...]) -> str:
    return next((key for key in node if key.lower() in usual), "")


def _by_name(offers: dict[str, Offer]) -> list[Offer]:
    return [offers[name] for name in sorted(offers)]
