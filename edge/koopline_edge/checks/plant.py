"""Checks of the plant: the broker, each source, their clocks, and each tag's value beside the training history."""

import asyncio
from dataclasses import replace

from cryptography import x509

from koopline_edge.checks.box import check_expiry
from koopline_edge.config.line import Line
from koopline_edge.config.site import Site
from koopline_edge.config.sources import AnySource, OpcUaSource
from koopline_edge.connectors.collector import Collector, Malformed
from koopline_edge.connectors.mqtt_visit import Visit, visit
from koopline_edge.connectors.stage_messages import StageDecoder
from koopline_edge.discovery.drafting import quoted
from koopline_edge.discovery.probe import Finding, probe, values_by_name
from koopline_edge.errors import UserError
from koopline_edge.estimation.model import Model
from koopline_edge.events import BAD, Command, PartValues, Samples, label_code
from koopline_edge.times import SECOND, now

_SKEW_SECONDS = 2
# Each takes a value in one unit to another.
_CONVERSIONS = {
    "in °F for °C": lambda value: (value - 32) / 1.8,
    "in °C for °F": lambda value: value * 1.8 + 32,
    "in kelvin": lambda value: value - 273.15,
    "in psi for bar": lambda value: value / 14.504,
    "in inches for mm": lambda value: value * 25.4,
    **{
        f"in need of `scale: {factor:g}`": factor.__mul__
        for factor in (0.1, 10.0, 0.01, 100.0, 0.001, 1000.0)
    },
}


async def check_plant(site: Site, model: Model, line: Line, seconds: float) -> list[Finding]:
    mapped = {name for source in site.sources for name in source.tags}
    # Readings come seldom, and a message names its part by itself.
    unmapped = [name for name in line.tags if name not in {*mapped, *line.quality, line.part}]
    checks = [_check_source(source, line, site, seconds) for source in site.sources]
    groups = await asyncio.gather(_check_broker(site, line, unmapped, seconds), *checks)
    return [_beside_training(finding, model) for group in groups for finding in group]


async def _check_broker(site: Site, line: Line, unmapped: list[str], seconds: float) -> list[Finding]:
    root, findings = site.mqtt.topic_root(line.name), []
    decoder = StageDecoder(line, root)
    try:
        async with visit(site.mqtt, [*decoder.topics]) as broker:
            findings.append(Finding("broker", True, "{}:{}".format(*site.mqtt.address)))
            if certificate := broker.connection.broker_certificate:
                findings.append(
                    check_expiry("broker's certificate", x509.load_der_x509_certificate(certificate))
                )
            if unmapped:
                findings += await _listen(broker, decoder, line, unmapped, seconds)
            # The real topics would reach the line's controller, so the rights are tried on one beside them.
            await broker.publish(f"{root}check", b"")
            await broker.all_confirmed()
            if broker.connection.refusals:
                raise UserError(
                    f"The user may not publish under {root}. Allow it in the broker's access list."
                )
    except UserError as error:
        return [*findings, Finding("broker rights" if findings else "broker", False, str(error))]
    if site.mqtt.version != "5":
        return [
            *findings,
            Finding("broker rights", None, f"MQTT 3.1.1 hides refusals. See that it allows {root}#."),
        ]
    return [*findings, Finding("broker rights", True, f"may publish under {root}")]


async def _listen(
    broker: Visit, decoder: StageDecoder, line: Line, names: list[str], seconds: float
) -> list[Finding]:
    collector, seen, findings, lags = Collector(line), dict[str, str | float](), {}, list[float]()
    async for topic, payload, retained in broker.listen(seconds):
        try:
            decoder.add(topic, payload, retained, collector)
        except Malformed as fault:
            findings[topic] = Finding(quoted(topic), False, f"A message is malformed: {fault}.")
        for event in collector.take():
            if not isinstance(event, Command):
                seen |= values_by_name(event, line)
            if isinstance(event, PartValues | Samples) and not retained:
                lags.append((now() - int(event.time.max())) / SECOND)
        if seen.keys() >= set(names):
            break
    if not seen:
        silence = f"Nothing came within {seconds:g} s. See that the line sends there, and that the user may read it."
        return [*findings.values(), Finding(decoder.topics[0], None, silence)]
    skew = [_check_skew("the messages' clock", -min(lags))] if lags else []
    return [*findings.values(), *skew, *(_sighting(name, seen.get(name), seconds) for name in names)]


def _sighting(name: str, value: str | float | None, seconds: float) -> Finding:
    if value is None:
        return Finding(
            name, None, f"No message had it within {seconds:g} s. Send it, or map it under `sources:`."
        )
    if value == BAD:
        return Finding(name, False, "Its value is null or not a number. Check what sends it.")
    return Finding(name, True, quoted(value), value)


async def _check_source(source: AnySource, line: Line, site: Site, seconds: float) -> list[Finding]:
    try:
        findings = await probe(source, line, site.mqtt, seconds)
        if isinstance(source, OpcUaSource):
            from koopline_edge.connectors.opcua.clock import seconds_ahead

            findings.insert(0, _check_skew(f"the clock of {source.name}", await seconds_ahead(source)))
    except UserError as error:
        return [Finding(source.name, False, str(error))]
    return [Finding(source.name, True, "connected"), *findings]


def _check_skew(subject: str, ahead: float) -> Finding:
    if abs(ahead) < _SKEW_SECONDS:
        return Finding(subject, True, f"within {_SKEW_SECONDS} s of the box's")
    side = "ahead of" if ahead > 0 else "behind"
    return Finding(
        subject, None, f"It is {abs(ahead):,.0f} s {side} the box's. Set both from one NTP server."
    )


def _beside_training(finding: Finding, model: Model) -> Finding:
    """A value far from all that the model has seen is most often in another unit."""
    signal, value, usual = model.line.signals.get(finding.tag), finding.value, model.usual
    if signal is None or value is None or value in signal.missing:
        return finding
    if isinstance(value, str):
        if label_code(value) in map(label_code, model.categories.get(finding.tag, [value])):
            return finding
        return replace(
            finding, ok=None, text=f"{quoted(value)} is not in the training history. Check its spelling."
        )
    column = list(model.line.signals).index(finding.tag)
    low, high = usual.low[column], usual.high[column]
    margin = max(high - low, 0.05 * abs(usual.mean[column]))
    # The model knows only each part's aggregate, and this is the tag at some moment of a cycle.
    too_low = value < low - margin and signal.aggregate in ("last", "min")
    too_high = value > high + margin and signal.aggregate in ("last", "max")
    if not (too_low or too_high):
        return finding
    guess = next(
        (f" It may be {unit}." for unit, convert in _CONVERSIONS.items() if low <= convert(value) <= high), ""
    )
    remedy = "If the line is running normally, check its address, `scale` and `offset`."
    return replace(
        finding,
        ok=False,
        text=f"{value:g} is far from the {low:.4g} to {high:.4g} of training.{guess} {remedy}",
    )
