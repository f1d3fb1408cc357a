"""Learns from a history what is normal, so that the daemon can raise an alarm when it is not."""

import numpy as np

from koopline_edge.arrays import Floats, Plain
from koopline_edge.estimation.bundle import Bundle
from koopline_trainer.alarm_limits.process import fit_process
from koopline_trainer.alarm_limits.quality import fit_gauges, fit_quality, long_gap
from koopline_trainer.parts import Parts

# How the false-alarm budget is shared out.
_PROCESS_SHARE = 0.7
_QUALITY_SHARE = 0.3
# The pattern is learnt from the latest parts, up to this many signal values.
_MAX_VALUES = 3_000_000
_MIN_PARTS = 10_000
# A line has paused when nothing comes for this many of its long gaps.
_PAUSE_MARGIN = 5


def fit_alarms(bundle: Bundle, parts: Parts, held_out: Floats) -> Plain:
    line = bundle.line
    quality = fit_quality(parts, held_out, _QUALITY_SHARE)
    times = parts.time[parts.left[:, 0], 0]
    # A history without times says nothing of the line's pace.
    has_times = line.time is not None or any(stage.track for stage in line.stages)
    pause = (_PAUSE_MARGIN * long_gap(times) or None) if has_times else None
    latest = slice(-max(_MIN_PARTS, _MAX_VALUES // max(len(line.signals), 1)), None)
    # A part that was scrapped on the way is not a run of missing sensors.
    finished = parts.left[:, -1] if parts.left[:, -1].any() else parts.left[:, 0]
    signals, started = parts.signals[finished][latest], parts.time[finished, 0][latest]
    after_break = np.diff(started, prepend=started[:1]) > (pause or np.inf)
    return {
        "process": fit_process(line, signals, after_break, _PROCESS_SHARE),
        "quality": quality,
        "gauges": fit_gauges(parts, quality["error"]),
        "pause": pause,
    }
