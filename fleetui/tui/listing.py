"""The lines of the list: which sessions show, and in what order. Each change is a binary search."""

import os
from bisect import bisect_left, insort
from collections import Counter, deque
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from fleetui.model import labels
from fleetui.model.event import Event
from fleetui.model.filters import Filter, row_text
from fleetui.model.message import Match
from fleetui.model.session import Session, SessionRef, urgency
from fleetui.model.update import Activity, Update
from fleetui.tui.advice import was_cut_off
from fleetui.tui.update_queue import EVENTS_KEPT


def _steady_urgency(session: Session) -> tuple[Any, ...]:
    """Agents at work go by worktree: by latest write they would change places all the time."""
    *rank, recency = urgency(session)
    return *rank, labels.place_label(session) if session.state == "working" else recency


ORDERS: dict[str, Callable[[Session], tuple[Any, ...]]] = {
    "urgency": _steady_urgency,
    "latest write": lambda row: (-(row.updated_at or 0),),
    "worktree": lambda row: (labels.place_label(row).casefold(), -(row.updated_at or 0)),
    "title": lambda row: (not row.title, (row.title or "").casefold()),
    "cost": lambda row: (-(row.cost_usd or 0),),
    "tokens": lambda row: (-(row.tokens.total if row.tokens else 0),),
}
GROUPINGS: dict[str, Callable[[Session], str | None]] = {
    "repository": lambda row: os.path.basename(row.repo or row.cwd or ""),
    "host": labels.host_label,
    "ticket": lambda row: row.ticket,
    "harness": lambda row: row.harness,
}
UNGROUPED = "\U0010ffff"
"""The group of sessions that have no repository or ticket. It sorts last."""
_HEADING, _MATCH, _HIT = range(3)


class Totals:
    """Sums over sessions, kept up to date one session at a time."""

    def __init__(self) -> None:
        self.sessions = self.needing = self.cut_off = self.tokens = 0
        self.conditions: Counter[str] = Counter()
        """How many sessions are in each state, and have each alarm."""
        self._cost = 0.0
        self._priced = self._estimated = self._unpriced = 0

    def count(self, session: Session, sign: int = 1) -> None:
        """Add a session, or with a sign of -1 take it away."""
        self.sessions += sign
        self.conditions[session.state] += sign
        self.cut_off += sign * was_cut_off(session)
        if session.needs_person:
            self.needing += sign
            self.conditions["abandoned"] += sign * session.abandoned
            if session.alarm == "unreachable" and session.failed_writes:
                self.conditions["with_failed_writes"] += sign
            elif alarm := session.alarm:
                self.conditions["diverged" if session.authority == "diverged" else alarm] += sign
        if session.tokens:
            self.tokens += sign * session.tokens.total
        if session.cost_usd is not None:
            self._cost += sign * session.cost_usd
            self._priced += sign
            self._estimated += sign * session.cost_estimated
        elif session.tokens:
            self._unpriced += sign

    @property
    def cost(self) -> str:
        """`~` marks an estimate. A sum that leaves out a model with no known price says so."""
        if not self._priced:
            return "cost unknown"
        figure = f"{'~' if self._estimated else ''}${max(self._cost, 0):,.2f}"
        return f"{figure} (partial)" if self._unpriced else figure


class Line(NamedTuple):
    """Lines sort into the order in which they are drawn."""

    group: str
    tier: int = _HEADING
    key: tuple[Any, ...] = ()
    ref: SessionRef | None = None
    """None for a group's heading."""
    session: Session | None = None
    text: str = ""
    """What a filter's words are looked for in."""


def _matching(lines: list[Line], wanted: Filter) -> list[Line]:
    """The same as `Filter.matches`, but a term at a time, which is far quicker."""
    for word in wanted.folded:
        lines = [line for line in lines if word in line.text]
    for test in wanted.tests:
        lines = [line for line in lines if line.session and test(line.session)]
    return list(lines)


