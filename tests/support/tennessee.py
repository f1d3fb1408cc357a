"""The Tennessee Eastman plant as a line: 33 continuous signals, and the product's composition as its quality."""

import numpy as np

from koopline_edge.arrays import Floats
from koopline_edge.config.line import Line
from koopline_edge.times import SECOND
from koopline_trainer.parts import Parts

ONSET = 160
_MEASURED, _QUALITY, _VALVES = range(22), range(36, 41), range(41, 52)
SIGNALS = [*_MEASURED, *_VALVES]


def plant_line(valves: str = "state") -> Line:
    signals = {f"XMEAS{column + 1}": {} for column in _MEASURED} | {
        f"XMV{column - 40}": {"role": valves} for column in _VALVES
    }
    quality = {f"XMEAS{column + 1}": {} for column in _QUALITY}
    return Line.model_validate(
        {"name": "tep", "stages": [{"name": "plant", "signals": signals, "quality": quality}]}
    )


def parts_of(line: Line, run: Floats) -> Parts:
    time = np.arange(len(run))[:, None] * 180 * SECOND
    return Parts(
        line,
        [str(row) for row in range(len(run))],
        np.ones(time.shape, bool),
        time,
        run[:, SIGNALS],
        run[:, _QUALITY],
        {},
    )
