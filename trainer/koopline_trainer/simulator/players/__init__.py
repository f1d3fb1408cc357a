"""Plays a simulated line or a history to a daemon, over MQTT or as an OPC UA server."""
