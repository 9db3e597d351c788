"""The last hours, in slots of five minutes."""

from collections.abc import Sequence
from typing import Literal

from msgspec import Struct

from fleetui.model.event import Event
from fleetui.model.session import SessionRef

SLOT = 300
KEPT_FOR = 86_400
Doing = Literal["working", "waiting", "failed"]


def slot_of(when: float) -> int:
    return int(when // SLOT * SLOT)


class Moment(Struct):
    """One slot, or several together. An agent counts if it did so at any time in them."""

    start: int
    end: int
    working: set[SessionRef] = set()
    waiting: set[SessionRef] = set()
    failed: set[SessionRef] = set()
    spent: dict[SessionRef, float] = {}
    has_unpriced: bool = False
    """Some tokens have no known price, and are left out of `spent`."""
    was_watched: bool = False
    """If not, nothing is known of who waited, nor of outages."""
    has_outage: bool = False
    events: list[Event] = []

    @property
    def total_spent(self) -> float:
        return sum(self.spent.values())

    @classmethod
    def of(cls, moments: Sequence["Moment"]) -> "Moment":
        whole = cls(moments[0].start, moments[-1].end)
        for moment in moments:
            whole.working |= moment.working
            whole.waiting |= moment.waiting
            whole.failed |= moment.failed
            for ref, spent in moment.spent.items():
                whole.spent[ref] = whole.spent.get(ref, 0) + spent
            whole.has_unpriced |= moment.has_unpriced
            whole.was_watched |= moment.was_watched
            whole.has_outage |= moment.has_outage
            whole.events += moment.events
        return whole
