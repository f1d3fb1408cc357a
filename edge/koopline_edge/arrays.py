"""Names for the arrays and plain data that the parts of Koopline pass to each other."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bools = NDArray[np.bool_]

# Whole microseconds since 1970 in UTC, so that adding a delay to a time is exact.
Times = NDArray[np.int64]

# What a snapshot, a job result or a bundle section may hold: None, numbers, text, bytes, numeric arrays,
# and lists and dicts of these. Tuples come back as lists.
Plain = dict[str, Any]
