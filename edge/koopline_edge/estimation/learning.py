"""Feeds one stage's readings to its filters: pooled when they are dense, and taken back when corrected."""

from collections import deque
from typing import NamedTuple

import numpy as np
from msgspec.structs import asdict, replace

from koopline_edge.arrays import Bools, Floats, Ints, Plain
from koopline_edge.estimation import drift
from koopline_edge.estimation.drift import Belief, Dynamics, Observation
from koopline_edge.estimation.timeline import Timeline

NO_PRODUCT = -1.0
MAX_PRODUCTS = 1000
# A corrected reading is taken back exactly if it is among this many latest updates. An older one has faded.
REVISABLE_UPDATES = 64
# Once this many readings have come at most DENSE_GAP parts apart, the filters are updated once in POOL parts.
READINGS_BEFORE_POOLING = 256
DENSE_GAP = 4
POOL = 16


class Pool(NamedTuple):
    """Rows of readings that took effect together, counted from the first that waited from the batch before."""

    start: int
    end: int
    order: int


class _Update(NamedTuple):
    belief: Belief
    offset: Floats
    seen: Observation


class Learner:
    def __init__(self, dynamics: Dynamics, belief: Belief, may_pool: bool) -> None:
        self._dynamics = dynamics
        self._may_pool = may_pool
        self._first_offset = drift.first_offset(dynamics)
        self._updates: deque[_Update] = deque(maxlen=REVISABLE_UPDATES)
        self._credit = float(READINGS_BEFORE_POOLING)
        self._newest = 0.0
        nothing = np.empty((0, len(dynamics.noise)))
        self._waiting = Observation(np.empty(0), NO_PRODUCT, nothing, nothing, nothing)
        self._changed_offsets: list[Timeline] = []
        self._adopt(belief, {})

    def _adopt(self, belief: Belief, offsets: dict[float, Floats]) -> None:
        self.belief = belief
        self.outlook = Timeline(drift.outlook(belief))
        self._offsets = {product: Timeline(offset) for product, offset in offsets.items()}

    def offsets_at(self, orders: Ints, products: Floats) -> Floats:
        """[field, row, quality index], with one row for all where they are alike."""
        distinct = set(products.tolist())
        if len(distinct) == 1:
            return self._offset_at(distinct.pop(), orders).swapaxes(0, 1)
        offsets = np.empty((len(orders), *self._first_offset.shape))
        for product in distinct:
            rows = products == product
            offsets[rows] = self._offset_at(product, orders[rows])
        return offsets.swapaxes(0, 1)

    def settle(self) -> None:
        self.outlook.settle()
        while self._changed_offsets:
            self._changed_offsets.pop().settle()

    def learn(
        self, orders: Ints, products: Floats, new: Observation, corrects: Bools
    ) -> tuple[list[Pool], Bools]:
        """Takes a batch's readings. `corrects` marks those that replace an earlier reading of the same part.

        Returns the updates made, and which readings came while the filters were pooling.
        """
        waiting, held = self._waiting, len(self._waiting.serials)
        rows = Observation(
            np.concatenate([waiting.serials, new.serials]),
            NO_PRODUCT,
            np.concatenate([waiting.errors, np.where(corrects, np.nan, new.errors)]),
            np.concatenate([waiting.expected, new.expected]),
            np.concatenate([waiting.doubts, new.doubts]),
        )
        serials, product_of = rows.serials.tolist(), [waiting.product] * held + products.tolist()
        has_news = (~np.isnan(rows.errors)).sum(axis=1).tolist()
        revising = set(corrects.nonzero()[0].tolist())
        pools: list[Pool] = []
        pooling = []
        start = 0

        def take(end: int, order: int) -> int:
            self._apply(_rows(rows, start, end, product_of[start]), order)
            pools.append(Pool(start, end, order))
            return end

        for row, order in enumerate(orders.tolist(), held):
            revises = row - held in revising
            apart = abs(serials[row] - serials[start]) > 2 * POOL or product_of[row] != product_of[start]
            if start < row and (apart or revises or not has_news[row]):
                start = take(row, order)
            if revises:
                self._revise(serials[row], new.errors[row - held], corrects[row - held], order)
            if not has_news[row]:
                start = row + 1
            elif self._is_due(serials[row]) or row - start >= 2 * POOL:
                start = take(row + 1, order)
            pooling.append(self._credit < 1)
        self._waiting = _rows(rows, start, len(serials), product_of[-1])
        return pools, np.array(pooling)

    @property
    def waiting(self) -> int:
        return len(self._waiting.serials)

    def snapshot(self) -> Plain:
        # The state before the revisable updates, from which `restore` works them out again.
        offsets = {product: offset.latest for product, offset in self._offsets.items()}
        offsets |= {past.seen.product: past.offset for past in reversed(self._updates)}
        return {
            "belief": asdict(self._updates[0].belief if self._updates else self.belief),
            "offsets": offsets,
            "updates": [asdict(past.seen) for past in self._updates],
            "waiting": asdict(self._waiting),
            "credit": self._credit,
            "newest": self._newest,
        }

    def restore(self, state: Plain) -> None:
        self._adopt(Belief(**state["belief"]), state["offsets"])
        self._updates.clear()
        for seen in state["updates"]:
            self._apply(Observation(**seen), 0)
        self.settle()
        self._waiting = Observation(**state["waiting"])
        self._credit, self._newest = state["credit"], state["newest"]

    def _offset_at(self, product: float, orders: Ints) -> Floats:
        return self._offsets[product].at(orders) if product in self._offsets else self._first_offset[None]

    def _is_due(self, serial: float) -> bool:
        if not self._may_pool:
            return True
        if serial > self._newest:
            gap = serial - self._newest
            self._credit = min(
                self._credit + (gap / POOL if gap <= DENSE_GAP else 2), READINGS_BEFORE_POOLING
            )
            self._newest = serial
        due = self._credit >= 1
        self._credit -= due
        return due

    def _apply(self, seen: Observation, order: int) -> None:
        known = self._offsets.get(seen.product)
        offset = known.latest if known else self._first_offset
        self._updates.append(_Update(self.belief, offset, seen))
        self.belief, offset = drift.update(self._dynamics, self.belief, offset, seen)
        self.outlook.change(order, drift.outlook(self.belief))
        self._set_offset(seen.product, offset, order)

    def _set_offset(self, product: float, offset: Floats, order: int) -> None:
        if product not in self._offsets:
            if len(self._offsets) >= MAX_PRODUCTS:
                return
            self._offsets[product] = Timeline(self._first_offset)
        self._offsets[product].change(order, offset)
        self._changed_offsets.append(self._offsets[product])

    def _revise(self, serial: float, errors: Floats, columns: Bools, order: int) -> None:
        """Goes back to before the part was first read, and takes everything since again with the new values."""
        depths = [
            depth for depth, past in enumerate(reversed(self._updates), 1) if serial in past.seen.serials
        ]
        undone = [self._updates.pop() for _ in range(max(depths, default=0))]
        for past in undone:
            self.belief = past.belief
            self._set_offset(past.seen.product, past.offset, order)
        for past in reversed(undone):
            seen = past.seen
            wrong = (seen.serials == serial)[:, None] & columns & ~np.isnan(seen.errors)
            self._apply(replace(seen, errors=np.where(wrong, errors, seen.errors)), order)


def _rows(rows: Observation, start: int, end: int, product: float) -> Observation:
    # Copies, so that what is kept does not hold on to a whole batch.
    errors, expected, doubts = np.array(
        [rows.errors[start:end], rows.expected[start:end], rows.doubts[start:end]]
    )
    return Observation(rows.serials[start:end].copy(), product, errors, expected, doubts)
