"""Everything that the engine is told. Values travel as column arrays, a row for each message or sample.

`time` is when something happened, by its source's clock. `arrival` is when Koopline learnt of it, by the box's
clock. Arrivals never go back, within an event or from one event to the next, and are the engine's only clock.
"""

from hashlib import blake2b
from math import inf
from unicodedata import normalize

from msgspec import Struct

from koopline_edge.arrays import Floats, Ints, Plain, Times

# In an event's values, NaN says that nothing was sent. BAD says that something unusable was, such as a null
# or a value of bad quality, so there is no need to wait for it.
BAD = inf

# Greater amounts are BAD: no instrument gives them, and sums of their squares must fit in 32-bit floats.
MAX_AMOUNT = 1e15
MAX_LABEL_LENGTH = 200

# Text cannot stand in a float array, so its code does, and the event carries the text for each code.
Labels = dict[float, str]


def label_text(value: str | float) -> str:
    """One spelling for an id or category, whether it came as "25", 25 or 25.0."""
    if isinstance(value, str):
        return value.strip()
    return str(int(value)) if isinstance(value, int) or value.is_integer() else repr(value)


def label_code(text: str) -> float:
    """A hash that a 64-bit float holds exactly. It is the same in history, on the line and in a bundle."""
    # No-break spaces and accents stored apart from their letters make no new category.
    digest = blake2b(normalize("NFKC", text).encode(), digest_size=7).digest()
    return float(int.from_bytes(digest, "big") >> 3)


class PartValues(Struct, frozen=True):
    """Signals and readings that name their stage and part: messages on `in/<stage>`, and history rows."""

    arrival: Times
    time: Times
    stage: Ints
    part: list[str]
    # For each stage that has rows here, those rows in order. Columns are its signals, then its quality indices.
    values: dict[int, Floats]
    labels: Labels = {}


class Samples(Struct, frozen=True):
    """Values of single tags, numbered as in `Line.tags`, that tracking must match to parts."""

    arrival: Times
    time: Times
    tag: Ints
    value: Floats
    labels: Labels = {}
    # Values that a source repeats on connecting, such as retained messages: how things stand, not news.
    initial: bool = False


class Tick(Struct, frozen=True):
    """Time has passed."""

    arrival: int


class Restart(Struct, frozen=True):
    """The daemon or its broker was away since the event before, so that gap counts against no deadline."""

    arrival: int


class SourceState(Struct, frozen=True):
    """A source has come up or gone down. While it is down its tags are unknown."""

    arrival: int
    source: str
    up: bool
    tags: list[int]


class Command(Struct, frozen=True):
    """What a person or the line's controller asks for or reports, such as acknowledging an alarm."""

    arrival: int
    action: str
    arguments: Plain
    user: str
    # By which whoever gave it finds its outcome.
    ticket: str = ""


class JobResult(Struct, frozen=True):
    """The outcome of slow work that the engine handed out. `value` is None if it failed or was shed."""

    arrival: int
    owner: str
    key: str
    value: Plain | None


Event = PartValues | Samples | Tick | Restart | SourceState | Command | JobResult
