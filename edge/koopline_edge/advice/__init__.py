"""Setpoint advice: robust settings for the line, and corrections for single parts."""

from koopline_edge.advice.advisor import Advisor

__all__ = ["Advisor"]
