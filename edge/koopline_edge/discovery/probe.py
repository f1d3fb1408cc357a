"""Tests each tag of a source, with the same code that reads it on the line."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass
from math import isnan

from koopline_edge.config.line import Line
from koopline_edge.config.mqtt import Mqtt
from koopline_edge.config.sources import AnySource, MqttSource, OpcUaSource, SparkplugSource
from koopline_edge.connectors.collector import Collector, Malformed
from koopline_edge.connectors.mqtt_tags import TagDecoder
from koopline_edge.connectors.mqtt_visit import visit
from koopline_edge.discovery.drafting import quoted
from koopline_edge.errors import UserError
from koopline_edge.events import BAD, Event, PartValues, Samples

_LOOK_SECONDS = 0.05


@dataclass(frozen=True)
class Finding:
    # The tag, or whatever else was tested.
    tag: str
    # None where nothing is known to be wrong, but a person should look.
    ok: bool | None
    text: str
    value: str | float | None = None


async def probe(source: AnySource, line: Line, broker: Mqtt, seconds: float = 5.0) -> list[Finding]:
    """Waits up to `seconds` for values. Raises UserError if the server or the broker cannot be used at all."""
    if isinstance(source, OpcUaSource):
        return await _probe_nodes(source, line, seconds)
    if isinstance(source, SparkplugSource):
        return await _probe_metrics(source, line, broker, seconds)
    return await _probe_topics(source, line, broker, seconds)


async def _probe_nodes(source: OpcUaSource, line: Line, seconds: float) -> list[Finding]:
    from koopline_edge.connectors.opcua import OpcUaReader

    reader = OpcUaReader(source, line, lambda event: None)
    session = asyncio.create_task(reader.run_one_session())
    waited = 0.0
    try:
        while waited < seconds + source.interval:
            await asyncio.wait([session], timeout=_LOOK_SECONDS)
            if session.done():
                session.result()
            if reader.is_up:
                waited += _LOOK_SECONDS
                if not any(watch.node and watch.awaiting_first for watch in reader.watches):
                    break
    finally:
        session.cancel()
        with suppress(asyncio.CancelledError):
            await session
    findings = []
    for watch in reader.watches:
        for tap in watch.taps:
            if tap.value is None:
                silence = "The server sent no value. Try reading it by `poll:`."
                findings.append(Finding(tap.name, False, tap.problem or silence))
            elif caution := _caution(watch.address, watch.queue):
                findings.append(Finding(tap.name, None, f"{quoted(tap.value)}. {caution}", tap.value))
            else:
                findings.append(Finding(tap.name, True, quoted(tap.value), tap.value))
    return findings


def _caution(address: str, queue: int | None) -> str | None:
    if address.startswith("ns="):
        return (
            "Its namespace index can change when the server restarts. Use the nsu= form that `browse` prints."
        )
    if queue == 1:
        return "The server keeps one change at a time. Keep `interval:` below the time between two changes."
    return None


async def _probe_topics(source: MqttSource, line: Line, broker: Mqtt, seconds: float) -> list[Finding]:
    decoder, collector = TagDecoder([source], line), Collector(line)
    seen: dict[str, str | float] = {}
    fault, heard = "", False
    async with visit(broker, decoder.topics) as visitor:
        async for topic, payload, retained in visitor.listen(seconds):
            heard = True
            try:
                decoder.add(topic, payload, retained, collector)
            except Malformed as error:
                fault = f"A message on {quoted(topic)} cannot be used: {error}."
            for event in collector.take():
                seen |= values_by_name(event, line)
            if len(seen) == len(source.tags):
                break
    silence = "No message had it" if heard else f"Nothing came on {source.mqtt}"
    findings = []
    for name in source.tags:
        if name not in seen:
            slow = f"{silence} within {seconds:g} s. Unless it changes seldom, check it with `koopline-edge browse`."
            findings.append(Finding(name, False if fault else None, fault or slow))
        elif seen[name] == BAD:
            findings.append(
                Finding(name, False, "Its value or quality is bad. Check `path:`, `quality:` and `good:`.")
            )
        else:
            findings.append(Finding(name, True, quoted(seen[name]), seen[name]))
    return findings


async def _probe_metrics(source: SparkplugSource, line: Line, broker: Mqtt, seconds: float) -> list[Finding]:
    from koopline_edge.connectors.sparkplug.reader import SparkplugReader

    reader = SparkplugReader([source], line, broker, lambda event: None)
    member = reader.follower.members[source.device]
    session = asyncio.create_task(reader.run())
    deadline = time.monotonic() + seconds
    while not (member.is_up or session.done()) and time.monotonic() < deadline:
        await asyncio.sleep(_LOOK_SECONDS)
    session.cancel()
    with suppress(asyncio.CancelledError):
        await session
    if not member.is_up:
        raise UserError(member.problem)
    findings = []
    for tap in member.metrics.taps:
        if tap.value is not None:
            findings.append(Finding(tap.name, True, quoted(tap.value), tap.value))
        else:
            near = None if tap.in_birth else member.metrics.nearest_name(tap)
            hint = f" Did you mean {quoted(near)}?" if near else ""
            findings.append(Finding(tap.name, False, f"{tap.problem}{hint}"))
    return findings


def values_by_name(event: Event, line: Line) -> dict[str, str | float]:
    if isinstance(event, Samples):
        names = list(line.tags)
        pairs = [(names[tag], value) for tag, value in zip(event.tag, event.value.tolist(), strict=True)]
    else:
        assert isinstance(event, PartValues)
        pairs = [
            pair
            for stage, block in event.values.items()
            for row in block.tolist()
            for pair in zip([*line.stages[stage].signals, *line.stages[stage].quality], row, strict=True)
        ]
    return {name: event.labels.get(value, value) for name, value in pairs if not isnan(value)}
