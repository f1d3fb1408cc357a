"""The operator's page, the JSON API behind it, and the endpoints for monitoring."""

from koopline_edge.web.server import WebServer

__all__ = ["WebServer"]
