import numpy as np

from koopline_edge import plain
from koopline_edge.window import PartWindow


def test_a_window_holds_what_a_dict_would():
    chance = np.random.default_rng(0)
    window, expected, oldest = PartWindow((2,)), {}, 0
    for _ in range(200):
        serials = np.unique(chance.integers(max(0, oldest - 5), oldest + chance.integers(1, 400), 8))
        rows = chance.normal(size=(len(serials), 2)).astype(np.float32)
        window.put(serials, rows)
        expected |= dict(zip(serials.tolist(), rows, strict=True))
        oldest += int(chance.integers(30))
        window.forget_before(oldest)
        state, window = plain.encode(window.snapshot()), PartWindow((2,))
        window.restore(plain.decode(state))
        asked = np.arange(max(0, oldest - 20), oldest + 420)
        held = [expected.get(serial, [np.nan] * 2) if serial >= oldest else [np.nan] * 2 for serial in asked]
        np.testing.assert_array_equal(window.get(asked), held)
