"""What the gauge alone says about each part."""

import numpy as np
from scipy.signal import lfilter

from koopline_edge.arrays import Floats, Times
from koopline_edge.times import micros
from koopline_trainer.parts import Parts

# The weight of the newest reading. At 1 the average is the last reading.
RATES = (0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.7, 1.0)


def exit_times(parts: Parts) -> Times:
    """Parts by quality indices: when each part left the stage of each index."""
    widths = [len(stage.quality) for stage in parts.line.stages]
    return np.repeat(np.maximum.accumulate(parts.time, axis=0), widths, axis=1)


def moving_average(readings: Floats, times: Times, delay: float, rate: float, start: Floats) -> Floats:
    """For each part and index, the exponential average of earlier parts' readings that had arrived when it left."""
    averages = np.empty(readings.shape)
    for column, (values, time) in enumerate(zip(readings.T, times.T, strict=True)):
        read = np.flatnonzero(~np.isnan(values))
        series = lfilter([rate], [1, rate - 1], np.append(0, values[read] - start[column])) + start[column]
        arrived = np.searchsorted(time[read] + micros(delay), time, "right")
        averages[:, column] = series[np.minimum(arrived, np.searchsorted(read, np.arange(len(values))))]
    return averages
