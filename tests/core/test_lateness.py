import numpy as np

from koopline_edge.lateness import Lateness
from koopline_edge.times import SECOND


def marks(arrivals, times, batch=1):
    lateness = Lateness()
    arrivals, times = (np.array(seconds, np.int64) * SECOND for seconds in (arrivals, times))
    cuts = range(0, len(arrivals), batch)
    return np.concatenate(
        [lateness.mark(arrivals[at : at + batch], times[at : at + batch]) for at in cuts]
    ).tolist()


def test_a_backlog_is_late_until_it_has_drained():
    for batch in (1, 2, 9):
        assert marks([0, 600, 600, 600, 601], [0, 1, 300, 590, 601], batch) == [
            False,
            True,
            True,
            False,
            False,
        ]


def test_an_old_history_played_quickly_is_not_late():
    assert not any(marks([10**8 + row // 100 for row in range(500)], range(500)))


def test_a_source_clock_that_was_set_back_becomes_the_usual_within_a_minute_or_so():
    late = marks(range(10_000, 10_100), [10_000, *range(6401, 6500)])
    assert late[1:60] == [True] * 59
    assert not any(late[65:])


def test_one_far_future_stamp_makes_nothing_late():
    assert not any(marks([0, 1, 2], [0, 10**9, 2]))


def test_a_backlog_that_is_sent_at_twice_the_line_s_pace_stays_late():
    assert all(marks([0, *range(3600, 3900)], [0, *range(2, 602, 2)])[1:])
