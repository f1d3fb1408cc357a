"""Where each control is set for the line, read from its setpoint tag or else from its noisy measured value."""

from itertools import pairwise
from math import isnan, nan
from statistics import fmean, median

from msgspec import Struct

_KEPT = 12
_STEADY_RUN = 8
_CONVINCING_RUN = 3
# Values this many typical part-to-part changes apart are different settings.
_APART = 5


class Dial(Struct):
    measured: float = nan
    setpoint: float = nan
    # How far off the setting may be as read.
    blur: float = 0.0
    # Other settings that the values would also fit. A move must be within a step of these too.
    rivals: list[float] = []
    # When the setting last changed, by the source's clock, and whether the value has come to rest since.
    changed: int = 0
    steady: bool = False
    # Whether the setting has changed since the last job was handed out.
    disturbed: bool = False
    # The latest setting advised for the line. A value that cannot be told from it is taken to be it.
    advised: float = nan
    values: list[float] = []

    @property
    def jitter(self) -> float:
        """How far apart two parts' values may be with nobody moving the control."""
        return _APART * median([abs(after - before) for before, after in pairwise(self.values)] or [0.0])

    def see(
        self, values: list[float], tags: list[float], times: list[int], finest: float, resolution: float
    ) -> None:
        """Takes in parts that were made at the line's setting, not at one of their own.

        `finest` is the least difference that counts.
        """
        self.values = (self.values + values)[-_KEPT:]
        latest = self.values[-1]
        tolerance = max(self.jitter, finest)
        run = next((n for n, value in enumerate(self.values[::-1]) if abs(value - latest) > tolerance), _KEPT)
        self.measured = fmean(self.values[-run:])
        # A mean of several values is surer than one, and a jittery control must not pass for one that was moved.
        near = max(tolerance / (2 * run**0.5), finest)
        arrived = abs(self.measured - self.advised) <= near
        self.steady = arrived or run >= _STEADY_RUN
        before, self.blur = self.setpoint, near if isnan(tags[-1]) else finest
        if isnan(tags[-1]):
            likeliest = self.advised if arrived else round(self.measured / resolution) * resolution
            self.setpoint = self.measured = (
                likeliest if abs(likeliest - self.measured) <= near else self.measured
            )
            # A value or two may be a blip, and a small move may be lost in the jitter.
            unsure = run < _CONVINCING_RUN and not arrived
            self.rivals = [*self.rivals, before][-_CONVINCING_RUN:] if unsure and not isnan(before) else []
            if abs(self.advised - self.setpoint) <= 2 * tolerance:
                self.rivals.append(self.advised)
            if abs(self.setpoint - before) > tolerance:
                self.changed, self.disturbed = times[-min(run, len(times))], True
        else:
            self.setpoint, self.rivals = tags[-1], []
            if self.setpoint != before and not isnan(before):
                self.changed, self.disturbed = times[tags.index(self.setpoint)], True
