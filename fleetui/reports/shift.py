"""The shift at a glance: each slot's work, with its events and outages. Pure."""

from collections.abc import Callable, Sequence

from fleetui.model.event import Event
from fleetui.model.session import SessionRef
from fleetui.model.shift import Moment, slot_of
from fleetui.reports.incident import HITS, Outage

_FAILURES = ("run.failed", "agent.failed", "turn.abandoned")


def with_events(
    moments: list[Moment],
    events: Sequence[Event],
    outages: Sequence[Outage],
    is_wanted: Callable[[SessionRef], bool] | None,
) -> list[Moment]:
    """What is about no session stays, whichever sessions are wanted."""
    by_start = {moment.start: moment for moment in moments}
    for event in events:
        moment = by_start.get(slot_of(event.time))
        if moment and not (is_wanted and event.ref and not is_wanted(event.ref)):
            moment.events.append(event)
            if event.ref and event.kind in _FAILURES:
                moment.failed.add(event.ref)
    for moment in moments:
        moment.has_outage = any(
            outage.began < moment.end and (outage.ended or moment.start) >= moment.start
            for outage in outages
        )
        if is_wanted:
            for refs in (moment.working, moment.waiting, moment.failed):
                refs -= {ref for ref in refs if not is_wanted(ref)}
            moment.spent = {ref: cost for ref, cost in moment.spent.items() if is_wanted(ref)}
    return moments


def dropped_in(moment: Moment) -> set[SessionRef]:
    """One drop has several events, so sessions are counted."""
    return {event.ref for event in moment.events if event.ref and event.kind in HITS}
