"""The OPC UA server. Importing it loads asyncua, so do that only for a site that asks for one."""

from koopline_edge.scada.opcua.server import OpcUaServer

__all__ = ["OpcUaServer"]
