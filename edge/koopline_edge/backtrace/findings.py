"""What a backtrace tells an operator, whether it started from quality or from the pattern of the signals."""

from msgspec import Struct

# At least this many suspects are named, and others up to the greatest number while they have this share.
_FEWEST, _MOST, _MIN_SHARE = 3, 6, 0.05


class Suspect(Struct, frozen=True):
    signal: str
    stage: str
    share: float
    value: float | str | None
    # For a state, what it usually is given the part's controls, noises and upstream signals.
    usual: float | str | None
    # The other signals from which this one cannot be told apart.
    group: list[str] = []
    # step, ramp, swinging or stuck, where the latest parts show it.
    shape: str | None = None
    # Whether what usually follows this signal has not, which points to its sensor.
    sensor: bool = False


class Finding(Struct, frozen=True):
    origin: str | None = None
    stages: dict[str, float] = {}
    suspects: list[Suspect] = []


def finding_of(ranked: list[Suspect]) -> Finding:
    """`ranked` has the likeliest first, and shares that add up to one."""
    stages: dict[str, float] = {}
    for suspect in ranked:
        stages[suspect.stage] = stages.get(suspect.stage, 0.0) + suspect.share
    named = [
        suspect
        for place, suspect in enumerate(ranked[:_MOST])
        if place < _FEWEST or suspect.share >= _MIN_SHARE
    ]
    shares = {stage: round(share, 3) for stage, share in sorted(stages.items(), key=lambda item: -item[1])}
    return Finding(
        named[0].stage if named else None, {stage: share for stage, share in shares.items() if share}, named
    )


def shown(value: float) -> float | None:
    """Six figures are more than any instrument gives."""
    return float(f"{value:.6g}") if value == value else None
