"""Cuts a batch at places in tracking's order, such as where the line stopped."""

import msgspec

from koopline_edge.alarms.conditions import rows_of
from koopline_edge.alarms.trail import Passage
from koopline_edge.arrays import Ints
from koopline_edge.batches import Estimated, Exits, GivenUp, Readings, RunChange, Tracked


def first_order_at(tracked: Tracked, arrival: int) -> int:
    """The order of the first row to arrive then or later."""
    groups: list[Exits | Readings] = [*tracked.exits, *tracked.readings]
    orders = [order for group in groups for order in group.order[group.arrival >= arrival][:1].tolist()]
    others: list[GivenUp | RunChange] = [*tracked.given_up, *tracked.run_changes]
    orders += [row.order for row in others if row.arrival >= arrival]
    return min(orders, default=tracked.next_order)


def passages_between(passages: list[Passage], start: int, end: int) -> list[Passage]:
    cut = (rows_of(passage, _between(passage.order, start, end)) for passage in passages)
    return [passage for passage in cut if passage.part]


def estimates_between(estimated: Estimated, start: int, end: int, clock: int) -> Estimated:
    scored = [rows_of(group, _between(group.exits.order, start, end)) for group in estimated.scored]
    compared = [rows_of(group, _between(group.readings.order, start, end)) for group in estimated.compared]
    scored, compared = (
        [group for group in scored if group.exits.part],
        [group for group in compared if group.readings.part],
    )
    tracked = msgspec.structs.replace(
        estimated.tracked,
        exits=[group.exits for group in scored],
        readings=[group.readings for group in compared],
        given_up=[lost for lost in estimated.tracked.given_up if start <= lost.order < end],
        clock=clock,
        next_order=end,
    )
    return Estimated(tracked, scored, compared)


def _between(order: Ints, start: int, end: int) -> slice:
    return slice(*order.searchsorted((start, end)).tolist())
