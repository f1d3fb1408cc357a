"""Alarms beside their peers: detection, root cause, behaviour on a real line, and cost."""
