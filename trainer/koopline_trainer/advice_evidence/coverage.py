"""The region of settings that a history covers."""

import numpy as np

from koopline_edge.advice.evidence import Region
from koopline_edge.arrays import Floats

_MOST_ROWS = 5000
# The share of parts at each edge that is left out, so that a start-up or a glitch does not count as covered.
_RIM = 0.002
# The ellipsoid is there to follow ties, so it is loose enough to leave the corners of untied controls to the octagons.
_LOOSENESS = 1.15


def covered_region(settings: Floats) -> Region:
    """From parts by standardised controls."""
    rows, count = settings[:: len(settings) // _MOST_ROWS + 1], settings.shape[1]
    least_sum, most_sum, most_difference = np.zeros((3, count, count))
    for control, column in enumerate(rows.T):
        least_sum[control], most_sum[control] = np.quantile(column[:, None] + rows, [_RIM, 1 - _RIM], axis=0)
        most_difference[control] = np.quantile(column[:, None] - rows, 1 - _RIM, axis=0)
    centre = rows.mean(axis=0)
    variances, directions = np.linalg.eigh((rows - centre).T @ (rows - centre) / len(rows))
    whitening = directions / np.sqrt(np.maximum(variances, 1e-6))
    reach = np.quantile(np.linalg.norm((rows - centre) @ whitening, axis=1), 1 - _RIM)
    return Region(least_sum, most_sum, most_difference, centre, whitening / (_LOOSENESS * max(reach, 1.0)))
