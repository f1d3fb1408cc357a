"""The connectors that a site may ask for. Each is imported only then, since some take tens of megabytes."""

from typing import TYPE_CHECKING, Protocol

from koopline_edge.arrays import Plain
from koopline_edge.config.sources import OpcUaSource, SparkplugSource

if TYPE_CHECKING:
    from koopline_edge.daemon.service import Daemon


class Service(Protocol):
    async def run(self) -> None:
        """Runs until it is cancelled."""

    def status(self) -> Plain: ...


def sources_for(daemon: "Daemon") -> dict[str, Service]:
    sources: dict[str, Service] = {}
    for number, source in enumerate(daemon.site.sources, 1):
        if isinstance(source, OpcUaSource):
            from koopline_edge.connectors.opcua import OpcUaReader

            sources[f"{number}: {source.name}"] = OpcUaReader(source, daemon.line, daemon.emit)
    if any(isinstance(source, SparkplugSource) for source in daemon.site.sources):
        from koopline_edge.connectors.sparkplug.reader import readers_for

        sources |= readers_for(daemon.site.sources, daemon.line, daemon.site.mqtt, daemon.emit)
    return sources


def services_for(daemon: "Daemon") -> dict[str, Service]:
    services: dict[str, Service] = {}
    if daemon.site.web:
        from koopline_edge.web import WebServer

        services["web"] = WebServer(daemon.site.web, daemon)
    if daemon.site.flat:
        from koopline_edge.scada.flat import FlatTopics

        services["flat"] = FlatTopics(daemon)
    if daemon.site.opcua_server:
        from koopline_edge.scada.opcua import OpcUaServer

        services["opcua_server"] = OpcUaServer(daemon.site.opcua_server, daemon)
    if daemon.site.sparkplug:
        from koopline_edge.connectors.sparkplug.node import EdgeNode

        services["sparkplug"] = EdgeNode(daemon.site.sparkplug, daemon)
    return services
