"""Keeps line time running evenly when a source's clock does not.

Line time is a tag's stamp plus that tag's shift, and every shift is zero until a clock steps. Stamps that do not
fit are judged together with all that arrived just after them. On a running line they are lined up with their
arrival. In a history, where arrival says nothing, only the stamps around them can tell.
"""

from bisect import bisect_right
from collections import Counter

import numpy as np
from msgspec import structs

from koopline_edge.arrays import Bools, Ints, Plain, Times
from koopline_edge.times import SECOND
from koopline_edge.tracking.register import NEVER
from koopline_edge.tracking.stream import EMPTY, Stream, join

# A tag's stamp that goes back by more than this is not merely out of order.
LARGE_STEP = 600 * SECOND
# A gap between stamps is far out of the ordinary if it is over this long, and this many times the usual gap.
_FAR, _FAR_FACTOR = 3600 * SECOND, 1000
DAY = 86_400 * SECOND
_ZONE_GRAIN = 900 * SECOND
_MOST_STRAY_STAMPS = 3
_SAMPLES_RECOGNISED = 100_000
_EPOCHS_KEPT = 8


class Clocks:
    def __init__(self, is_reading: Bools, slack: int, grain: int, counts: Counter[str]) -> None:
        """`grain` divides every step in a history, so that a continuous line's parts stay on their grid."""
        self.is_reading = is_reading
        self.shifts = np.zeros(len(is_reading), np.int64)
        self._slack, self._grain, self._counts = slack, grain, counts
        self._last_time = np.full(len(is_reading), NEVER)
        # The line times from which published times have had a new shift, and those shifts.
        self._epoch_starts, self._epoch_shifts = [NEVER], [0]
        self._seen: Ints = np.empty(0, np.int64)
        # The shift that the latest late samples would need and their line time with it, and those that were dropped.
        self._lagging: list[int] | None = None
        self._dropped = EMPTY

    @property
    def shift(self) -> int:
        return self._epoch_shifts[-1]

    @property
    def have_stepped(self) -> bool:
        return len(self._epoch_shifts) > 1 or bool(self.shifts.any())

    def stamp(self, time: int) -> int:
        """A line time as it is published."""
        return time - self._epoch_shifts[bisect_right(self._epoch_starts, time) - 1]

    def is_news(self, stream: Stream) -> Bools:
        return ~(stream.is_initial | self.is_reading[stream.tag])

    def remember(self, stamped: Stream, admitted: Stream) -> None:
        self._seen = np.concatenate([self._seen, _fingerprints(stamped)])[-_SAMPLES_RECOGNISED:]
        np.maximum.at(self._last_time, admitted.tag, admitted.sampled)

    def judge(self, held: Stream, newest: int, watermark: int, lag: int | None) -> Stream:
        """Samples in line time, less those that have no place. `lag` is given if the line is running now."""
        shifts = self.shifts[held.tag]
        if watermark == NEVER:
            held = structs.replace(
                held, sampled=np.where(self._stale_first_values(held, newest), NEVER, held.sampled)
            )
        if lag is not None:
            held, shifts = self._line_up(held, shifts, watermark, lag)
        wanted = ~self._strays(held, held.time + shifts, newest)
        held, shifts = held[wanted], shifts[wanted]
        self._follow_step_back(held, shifts, newest, watermark)
        news = self.is_news(held)
        reached = np.maximum.accumulate(np.where(news, held.time + shifts, newest))
        now = reached if lag is None else held.arrival - lag
        shifts = np.where(self.is_reading[held.tag], self._reading_shifts(held, now, lag is not None), shifts)
        self.shifts[held.tag[~held.is_initial]] = shifts[~held.is_initial]
        placed = held.shifted(shifts)
        unplaceable = self.is_reading[held.tag] & (placed.time > now + LARGE_STEP) & (lag is not None)
        self._count("far-future stamps", unplaceable)
        return self._place_late(held[~unplaceable], placed[~unplaceable], watermark)

    def snapshot(self) -> Plain:
        return {
            "shifts": self.shifts,
            "last_time": self._last_time,
            "epochs": [self._epoch_starts, self._epoch_shifts],
            "seen": self._seen,
            "lagging": self._lagging,
            "dropped": self._dropped.snapshot(),
        }

    def restore(self, state: Plain) -> None:
        self.shifts, self._last_time, self._seen = state["shifts"], state["last_time"], state["seen"]
        self._epoch_starts, self._epoch_shifts = state["epochs"]
        self._lagging, self._dropped = state["lagging"], Stream(**state["dropped"])

    def _line_up(self, held: Stream, shifts: Times, watermark: int, lag: int) -> tuple[Stream, Times]:
        """On a running line, finds the shift for each sample whose clock has stepped."""
        needed = held.arrival - lag - held.time
        news = self.is_news(held)
        off = news & ((shifts - needed > self._slack) | (held.time + shifts <= watermark))
        for known in self._known_shifts():
            fits = off & (np.abs(needed - known) <= self._slack)
            shifts[fits], off = known, off & ~fits
        ahead, behind = off & (shifts > needed), off & (shifts < needed)
        if ahead.any() and np.ptp(needed[ahead]) <= self._slack:
            shifts[ahead] = self._adopt(int(needed[ahead].min()), int(held.arrival[0]) - lag, lag)
        # A tag that is heard on time again was only late.
        last_on_time = np.full(len(self.shifts), -1)
        last_on_time[held.tag[news & ~off]] = np.flatnonzero(news & ~off)
        behind &= last_on_time[held.tag] < np.arange(len(held))
        lagging, dropped = self._lagging, self._dropped
        if not behind.any() or np.ptp(needed[behind]) > self._slack // 2 or self._are_repeats(held, behind):
            return held, shifts
        shift, since = int(needed[behind].min()), int(held.arrival[behind][0]) - lag
        again = bool(
            lagging
            and abs(lagging[0] - shift) <= self._slack // 4
            and self._last_time[held.tag[behind]].max() < lagging[1]
        )
        if not again and min(np.ptp(held.arrival[behind]), np.ptp(held.time[behind])) < self._slack // 2:
            self._lagging, self._dropped = [shift, since], EMPTY
            return held, shifts
        self._lagging, self._dropped = None, EMPTY
        shifts[behind] = shift = self._adopt(shift, lagging[1] if again and lagging else since, lag)
        dropped = dropped[(np.abs(dropped.arrival - lag - dropped.time - shift) <= self._slack) & again]
        dropped = structs.replace(dropped, arrival=np.full(len(dropped), held.arrival[0]))
        return join([dropped, held]), np.concatenate([np.full(len(dropped), shift), shifts])

    def _adopt(self, shift: int, since: int, lag: int) -> int:
        """Accepts a step. Published times follow it only if it brought the source nearer to the box's clock."""
        self._counts["clock steps"] += 1
        whole_zones = round(shift / _ZONE_GRAIN) * _ZONE_GRAIN
        if whole_zones and abs(shift - whole_zones) <= self._slack:
            shift = whole_zones
        if abs(lag + shift) < abs(lag + self.shift):
            self._begin_epoch(since - self._slack, shift)
        return shift

    def _strays(self, held: Stream, time: Times, newest: int) -> Bools:
        """The few samples whose stamps are far beyond all others, with nothing following on from them."""
        news = self.is_news(held)
        stamps = np.unique(np.append(time[news], newest))
        stamps = stamps[stamps > NEVER]
        strays = np.zeros(len(held), bool)
        if len(stamps) > 1:
            gaps = np.diff(stamps)
            last_sound = len(gaps) - 1 - int(gaps[::-1][:_MOST_STRAY_STAMPS].argmax())
            usual_gap = np.median(gaps[:last_sound]) if last_sound else 0
            limit, box_limit = stamps[last_sound], held.arrival[-1] + self.shift + DAY
            if news.any() and limit >= newest and gaps[last_sound] > max(_FAR, _FAR_FACTOR * usual_gap):
                abandoned = time[news][-1] <= limit or limit <= box_limit < stamps[last_sound + 1] - DAY
                strays = news & (time > limit) & abandoned
        self._count("far-future stamps", strays)
        return strays

    def _stale_first_values(self, held: Stream, newest: int) -> Bools:
        """A source may begin with each tag's last change, however old. That is how things stand, and not news."""
        news = self.is_news(held)
        stamps = np.unique(np.append(held.time[news], newest))
        gaps = np.diff(stamps[stamps > NEVER])
        leaps = np.flatnonzero(gaps > _FAR)
        if not len(leaps):
            return np.zeros(len(held), bool)
        later_gaps = gaps[leaps[-1] + 1 :]
        resumed = stamps[-1 - len(later_gaps)]
        stale: Bools = news & (held.time < resumed)
        is_live = abs(held.arrival[-1] - stamps[-1]) <= 2 * self._slack
        is_flowing = len(later_gaps) > 0 and gaps[leaps[-1]] > _FAR_FACTOR * np.median(later_gaps)
        once_each = len(np.unique(held.tag[stale])) == stale.sum()
        return stale if once_each and (is_live or is_flowing) else np.zeros(len(held), bool)

    def _follow_step_back(self, held: Stream, shifts: Times, newest: int, watermark: int) -> None:
        """Where stamps went back and carried on from there, shifts them to follow on from those before."""
        rows = np.flatnonzero(self.is_news(held))
        time = held.time[rows] + shifts[rows]
        went_back = (time <= watermark) | (time < self._previous_times(held.tag[rows], time) - LARGE_STEP)
        if not went_back.any():
            return
        first = int(went_back.argmax())
        reached, start = int(time[:first].max(initial=newest)), int(time[first:].min())
        rises = np.diff(np.unique(np.maximum.accumulate(time[first:])))
        overlap = np.zeros(len(held), bool)
        overlap[rows[first:]] = time[first:] <= reached
        if len(rises) < 2 or reached - time[first] < 10 * rises.max() or self._are_repeats(held, overlap):
            return
        step = -((start - reached - int(np.median(rises))) // self._grain) * self._grain
        self._counts["clock steps"] += 1
        shifts[rows[first] :] += step
        self.shifts += step
        self._begin_epoch(reached + 1, self.shift + step)

    def _previous_times(self, tags: Ints, time: Times) -> Times:
        """For each sample, the line time of its tag's sample before."""
        order = np.argsort(tags, kind="stable")
        previous = self._last_time[tags]
        follows = tags[order[1:]] == tags[order[:-1]]
        previous[order[1:][follows]] = time[order[:-1][follows]]
        return previous

    def _reading_shifts(self, held: Stream, now: Times, running: bool) -> Times:
        """A reading may be old, so it goes by the clock of its day, unless another clock makes it fresh."""
        shifts = np.full(len(held), self._epoch_shifts[0])
        for start, shift in zip(self._epoch_starts[1:], self._epoch_shifts[1:], strict=True):
            shifts[(held.time + shift >= start) & (held.time + shift <= now + LARGE_STEP)] = shift
        for known in self._known_shifts() if running else ():
            age = now - held.time - known
            shifts[(age >= -self._slack) & (age <= min(LARGE_STEP, abs(known - self.shift) // 2))] = known
        return shifts

    def _place_late(self, stamped: Stream, placed: Stream, watermark: int) -> Stream:
        """Late samples take effect now and in their own order, unless their tag has been heard from since."""
        late = self.is_news(placed) & (placed.time <= watermark)
        outdated = late & (placed.time <= self._last_time[placed.tag])
        self._count("late samples", late)
        if self._lagging and not len(self._dropped):
            self._dropped = stamped[outdated]
        time = placed.time.copy()
        time[late] = watermark + 1 + np.unique(time[late], return_inverse=True)[1]
        admitted = structs.replace(placed, time=time)[~outdated]
        self.remember(stamped, admitted)
        return admitted

    def _are_repeats(self, held: Stream, rows: Bools) -> bool:
        """Whether these samples were nearly all delivered before. After a step, a few may be so by chance."""
        prints = _fingerprints(held)
        seen = np.concatenate([self._seen, prints[: rows.argmax()]])
        return bool(np.isin(prints[rows], seen).mean() > 0.9)

    def _known_shifts(self) -> list[int]:
        return sorted({self.shift, *self.shifts[~self.is_reading].tolist()})

    def _begin_epoch(self, start: int, shift: int) -> None:
        start = max(start, self._epoch_starts[-1] + 1)
        self._epoch_starts = [NEVER, *[*self._epoch_starts[1:], start][1 - _EPOCHS_KEPT :]]
        self._epoch_shifts = [*self._epoch_shifts, shift][-_EPOCHS_KEPT:]

    def _count(self, what: str, rows: Bools) -> None:
        if rows.any():
            self._counts[what] += int(rows.sum())


def _fingerprints(stream: Stream) -> Ints:
    # Two large odd factors; the products wrap around.
    prints: Ints = (stream.time * 0x2545F4914F6CDD1D + stream.tag) * 0x5851F42D4C957F2D + stream.value.view(
        np.int64
    )
    return prints
