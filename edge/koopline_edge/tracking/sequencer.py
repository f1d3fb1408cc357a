"""Puts samples in the order of their source times, with a bounded wait for late ones.

The watermark is the line time up to which samples have been released. It reaches a sample's time `wait` after that
sample arrived. The wait runs on the box's clock, so it is the same however fast a history is played.
"""

from collections import Counter

import numpy as np
from msgspec import Struct, structs

from koopline_edge.arrays import Bools, Plain, Times
from koopline_edge.times import SECOND
from koopline_edge.tracking.clocks import LARGE_STEP, Clocks
from koopline_edge.tracking.deadlines import FOR_EVER
from koopline_edge.tracking.pace import Pace
from koopline_edge.tracking.register import NEVER
from koopline_edge.tracking.stream import EMPTY, Stream, join, run_starts

# The watermark moves at most this many times in one wait, so that a release has many samples to share its cost.
_STEPS_PER_WAIT = 20
_LEAST_QUIET = 5 * SECOND
# How long, and for how many samples, a history that is sent stage by stage is waited for.
_LONGEST_OPENING, _LARGEST_OPENING = 60 * SECOND, 2_000_000


class Release(Struct, frozen=True):
    """Samples in line-time order, and each line time that the watermark reached with the arrival when it did."""

    samples: Stream
    levels: list[int]
    arrivals: list[int]
    # Whether the source has ended, so that parts are to be settled without waiting for more.
    ending: bool = False


class _Survey(Struct, frozen=True):
    """How things stood as each of some samples arrived."""

    news: Bools
    newest: Times
    watermark: Times
    # The latest line time that the arrivals since the newest sample can account for.
    horizon: Times
    release: Times


