"""Makes each reading count once, and never before its part has left the stage."""

from collections import OrderedDict

import numpy as np
from msgspec import Struct, structs

from koopline_edge.arrays import Floats, Plain
from koopline_edge.times import SECOND
from koopline_edge.tracking.output import Output
from koopline_edge.tracking.packing import pack_numbers, pack_rows, unpack_numbers, unpack_rows
from koopline_edge.tracking.register import NEVER, Register

# Duplicates and corrections are recognised among this many of the latest sets of readings.
_READINGS_KEPT = 20_000
_EARLY_PER_STAGE = 10
# A reading may carry an earlier time than its part's first signals by this much.
_SLACK = 600 * SECOND


class _Early(Struct):
    """Readings that came before their part did."""

    stage: int
    time: int
    values: Floats


class Gauges:
    def __init__(self, register: Register, output: Output, most_unknown: int) -> None:
        self._register = register
        self._output = output
        self._stages = len(register.left)
        self._most_unknown = most_unknown
        self.unknown: OrderedDict[str, list[_Early]] = OrderedDict()
        # These are keyed by serial × stages + stage.
        self.held: set[int] = set()
        self._values: OrderedDict[int, Floats] = OrderedDict()
        self._times: dict[int, int] = {}
        self._replaced: dict[int, Floats] = {}

    def read_by_id(self, stage: int, part: str, time: int, arrival: int, values: Floats) -> None:
        register = self._register
        serial = register.find(part)
        if serial is None:
            self.keep_for_next_pass(stage, part, time, values)
            return
        if time < register.entered[serial - register.first]:
            begun = (
                each for each in register.passes(serial) if register.entered[each - register.first] <= time
            )
            serial = next(begun, serial)
        self.read(stage, serial, time, arrival, values)

    def read(self, stage: int, serial: int, time: int, arrival: int, values: Floats) -> None:
        """`values` has NaN where nothing was read."""
        register = self._register
        place = serial - register.first
        if serial < register.oldest or (
            register.next_stage[place] > stage and register.left[stage][place] == NEVER
        ):
            self._output.counts["readings without a part"] += 1
            return
        key = serial * self._stages + stage
        replaces = None
        if key in self._values:
            news = self._news(key, time, values)
            if news is None:
                return
            values, replaces = news
        else:
            self._values[key], self._times[key] = values, time
        if register.next_stage[place] > stage:
            left = register.left[stage][place]
            self._output.reading(stage, serial, register.ids[place], left, arrival, values, replaces)
        else:
            self.held.add(key)
        if len(self._values) > _READINGS_KEPT + len(self.held):
            self._forget_one()

    def keep_for_next_pass(self, stage: int, part: str, time: int, values: Floats) -> None:
        waiting = self.unknown.setdefault(part, [])
        waiting.append(_Early(stage, time, values))
        if len(waiting) > _EARLY_PER_STAGE * self._stages:
            del waiting[0]
            self._output.counts["readings without a part"] += 1
        if len(self.unknown) > self._most_unknown:
            self._output.counts["readings without a part"] += len(self.unknown.popitem(last=False)[1])

    def claim(self, part: str, serial: int, time: int, arrival: int) -> None:
        """Hands a new part the readings that named it before it came."""
        for early in self.unknown.pop(part, ()):
            if early.time >= time - _SLACK:
                self.read(early.stage, serial, early.time, arrival, early.values)
            else:
                self._output.counts["readings without a part"] += 1

    def release(self, stage: int, serial: int, part: str, time: int, arrival: int) -> None:
        key = serial * self._stages + stage
        if key in self.held:
            self.held.remove(key)
            self._output.reading(stage, serial, part, time, arrival, self._values[key], None)

    def drop(self, serial: int, stages: range) -> None:
        for key in self.held.intersection(serial * self._stages + stage for stage in stages):
            self.held.remove(key)
            self._output.counts["readings without a part"] += 1

    def snapshot(self) -> Plain:
        return {
            "unknown": {part: list(map(structs.asdict, early)) for part, early in self.unknown.items()},
            "held": sorted(self.held),
            "values": pack_rows(self._values),
            "times": pack_numbers(self._times),
            "replaced": pack_rows(self._replaced),
        }

    def restore(self, state: Plain) -> None:
        unknown = state["unknown"].items()
        self.unknown = OrderedDict((part, [_Early(**each) for each in early]) for part, early in unknown)
        self.held = set(state["held"])
        self._values = unpack_rows(state["values"])
        self._times = dict(unpack_numbers(state["times"]))
        self._replaced = dict(unpack_rows(state["replaced"]))

    def _news(self, key: int, time: int, values: Floats) -> tuple[Floats, Floats] | None:
        """What a further message adds to a part's readings or corrects in them, and the values corrected."""
        known, known_time = self._values[key], self._times[key]
        replaced = self._replaced.get(key, np.nan)
        changed = ~np.isnan(values) & (values != known)
        if time < known_time:
            changed &= np.isnan(known)
        elif time == known_time:
            # The message that a correction replaced may be delivered again.
            changed &= values != replaced
        if not changed.any():
            self._output.counts["duplicates"] += 1
            return None
        replaces = np.where(changed, known, np.nan)
        self._values[key], self._times[key] = np.where(changed, values, known), max(time, known_time)
        if not np.isnan(replaces).all():
            self._replaced[key] = np.where(changed, known, replaced)
        return np.where(changed, values, np.nan), replaces

    def _forget_one(self) -> None:
        while (key := next(iter(self._values))) in self.held:
            self._values.move_to_end(key)
        del self._values[key], self._times[key]
        self._replaced.pop(key, None)
