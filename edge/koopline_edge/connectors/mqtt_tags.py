"""Reads the plant's own MQTT topics: bare values, JSON objects, and lists of tags as gateways send them."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from paho.mqtt.matcher import MQTTMatcher

from koopline_edge.config.line import Line
from koopline_edge.config.sources import MqttSource, MqttTag, OpcUaSource, covers, has_wildcard
from koopline_edge.connectors.collector import (
    MAX_MESSAGE_BYTES,
    Collector,
    Malformed,
    parse_json,
    to_amount,
    to_label,
    to_time,
)
from koopline_edge.connectors.json_paths import ABSENT, JsonPath, json_path

_JSON_STARTS = (b"{", b"[", b'"', b"\xef")
_WHOLE_WITH_DECIMALS = re.compile(r"(-?\d+)\.0+")
_WORDS = {"true": True, "false": False, "null": None}
# OPC Classic's good qualities, which gateways pass on. OPC UA's good, 0, is Classic's bad, so it takes `good:`.
_GOOD = frozenset({"true", "ok", *map(str, range(192, 220))})


@dataclass(slots=True)
class _Tag:
    name: str
    number: int
    # None for tags such as counters and setpoints, which belong to no part.
    stage: int | None
    scaling: MqttTag | None
    value: JsonPath
    may_be_bare: bool
    time: JsonPath | None
    quality: JsonPath | None


@dataclass
class _Layout:
    """How one source's tags stand in the messages of one topic or topic filter."""

    source: MqttSource
    tags: list[_Tag] = field(default_factory=list)
    by_key: dict[str | None, list[_Tag]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.each, self.key = _path(self.source.each), _path(self.source.key)
        self.part = _path(self.source.part)
        self.good = self.source.good and frozenset(quality.lower() for quality in self.source.good)

    def found(self, content: Any) -> Iterator[tuple[_Tag, Any, Any, Any]]:
        """Each tag that the message has, with its value, the object that held it, and the one round that."""
        is_batch = isinstance(content, list) and self._takes_batches()
        for message in content if is_batch else (content,):
            for entry, tags in self._entries(message):
                is_bare = not isinstance(entry, dict | list)
                for tag in tags:
                    raw = entry if is_bare and tag.may_be_bare else tag.value.find(entry)
                    if raw is not ABSENT:
                        yield tag, raw, entry, message

    def is_good(self, quality: object) -> bool:
        text = str(quality).strip().lower()
        return text in self.good if self.good else text in _GOOD or text.startswith("good")

    def _takes_batches(self) -> bool:
        if self.each:
            return self.source.each != "." and not self.each.starts_in_a_list
        return not self.tags[0].value.starts_in_a_list

    def _entries(self, message: Any) -> Iterator[tuple[Any, list[_Tag]]]:
        if not (self.each and self.key):
            yield message, self.tags
            return
        entries = self.each.find(message)
        if not isinstance(entries, list):
            raise Malformed("it has no list where `each:` points")
        for entry in entries:
            if tags := self.by_key.get(to_label(self.key.find(entry))):
                yield entry, tags


class TagDecoder:
    def __init__(self, sources: Sequence[OpcUaSource | MqttSource], line: Line) -> None:
        ours = [source for source in sources if isinstance(source, MqttSource)]
        self.topics = _without_overlaps([source.mqtt for source in ours])
        self._exact: dict[str, list[_Layout]] = {}
        self._filters: dict[str, list[_Layout]] = {}
        stages = {
            name: number
            for number, stage in enumerate(line.stages)
            for name in (*stage.signals, *stage.quality)
        }
        for source in ours:
            for name, settings in source.tags.items():
                layout = self._layout(source, settings.topic or source.mqtt)
                tag = _tag(name, line.tags[name], stages.get(name), source)
                layout.tags.append(tag)
                layout.by_key.setdefault(settings.name or name, []).append(tag)
        self._matcher = MQTTMatcher()  # type: ignore[no-untyped-call]
        for topic_filter, layouts in self._filters.items():
            self._matcher[topic_filter] = layouts

    def add(self, topic: str, payload: bytes, retained: bool, collector: Collector) -> None:
        """Takes all that is usable, then raises `Malformed` if anything was not. Other topics are passed over."""
        layouts = self._exact.get(topic, [])
        is_named = bool(layouts)
        if self._filters:
            matches = self._matcher.iter_match(topic)  # type: ignore[no-untyped-call]
            layouts = layouts + [layout for match in matches for layout in match]
        # An empty message is how a publisher clears a retained value.
        if not layouts or not payload:
            return
        content, receipt = parse_payload(payload), collector.receipt_time()
        taken = sum(_add_found(layout, content, receipt, retained, collector) for layout in layouts)
        # A list, or a topic under a wildcard, may well carry only tags that this line does not use.
        if not taken and is_named and not layouts[0].each:
            raise Malformed("it has no value where the site file's paths point")

    def _layout(self, source: MqttSource, topic: str) -> _Layout:
        layouts = (self._filters if has_wildcard(topic) else self._exact).setdefault(topic, [])
        if not layouts or layouts[-1].source is not source:
            layouts.append(_Layout(source))
        return layouts[-1]


def parse_payload(payload: bytes) -> Any:
    """JSON, or a bare value. That stays text, since a serial number such as 12E3 or 007 is no amount."""
    if payload.lstrip()[:1] in _JSON_STARTS or len(payload) > MAX_MESSAGE_BYTES:
        return parse_json(payload)
    try:
        text = payload.decode().strip("\0 \t\r\n")
    except UnicodeDecodeError:
        raise Malformed("it is neither UTF-8 text nor JSON") from None
    if text.endswith("0") and (whole := _WHOLE_WITH_DECIMALS.fullmatch(text)):
        return whole[1]
    return _WORDS.get(text, text)


def _add_found(layout: _Layout, content: Any, receipt: int, retained: bool, collector: Collector) -> int:
    taken, fault = 0, None
    stamp, stamped = ABSENT, 0
    by_part: dict[tuple[int, str, int], dict[str, Any]] = {}
    for tag, raw, entry, message in layout.found(content):
        try:
            if tag.time and (given := _required(tag.time, entry, message, "time")) != stamp:
                stamp, stamped = given, to_time(given, collector.zone)
            time = stamped if tag.time else receipt
            quality = _nearest(tag.quality, entry, message) if tag.quality else ABSENT
            if quality is not ABSENT and not layout.is_good(quality):
                raw = None
            elif tag.scaling:
                raw = tag.scaling.scaled(to_amount(raw))
            if layout.part and tag.stage is not None:
                part = _part(_required(layout.part, entry, message, "part"), retained)
                by_part.setdefault((tag.stage, part, time), {})[tag.name] = raw
            else:
                collector.sample(tag.number, time, raw, initial=retained)
            taken += 1
        except Malformed as error:
            fault = error
    for (stage, part, time), values in by_part.items():
        collector.part_values(stage, part, time, values)
    if fault:
        raise fault
    return taken


def _part(raw: object, retained: bool) -> str:
    part = to_label(raw)
    if part is None:
        raise Malformed("its part is not a short text or a number")
    if retained:
        raise Malformed("it is retained, so it is about an old part")
    return part


def _nearest(path: JsonPath, entry: Any, message: Any) -> Any:
    found = path.find(entry)
    return path.find(message) if found is ABSENT else found


def _required(path: JsonPath, entry: Any, message: Any, key: str) -> Any:
    found = _nearest(path, entry, message)
    if found is ABSENT:
        raise Malformed(f"it has nothing where `{key}:` points")
    return found


def _tag(name: str, number: int, stage: int | None, source: MqttSource) -> _Tag:
    settings = source.tags[name]
    path = settings.path or source.value
    return _Tag(
        name,
        number,
        stage,
        settings if settings.is_scaled else None,
        json_path(path or ("value" if source.each else name)),
        path is None,
        _path(settings.time or source.time),
        _path(settings.quality or source.quality),
    )


def _path(text: str | None) -> JsonPath | None:
    return json_path(text) if text else None


def _without_overlaps(topics: list[str]) -> list[str]:
    """A broker may deliver a message once for each subscription that it matches."""
    topics = list(dict.fromkeys(topics))
    filters = [topic for topic in topics if has_wildcard(topic)]
    return [
        topic for topic in topics if not any(other != topic and covers(other, topic) for other in filters)
    ]
