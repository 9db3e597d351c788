"""The incident report, put together from events and from how things stand now. Pure."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Literal

from msgspec import Struct

from fleetui.model.event import Event, EventKind
from fleetui.model.session import Mirror, Session, SessionRef
from fleetui.model.update import Alert, Health

OutageKind = Literal["store", "writes", "fleet"]
_BEGINS_AND_ENDS: dict[OutageKind, tuple[EventKind, EventKind]] = {
    "store": ("store.down", "store.up"),
    "writes": ("store.read_only", "store.writable"),
    "fleet": ("fleet.down", "fleet.up"),
}
OUTAGE_EVENTS = [kind for pair in _BEGINS_AND_ENDS.values() for kind in pair]
_OTHER_INCIDENTS = (
    *("store.lost", "repair.flood", "host.silent", "rescue.failed"),
    *("agent.failed", "agent.runaway"),
)
HITS = ("mirror.error", "mirror.dropped", "mirror.lost")
_REPAIRS = ("mirror.repaired", "mirror.delivered")
_RECORDED_WITHIN = 60
SESSION_EVENTS = (*HITS, *_REPAIRS, "mirror.healed")


class Outage(Struct, kw_only=True):
    """A time in which some host could not read or write the store, or reach the fleet's server."""

    of: OutageKind
    began: float
    ended: float | None = None
    cause: str
    hosts: list[str]
    """Those that saw it."""


class HitTurn(Struct, kw_only=True):
    """A turn that a resume would have forgotten. Its words are there only if asked for."""

    number: int | None
    answered_at: float
    prompt: str | None = None
    reply: str | None = None


class Drop(Struct, kw_only=True):
    """One spell in which the store lacked some of a session."""

    dropped_at: float
    """When it was first reported or found."""
    cause: str
    turns: list[HitTurn] = []
    is_lost: bool = False
    """Some of it was in no copy."""
    healed_at: float | None = None
    healed_by: str | None = None
    """None if it healed with no repair, as when a late batch lands."""


class HitSession(Struct, kw_only=True):
    """A session that had a drop, and how it stands now."""

    harness: str
    id: str
    host: str
    ticket: str | None = None
    title: str | None = None
    drops: list[Drop]
    mirror: Mirror | None = None
    """None if the session has been removed."""
    forgets: int | None = None
    acknowledged: bool = False

    @property
    def ref(self) -> SessionRef:
        return SessionRef(self.harness, self.id)


class IncidentReport(Struct, kw_only=True):
    """What went wrong in a period, and what still needs a person."""

    since: float
    until: float
    outages: list[Outage]
    incidents: list[Event]
    """Trouble other than outages and drops."""
    sessions: list[HitSession]
    open: list[Alert]
    notes: list[str]
    """What the report could not see."""


def outages(events: Sequence[Event], since: float, health: Health) -> list[Outage]:
    """`events` may begin before `since`. What several hosts saw at once is one outage."""
    is_down = {"store": bool(health.store_error), "fleet": bool(health.fleet_error)}
    is_down["store"] |= any(host.store_error for host in health.hosts if host.status == "up")
    is_down["writes"] = any(one.kind == "store.read_only" for one in health.all_incidents)
    found = []
    for kind, (begins, ends) in _BEGINS_AND_ENDS.items():
        spells: list[Outage] = []
        open_on: dict[str, Outage] = {}
        last_up = None
        for event in events:
            if event.kind == begins and event.host not in open_on:
                spell = Outage(of=kind, began=event.time, cause=event.detail, hosts=[event.host])
                spells.append(open_on.setdefault(event.host, spell))
            elif event.kind == ends and event.host in open_on:
                open_on.pop(event.host).ended = last_up = event.time
        for spell in () if is_down[kind] else open_on.values():  # Its host has since gone.
            spell.ended = max(spell.began, last_up or 0)
        found += _merged(spells)
    return sorted((one for one in found if (one.ended or since) >= since), key=lambda o: o.began)


def _merged(spells: Sequence[Outage]) -> list[Outage]:
    merged: list[Outage] = []
    for spell in spells:
        if merged and ((last := merged[-1]).ended is None or spell.began <= last.ended):
            last.ended = last.ended and spell.ended and max(last.ended, spell.ended)
            last.hosts = sorted({*last.hosts, *spell.hosts})
        else:
            merged.append(spell)
    return merged


def other_incidents(events: Iterable[Event], since: float) -> list[Event]:
    return [event for event in events if event.kind in _OTHER_INCIDENTS and event.time >= since]


def hit_sessions(
    histories: Mapping[SessionRef, Sequence[Event]],
    rows: Mapping[SessionRef, Session],
    since: float,
) -> list[HitSession]:
    """`histories` has each session's events, oldest first, also from before `since`."""
    sessions = []
    for ref, events in histories.items():
        row = rows.get(ref)
        drops = [drop for drop in _drops(events) if (drop.healed_at or since) >= since]
        if drops:
            hit = HitSession(harness=ref.harness, id=ref.id, host=events[0].host, drops=drops)
            if row:
                hit.host, hit.ticket = row.writer_host or row.host, row.ticket
                hit.mirror, hit.forgets, hit.acknowledged = (
                    row.mirror,
                    row.forgets,
                    row.acknowledged,
                )
            sessions.append(hit)
    return sorted(sessions, key=lambda hit: hit.drops[0].dropped_at)


def _drops(events: Iterable[Event]) -> list[Drop]:
    """A repair and the look that finds it done are recorded apart, in either order."""
    drops: list[Drop] = []
    for event in events:
        is_open = bool(drops) and drops[-1].healed_at is None
        if event.kind not in SESSION_EVENTS:
            continue
        is_apart = not drops or event.time > (drops[-1].healed_at or 0) + _RECORDED_WITHIN
        if not is_open and (event.kind in HITS or is_apart):
            if event.kind == "mirror.healed":
                continue
            drops.append(Drop(dropped_at=event.time, cause=event.detail))
        drop = drops[-1]
        drop.is_lost |= event.kind == "mirror.lost"
        known = {turn.answered_at for turn in drop.turns}
        drop.turns += (
            HitTurn(number=turn.number or None, answered_at=turn.answered_at)
            for turn in event.turns
            if turn.answered_at not in known
        )
        if event.kind not in HITS:
            if event.kind == "mirror.healed" or not drop.is_lost:  # A repair may leave a loss.
                drop.healed_at = drop.healed_at or event.time
            drop.healed_by = drop.healed_by or event.actor
    return drops
