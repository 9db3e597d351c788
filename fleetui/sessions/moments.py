"""What the sessions did and spent in each slot of the last hours, from the index."""

import time
from itertools import groupby

from fleetui.model import labels
from fleetui.model.session import SessionRef
from fleetui.model.shift import SLOT, Moment, slot_of
from fleetui.model.update import Overspend
from fleetui.observe.indexing.index import Index
from fleetui.observe.indexing.prices import Prices
from fleetui.observe.indexing.slots import THE_WATCH, SavedSlot
from fleetui.state.context import Context

_HOUR = 3_600
_REVIEW_EVERY = 5.0
_ENDS_BELOW = 0.9
"""Of the budget. Spending that hovers around it must not page again and again."""
_Costs = dict[int, float]
"""By the start of each slot."""


def moments(context: Context, index: Index, prices: Prices, seconds: int) -> list[Moment]:
    """One for each slot of this many seconds. The last is the one that is under way."""
    now, patience = time.time(), context.settings.stall_after
    first = slot_of(now) + SLOT - seconds
    found = {start: Moment(start, start + SLOT) for start in range(first, int(now) + 1, SLOT)}
    costs: dict[SessionRef, dict[tuple[str, str] | None, list[_Costs]]] = {}
    saved = index.slots.since(int(first - patience), context.store.identity)
    for _, group in groupby(saved, lambda slot: slot.path):
        slots, its_costs = list(group), _Costs()
        for slot, following in zip(slots, [*slots[1:], None], strict=True):
            if slot.usage is not None and slot.doing == "working":
                # It writes nothing while a long call runs.
                until = min(following.start if following else now, slot.start + SLOT + patience)
                for start in range(max(slot.start, first), int(min(until, now)), SLOT):
                    found[start].working.add(slot.ref)
            if (moment := found.get(slot.start)) and (cost := _take(moment, slot, prices)):
                its_costs[slot.start] = cost
        stream = None if slot.usage is None else slot.stream
        costs.setdefault(slot.ref, {}).setdefault(stream, []).append(its_costs)
    for ref, by_stream in costs.items():
        for start, cost in _counted_once(by_stream):
            found[start].spent[ref] = found[start].spent.get(ref, 0) + cost
    return list(found.values())


def _counted_once(
    by_stream: dict[tuple[str, str] | None, list[_Costs]],
) -> list[tuple[int, float]]:
    """Of each transcript, one copy. What was only seen in a row counts after those end."""
    seen = [pair for costs in by_stream.pop(None, ()) for pair in costs.items()]
    fullest = (max(copies, key=lambda costs: sum(costs.values())) for copies in by_stream.values())
    read = [pair for costs in fullest for pair in costs.items()]
    read_to = max((start for start, _ in read), default=0)
    return read + [(start, cost) for start, cost in seen if start > read_to]


def _take(moment: Moment, slot: SavedSlot, prices: Prices) -> float | None:
    """Returns what it cost."""
    moment.was_watched |= slot.ref == THE_WATCH
    if slot.doing:
        getattr(moment, slot.doing).add(slot.ref)
    if not slot.usage:
        return slot.cost
    moment.working.add(slot.ref)
    cost = prices.estimate(slot.usage, slot.model) if slot.cost is None else slot.cost
    moment.has_unpriced |= cost is None
    return cost


class HourlyBudget:
    """Says whether the last hour has cost more than `budget` allows."""

    def __init__(self, context: Context, index: Index, prices: Prices) -> None:
        self._context, self._index, self._prices = context, index, prices
        self._overspend: Overspend | None = None
        self._review_at = 0.0

    def overspend(self) -> Overspend | None:
        allowed = self._context.settings.budget.hour
        if allowed and time.monotonic() >= self._review_at:
            self._review_at = time.monotonic() + _REVIEW_EVERY
            hour = Moment.of(moments(self._context, self._index, self._prices, _HOUR))
            is_over = hour.total_spent > allowed * (_ENDS_BELOW if self._overspend else 1)
            self._overspend = _described(hour, allowed) if is_over else None
        return self._overspend


def _described(hour: Moment, allowed: float) -> Overspend:
    ref, most = max(hour.spent.items(), key=lambda pair: pair[1])
    total, budget, its = map(labels.dollars, (hour.total_spent, allowed, most))
    said = f"the last hour has cost {total}, and its budget is {budget}"
    return Overspend(f"{said}; {ref.harness} {ref.id} spent the most, {its}", ref)
