"""What tracking makes of a batch of events, and what estimation adds to it.

Rows are grouped by stage so that each group is computed as one array. `order` numbers every row of every group in
the one sequence in which things took effect. That sequence depends on the events alone, never on where a
batch was cut, so whatever carries state from row to row follows it.

`serial` numbers parts 0, 1, 2 … as they enter the line. Unlike a part's id, it is never used again.
"""

from enum import IntEnum

from msgspec import Struct

from koopline_edge.arrays import Bools, Floats, Ints, Times
from koopline_edge.events import Labels


class Exits(Struct, frozen=True):
    """Parts that left one stage. A part leaves each stage once, after it has left the one before."""

    stage: int
    order: Ints
    serial: Ints
    part: list[str]
    time: Times
    arrival: Times
    # Rows by the stage's signals, in 64 bits; label codes for categorical ones; NaN where missing or bad.
    signals: Floats
    # The same shape: the present setpoint where a tag gives it, else NaN.
    setpoints: Floats
    # Whether the line's enable tag, if it has one, allowed advice.
    enabled: Bools


class Readings(Struct, frozen=True):
    """Gauge readings at one stage. Each comes later in the order than its part's exit from that stage."""

    stage: int
    order: Ints
    serial: Ints
    part: list[str]
    # When the part left the stage.
    time: Times
    arrival: Times
    # Rows by the stage's quality indices; NaN where not read.
    values: Floats
    # The same shape: the earlier reading that a value corrects, else NaN.
    replaces: Floats


# The reasons for giving a part up that are no fault of tracking.
SCRAPPED = "scrapped"
HISTORY_ENDED = "the history ended"
RESYNCED = "its queue was brought back in step"


class GivenUp(Struct, frozen=True):
    """A part that will never leave a stage. There is one of these for each stage that it had yet to leave."""

    stage: int
    order: int
    serial: int
    part: str
    time: int
    arrival: int
    reason: str


class RunChange(Struct, frozen=True):
    """The line stopped or started."""

    order: int
    time: int
    arrival: int
    running: bool


class Tracked(Struct, frozen=True):
    # At most one group a stage in each, none of them empty, by rising stage.
    exits: list[Exits]
    readings: list[Readings]
    given_up: list[GivenUp]
    run_changes: list[RunChange]
    # The text of the label codes in `exits`.
    labels: Labels
    # The latest arrival so far, and the order that the next row will get.
    clock: int
    next_order: int
    # After this batch no part below the first serial will leave a stage, and none below the second get a reading.
    oldest_in_flight: int
    oldest_remembered: int


class Status(IntEnum):
    OK = 0
    DEGRADED = 1
    UNFAMILIAR = 2
    NONE = 3


class Scored(Struct, frozen=True):
    """The estimates for one group of exits.

    Columns are the quality indices of this stage and all later ones, in line order: first the estimates, then
    the forecasts.
    """

    exits: Exits
    status: Ints
    value: Floats
    # The share of `value` that gauge feedback added to the network's output.
    correction: Floats
    # The 90% interval, and the standard deviation of a reading about `value`.
    low: Floats
    high: Floats
    sd: Floats
    # The chance of being out of limits, and the target and limits for the part's product; NaN where there are none.
    p_out: Floats
    target: Floats
    lower: Floats
    upper: Floats


class Compared(Struct, frozen=True):
    """Readings beside what was published for their parts. Columns are the stage's quality indices."""

    readings: Readings
    value: Floats
    sd: Floats
    target: Floats
    lower: Floats
    upper: Floats


class Estimated(Struct, frozen=True):
    tracked: Tracked
    # One for each group in `tracked.exits` and `tracked.readings`.
    scored: list[Scored]
    compared: list[Compared]
