"""The lines of the list: which sessions show, and in what order. A change costs a bisection."""

import os
from bisect import bisect_left, insort
from collections import Counter, deque
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from fleetui.model import labels
from fleetui.model.event import Event
from fleetui.model.filters import Filter
from fleetui.model.message import Match
from fleetui.model.session import Session, SessionRef, urgency
from fleetui.model.update import Activity, Update
from fleetui.tui.totals import Totals

EVENTS_KEPT = 300

ORDERS: dict[str, Callable[[Session], tuple[Any, ...]]] = {
    "urgency": urgency,
    "latest write": lambda one: (-(one.updated_at or 0),),
    "worktree": lambda one: (labels.place_label(one).casefold(), -(one.updated_at or 0)),
    "title": lambda one: (not one.title, (one.title or "").casefold()),
    "cost": lambda one: (-(one.cost_usd or 0),),
    "tokens": lambda one: (-(one.tokens.total if one.tokens else 0),),
}
GROUPINGS: dict[str, Callable[[Session], str | None]] = {
    "repository": lambda one: os.path.basename(one.repo or one.cwd or ""),
    "host": lambda one: one.host,
    "ticket": lambda one: one.ticket,
    "harness": lambda one: one.harness,
}
UNGROUPED = "\U0010ffff"
"""The group of sessions that have no repository or ticket. It sorts last."""
_HEADING, _MATCH, _HIT = range(3)


class Line(NamedTuple):
    """Lines sort into the order in which they are drawn."""

    group: str
    tier: int = _HEADING
    key: tuple[Any, ...] = ()
    ref: SessionRef | None = None
    """None for a group's heading."""


class Roster:
    def __init__(self) -> None:
        self.sessions: dict[SessionRef, Session] = {}
        self.activity: dict[SessionRef, Activity | None] = {}
        self.events: deque[Event] = deque(maxlen=EVENTS_KEPT)
        self.matches: dict[SessionRef, Match] = {}
        """Where the words of the filter were said, for the rows that have been in view."""
        self.totals = Totals()
        self.hosts: Counter[str] = Counter()
        self.lines: list[Line] = []
        self.groups: dict[str, Totals] = {}
        self.order = "urgency"
        self.grouping: str | None = None
        self.filter: Filter | None = None
        self.hits: dict[SessionRef, int] = {}
        """The rank of each session in which the filter's words were said."""
        self.revision = 0
        self._places: dict[SessionRef, Line] = {}
        """Where each session would be with no filter."""
        self._shown: dict[SessionRef, Line] = {}

    @property
    def shown(self) -> list[Session]:
        return [self.sessions[line.ref] for line in self.lines if line.ref]

    @property
    def shown_count(self) -> int:
        return len(self._shown)

    def position(self, ref: SessionRef | None) -> int | None:
        line = self._shown.get(ref) if ref else None
        return bisect_left(self.lines, line) if line else None

    def in_order(self, refs: Iterable[SessionRef]) -> list[Session]:
        return [self.sessions[ref] for ref in sorted(refs, key=self._places.__getitem__)]

    def group_of(self, ref: SessionRef) -> Totals | None:
        return self.groups.get(self._places[ref].group) if ref in self._places else None

    def take(self, update: Update) -> None:
        self.events.extend(update.events)
        self.activity |= update.activity
        self.revision += bool(update.changed or update.removed)
        for ref in update.removed:
            self._remove(ref)
        for session in update.changed:
            ref = session.ref
            self._remove(ref)
            self.sessions[ref] = session
            self._places[ref] = self._place(session)
            self.totals.count(session)
            self.hosts[session.host] += 1
            if line := self._admit(self._places[ref], session):
                self._shown[ref] = line
                insort(self.lines, line)
                self._join_group(line, session)
        self.hosts = +self.hosts

    def arrange(self, order: str, grouping: str | None) -> None:
        self.order, self.grouping = order, grouping
        self._places = {ref: self._place(session) for ref, session in self.sessions.items()}
        self._rebuild()

    def narrow(self, wanted: Filter | None, hits: Iterable[SessionRef] = ()) -> None:
        """Show the rows that match, and after them the `hits` of a search, best first."""
        self.filter = wanted
        self.hits = {ref: rank for rank, ref in enumerate(hits)}
        self._rebuild()

    def _rebuild(self) -> None:
        # Kept in order, the places make the next rebuild's sort a single pass.
        lines = sorted(self._places.values())
        self._places = {line.ref: line for line in lines if line.ref}
        sessions, admit = self.sessions, self._admit
        self._shown = {
            ref: line
            for ref, place in self._places.items()
            if (line := admit(place, sessions[ref]))
        }
        self.lines, self.groups = sorted(self._shown.values()), {}
        if self.grouping:
            for ref, line in self._shown.items():
                self._join_group(line, sessions[ref])

    def _place(self, session: Session) -> Line:
        group = (GROUPINGS[self.grouping](session) or UNGROUPED) if self.grouping else ""
        return Line(group, _MATCH, ORDERS[self.order](session), session.ref)

    def _admit(self, place: Line, session: Session) -> Line | None:
        if self.filter is None:
            return place
        if place.ref in self.hits and self.filter.admits(session):
            return Line(place.group, _HIT, (self.hits[place.ref],), place.ref)
        return place if self.filter.matches(session) else None

    def _join_group(self, line: Line, session: Session) -> None:
        if not self.grouping:
            return
        if line.group not in self.groups:
            self.groups[line.group] = Totals()
            insort(self.lines, Line(line.group))
        self.groups[line.group].count(session)

    def _remove(self, ref: SessionRef) -> None:
        if not (session := self.sessions.pop(ref, None)):
            return
        del self._places[ref]
        self.totals.count(session, -1)
        self.hosts[session.host] -= 1
        if not (line := self._shown.pop(ref, None)):
            return
        del self.lines[bisect_left(self.lines, line)]
        if group := self.groups.get(line.group):
            group.count(session, -1)
            if not group.sessions:
                del self.groups[line.group], self.lines[bisect_left(self.lines, Line(line.group))]