class Listing:
    """Every session, and the lines that the filter, the order and the grouping make of them."""

    def __init__(self) -> None:
        self.sessions: dict[SessionRef, Session] = {}
        self.revision = 0
        self.activity: dict[SessionRef, Activity | None] = {}
        self.events: deque[Event] = deque(maxlen=EVENTS_KEPT)
        self.totals = Totals()
        self.spans_hosts = False
        self.order = "urgency"
        self.grouping: str | None = None
        self.filter: Filter | None = None
        self.hits: dict[SessionRef, int] = {}
        """The rank of each session in which the filter's words were said."""
        self.matches: dict[SessionRef, Match] = {}
        """Where they were said, for the rows in view."""
        self.lines: list[Line] = []
        self.groups: dict[str, Totals] = {}
        self._places: dict[SessionRef, Line] = {}
        self._unfiltered: list[Line] = []

    @property
    def shown_count(self) -> int:
        return len(self.lines) - len(self.groups)

    def position(self, ref: SessionRef | None) -> int | None:
        if ref is None or ref not in self._places:
            return None
        at = bisect_left(self.lines, self._line(ref))
        return at if at < len(self.lines) and self.lines[at].ref == ref else None

    def in_order(self, refs: Iterable[SessionRef]) -> list[Session]:
        return [self.sessions[ref] for ref in sorted(refs, key=self._line)]

    def group_of(self, ref: SessionRef) -> Totals | None:
        return self.groups.get(self._places[ref].group) if ref in self._places else None

    def take(self, update: Update) -> None:
        self.events.extend(update.events)
        self.activity |= update.activity
        self.revision += bool(update.changed or update.removed)
        for ref in update.removed:
            self._remove(ref)
        for session in update.changed:
            self._remove(session.ref)
            self._add(session)
        self.spans_hosts = len(update.health.hosts) > 1

    def arrange(self, order: str, grouping: str | None) -> None:
        self.order, self.grouping = order, grouping
        self._places = {ref: self._place(session) for ref, session in self.sessions.items()}
        self._unfiltered = sorted(self._places.values())
        self.narrow(self.filter, self.hits)

    def narrow(
        self, wanted: Filter | None, hits: Iterable[SessionRef] = (), *, further: bool = False
    ) -> None:
        """Show the rows that match, and after them the `hits` of a search, best first.

        `further` promises that no row matches that did not before.
        """
        among = self._unfiltered
        if further and self.shown_count < len(among) // 2:
            among = sorted(self._places[line.ref] for line in self.lines if line.ref)
        self.filter, self.hits = wanted, {ref: rank for rank, ref in enumerate(hits)}
        self.lines = _matching(among, wanted) if wanted else list(among)
        if wanted and (ranks := self.hits):
            self.lines = [line for line in self.lines if line.ref not in ranks]
            found = (self.sessions[ref] for ref in ranks if ref in self.sessions)
            self.lines += (self._line(row.ref) for row in found if wanted.admits(row))
        self.groups = {}
        if self.grouping:
            self.lines.sort()
            for line in list(self.lines):
                self._count_in_group(line, 1)

    def _place(self, session: Session) -> Line:
        group = (GROUPINGS[self.grouping](session) or UNGROUPED) if self.grouping else ""
        key = ORDERS[self.order](session)
        return Line(group, _MATCH, key, session.ref, session, row_text(session))

    def _line(self, ref: SessionRef) -> Line:
        place = self._places[ref]
        return place._replace(tier=_HIT, key=(self.hits[ref],)) if ref in self.hits else place

    def _add(self, session: Session) -> None:
        ref, wanted = session.ref, self.filter
        self.sessions[ref], self._places[ref] = session, self._place(session)
        insort(self._unfiltered, self._places[ref])
        self.totals.count(session)
        if not wanted or (wanted.admits if ref in self.hits else wanted.matches)(session):
            insort(self.lines, line := self._line(ref))
            self._count_in_group(line, 1)

    def _remove(self, ref: SessionRef) -> None:
        if (position := self.position(ref)) is not None:
            self._count_in_group(self.lines.pop(position), -1)
        if session := self.sessions.pop(ref, None):
            del self._unfiltered[bisect_left(self._unfiltered, self._places.pop(ref))]
            self.totals.count(session, -1)

    def _count_in_group(self, line: Line, sign: int) -> None:
        """A group has a heading for as long as it has a session."""
        if not (self.grouping and line.session):
            return
        if (totals := self.groups.get(line.group)) is None:
            totals = self.groups[line.group] = Totals()
            insort(self.lines, Line(line.group))
        totals.count(line.session, sign)
        if not totals.sessions:
            del self.groups[line.group], self.lines[bisect_left(self.lines, Line(line.group))]
