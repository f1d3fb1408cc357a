"""Converts between the microseconds used inside and the RFC 3339 text used outside."""

import time

import numpy as np

from koopline_edge.arrays import Times

SECOND = 1_000_000


def micros(seconds: float) -> int:
    return round(seconds * SECOND)


def now() -> int:
    """The wall clock. Only the daemon and its connectors read it; the engine is told the time."""
    return time.time_ns() // 1000


def format_times(times: Times) -> list[str]:
    """RFC 3339 in UTC, to the millisecond."""
    texts: list[str] = np.datetime_as_string(times.astype("M8[us]"), unit="ms", timezone="UTC").tolist()
    return texts


def format_time(moment: int) -> str:
    return format_times(np.array([moment]))[0]


def parse_time(text: str) -> int:
    """The inverse of `format_time`."""
    return int(np.datetime64(text.removesuffix("Z"), "us").view(np.int64))
