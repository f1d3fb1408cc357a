"""The payloads of `setpoint/<stage>` and `outcome`."""

from msgspec import Struct, field


class Move(Struct):
    start: float = field(name="from")
    to: float


class Expected(Struct):
    """Each pair is as things are and as advised."""

    mean: tuple[float, float]
    sd: tuple[float, float]


class Suggestion(Struct):
    id: str
    time: str
    expires: str
    stage: str
    part: str | None
    setpoints: dict[str, Move]
    expected: dict[str, Expected]


class Result(Struct):
    expected: float
    # The mean estimate and the mean reading of the parts that the suggestion was for.
    estimate: float | None
    reading: float | None


class Outcome(Struct):
    id: str
    time: str
    suggestion: str
    stage: str
    part: str | None
    # What the controls' own signals showed, and what the controller replied, if it did.
    followed: bool
    applied: bool | None
    quality: dict[str, Result]
