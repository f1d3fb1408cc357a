"""Detects quality, process and system faults, and manages their alarms."""

from koopline_edge.alarms.manager import Alarms

__all__ = ["Alarms"]
