"""Follows parts through the line, and turns messages and tag samples into each part's stage vectors."""

from koopline_edge.tracking.tracker import Tracker

__all__ = ["Tracker"]
