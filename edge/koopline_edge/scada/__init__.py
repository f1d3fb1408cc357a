"""Live views of a line for PLCs and SCADA: flat topics and the OPC UA server."""
