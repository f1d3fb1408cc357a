"""The OPC UA client. Importing it loads asyncua, so do that only for a site that has such a source."""

from koopline_edge.connectors.opcua.reader import OpcUaReader

__all__ = ["OpcUaReader"]