class Sequencer:
    def __init__(
        self, is_reading: Bools, stage_tags: list[list[int]], wait: int, grain: int, counts: Counter[str]
    ) -> None:
        """`stage_tags` are the tags that tell of each stage with signals."""
        self._stage_tags = stage_tags
        self._wait, self._slack = wait, max(wait, SECOND)
        self._step = max(1, wait // _STEPS_PER_WAIT)
        self._quiet = max(_LEAST_QUIET, 2 * wait)
        self.clocks = Clocks(is_reading, self._slack, grain, counts)
        self._pace = Pace(self._slack)
        # Nothing is released before this arrival.
        self.due = FOR_EVER
        self._inbox: list[Stream] = []
        self._pending: list[Stream] = []
        # From a sample whose stamp does not fit, everything is held for one wait and then judged together.
        self._held: list[Stream] = []
        self._frozen_until = NEVER
        # The steps that the watermark has yet to take.
        self._levels = self._arrivals = EMPTY.time
        self._watermark = self._newest = self._newest_arrival = NEVER
        # The line time at which a source last went down.
        self._lost_at = NEVER

    def add(self, stream: Stream) -> None:
        self._inbox.append(stream)
        self.due = min(self.due, int(stream.arrival[0]) + self._wait)

    def release(self, arrival: int) -> Release | None:
        """What has waited long enough before `arrival`. There may be more, until `due` has passed it."""
        self._admit_inbox()
        # All that came before a judgement is played out first, as the judgement may shift the clock.
        if (
            self._held
            and arrival > self._frozen_until
            and not (self._arrivals[:1] < self._frozen_until).any()
        ):
            self._judge_held()
        steps = int(
            np.searchsorted(self._arrivals, min(arrival, self._frozen_until) if self._held else arrival)
        )
        levels, arrivals = self._levels[:steps].tolist(), self._arrivals[:steps].tolist()
        self._levels, self._arrivals = self._levels[steps:], self._arrivals[steps:]
        self.due = min([self._frozen_until if self._held else FOR_EVER, *self._arrivals[:1].tolist()])
        return Release(self._take(levels[-1]), levels, arrivals) if steps else None

    def release_in_silence(self, arrival: int, next_timer: int, least_advance: int) -> Release | None:
        """With no sample to move the watermark, moves it as far as is safe, if anything is waiting for it."""
        self._admit_inbox()
        if self._held or len(self._levels) or arrival <= self._frozen_until:
            return None
        lag = self._pace.lag
        if lag is not None and (abs(lag + self.clocks.shift) <= self._slack or self._pace.is_steady):
            level = arrival - self._wait - self._pace.longest_usual_lag
        elif arrival - self._newest_arrival <= self._quiet:
            return None
        elif self._pace.is_fast:
            # A reading may be the first sign of a source that is about to go on.
            just_came = self._pending and arrival - join(self._pending).arrival.min() <= self._wait
            return None if just_came else self._end(arrival)
        else:
            level = self._newest + least_advance
        level = max(level, self._watermark)
        if min([next_timer, *(int(stream.time.min()) for stream in self._pending)]) > level:
            return None
        return Release(self._take(level), [level], [arrival])

    def release_all(self, arrival: int) -> Release:
        self._admit_inbox()
        while self._held:
            self._judge_held()
        self._levels = self._arrivals = EMPTY.time
        return self._end(arrival)

    def restart(self, arrival: int) -> None:
        """Gives a broker time to deliver what it has queued."""
        self._admit_inbox()
        self._freeze(NEVER, arrival + self._quiet)

    def samples(self) -> Stream:
        return join([*self._inbox, *self._held, *self._pending])

    def snapshot(self) -> Plain:
        return {
            "clocks": self.clocks.snapshot(),
            "pace": self._pace.snapshot(),
            "inbox": join(self._inbox).snapshot(),
            "held": join(self._held).snapshot(),
            "pending": join(self._pending).snapshot(),
            "steps": [self._levels, self._arrivals],
            "frozen_until": self._frozen_until,
            "watermark": self._watermark,
            "newest": [self._newest, self._newest_arrival],
            "lost_at": self._lost_at,
        }

    def restore(self, state: Plain) -> None:
        self.clocks.restore(state["clocks"])
        self._pace.restore(state["pace"])
        self._inbox, self._held, self._pending = (
            [Stream(**state[name])] if len(state[name]["time"]) else []
            for name in ("inbox", "held", "pending")
        )
        self._levels, self._arrivals = state["steps"]
        self._frozen_until, self._watermark, self._lost_at = (
            state["frozen_until"],
            state["watermark"],
            state["lost_at"],
        )
        self._newest, self._newest_arrival = state["newest"]
        self.due = NEVER

    def _admit_inbox(self) -> None:
        """Up to the end of the first hold, after which nothing can be placed until that has been judged."""
        stream, self._inbox = join(self._inbox), []
        if len(stream) and not self._held:
            stream = stream[self._admit_those_that_fit(stream) :]
            if len(stream):
                self._freeze(int(stream.arrival[0]), int(stream.arrival[0]) + self._wait)
        within = int(np.searchsorted(stream.arrival, self._frozen_until, "right"))
        if within:
            self._held.append(stream[:within])
        if within < len(stream):
            self._inbox.append(stream[within:])

    def _admit_those_that_fit(self, stamped: Stream) -> int:
        placed = stamped.shifted(self.clocks.shifts[stamped.tag])
        survey, time = self._survey(placed), placed.time
        behind = survey.news & ((time <= survey.watermark) | (time < survey.newest - LARGE_STEP))
        # The first stamps have nothing to fit, and are judged against each other.
        behind |= survey.news & (survey.newest == NEVER)
        if self.clocks.have_stepped:
            behind |= ~survey.news & (time < survey.horizon - 2 * self._slack)
        doubted = (behind | (time > survey.horizon)) & ~placed.is_initial
        count = int(doubted.argmax()) if doubted.any() else len(placed)
        if count < len(placed):
            stamped, placed = stamped[:count], placed[:count]
            survey = _Survey(*(column[:count] for column in structs.astuple(survey)))
        self.clocks.remember(stamped, placed)
        self._admit(placed, survey)
        return count

    def _judge_held(self) -> None:
        held, self._held = join(self._held), []
        if self._watermark == NEVER and self._awaits_a_stage(held):
            self._held = [held]
            self._freeze(NEVER, self._frozen_until + self._slack)
            self._admit_inbox()
            return
        lag = self._pace.lag if self._pace.is_steady else None
        placed = self.clocks.judge(held, self._newest, self._watermark, lag)
        self._admit(placed, self._survey(placed))
        self._admit_inbox()

    def _awaits_a_stage(self, held: Stream) -> bool:
        """Whether these first samples are a history that is still coming in, with one stage far behind another."""
        news = held[self.clocks.is_news(held)]
        recent = news.time[news.arrival > self._frozen_until - self._slack]
        if not len(recent) or len(news) > _LARGEST_OPENING or np.ptp(news.arrival) > _LONGEST_OPENING:
            return False
        reached = np.full(len(self.clocks.shifts), NEVER)
        np.maximum.at(reached, news.tag, news.time)
        # A stage has caught up if it is no further behind than the history moves in a tenth of the wait.
        moved = np.ptp(recent)
        behind = any(reached[tags].max() < reached.max() - moved // 10 for tags in self._stage_tags)
        return behind and bool(moved > 2 * self._slack)

    def _survey(self, stream: Stream) -> _Survey:
        news = self.clocks.is_news(stream)
        newest = np.maximum.accumulate(np.append(self._newest, np.where(news, stream.time, NEVER)))
        advances = np.where(newest[1:] > newest[:-1], stream.arrival, NEVER)
        since = np.maximum.accumulate(np.append(self._newest_arrival, advances))[:-1]
        release = np.maximum(-(-(stream.arrival + self._wait) // self._step) * self._step, self._frozen_until)
        levels = np.maximum(np.concatenate([[NEVER], self._levels, newest[1:]]), self._watermark)
        watermark = levels[np.searchsorted(np.concatenate([self._arrivals, release]), stream.arrival)]
        return _Survey(
            news, newest[:-1], watermark, newest[:-1] + (stream.arrival - since) + self._slack, release
        )

    def _admit(self, stream: Stream, survey: _Survey) -> None:
        if not len(stream):
            return
        time = np.maximum(stream.time, survey.watermark + 1)
        if (initial := stream.is_initial).any():
            time[initial] = self._initial_times(stream, survey)[initial]
        self._pending.append(structs.replace(stream, time=time))
        advances = np.flatnonzero(survey.news & (time > survey.newest))
        if len(advances):
            arrival, time, release = stream.arrival[advances], time[advances], survey.release[advances]
            starts = run_starts(release)
            self._pace.observe(release, starts, arrival, time)
            self._levels = np.concatenate([self._levels, np.maximum.reduceat(time, starts)])
            self._arrivals = np.concatenate([self._arrivals, release[starts]])
            self._newest, self._newest_arrival = int(time[-1]), int(arrival[-1])

    def _initial_times(self, stream: Stream, survey: _Survey) -> Times:
        """An initial value holds from its stamp if that is plausible, and else from now. Losing a source has none."""
        now = np.maximum(survey.newest, survey.watermark) + 1
        plausible = (stream.time <= survey.horizon) & (survey.newest > NEVER)
        time = np.where(plausible, np.maximum(stream.time, survey.watermark + 1), now)
        lost = stream.is_initial & ~plausible & np.isinf(stream.value)
        lost_at = np.maximum.accumulate(np.where(lost, time, self._lost_at))
        self._lost_at = int(lost_at[-1])
        return np.maximum(time, lost_at)

    def _freeze(self, start: int, end: int) -> None:
        """Holds the watermark still between two arrivals."""
        self._frozen_until = end = max(end, self._frozen_until)
        self._arrivals = np.where(self._arrivals >= start, np.maximum(self._arrivals, end), self._arrivals)

    def _end(self, arrival: int) -> Release:
        """The watermark stays at the newest sample, as the source may yet go on from there."""
        watermark = max(self._watermark, self._newest)
        samples = self._take(FOR_EVER)
        self._watermark = watermark
        return Release(samples, [watermark], [arrival], ending=True)

    def _take(self, level: int) -> Stream:
        self._watermark = max(self._watermark, level)
        pending = join(self._pending)
        pending = pending[np.argsort(pending.time, kind="stable")]
        count = int(np.searchsorted(pending.time, self._watermark, "right"))
        self._pending = [pending[count:]] if count < len(pending) else []
        return pending[:count]
