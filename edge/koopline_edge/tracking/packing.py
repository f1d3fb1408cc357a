"""Many small rows and entries as a few arrays, so that a snapshot is quick to encode."""

from array import array
from collections import OrderedDict
from collections.abc import Mapping
from itertools import accumulate, pairwise

import numpy as np

from koopline_edge.arrays import Floats, Ints, Plain


def pack_rows(rows: Mapping[int, Floats]) -> Plain:
    return {
        "keys": np.fromiter(rows, np.int64, len(rows)),
        "widths": np.fromiter(map(len, rows.values()), np.int32, len(rows)),
        "values": np.concatenate([np.empty(0), *rows.values()]),
    }


def unpack_rows(packed: Plain) -> OrderedDict[int, Floats]:
    bounds = pairwise(accumulate(packed["widths"].tolist(), initial=0))
    rows = (packed["values"][start:end] for start, end in bounds)
    return OrderedDict(zip(packed["keys"].tolist(), rows, strict=True))


def pack_numbers(numbers: Mapping[int, int]) -> Ints:
    return np.array([list(numbers), list(numbers.values())], np.int64)


def unpack_numbers(packed: Ints) -> OrderedDict[int, int]:
    return OrderedDict(zip(*packed.tolist(), strict=True))


def unpack_column(packed: Ints) -> "array[int]":
    return array("q", packed.astype(np.int64).tobytes())
