"""Connections to the plant. Each is imported only by a site that uses it."""
