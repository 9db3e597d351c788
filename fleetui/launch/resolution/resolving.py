"""From a request to the sessions that it is about. `resolve` never waits for a network."""

import time
from contextlib import suppress
from math import inf

from msgspec import Struct

from fleetui.fleet.server import FleetDown
from fleetui.launch.resolution.found import Found, find
from fleetui.launch.resolution.validation import current_folder, validated
from fleetui.model.plan import Check, CheckName, Request
from fleetui.model.session import Session, SessionRef
from fleetui.model.text import one_line
from fleetui.observe.homes import Home
from fleetui.sessions.names import NoSuchSession, find_session
from fleetui.sessions.peer_rows import fuller_copy
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context
from fleetui.state.tickets import Ticket
from fleetui.transcripts.session_transcripts import SessionTranscripts


class Look(Struct, kw_only=True):
    """All that the checks need from a survey, so that they can run on another thread."""

    context: Context
    request: Request
    homes: list[Home]
    store_error: str | None
    harness: str | None = None
    """The one to start."""
    unresolved: Check | None = None
    history: Found | None = None
    """The session that the harness resumes or forks."""
    outgoing: Found | None = None
    """The session whose run is stopped first."""
    beginning: SessionTranscripts | None = None
    """For work that has been switched before, the session that was first given its goal."""
    ticket: Ticket | None = None
    colleague: Session | None = None
    """Another live session that is doing the same work."""
    namesake: Session | None = None
    """A session that already has the chosen id."""
    limited: Session | None = None
    """A session of the same harness that is at a limit."""
    fuller_elsewhere: str | None = None
    """What another host holds that the history lacks. Only `look_afresh` asks."""
    locked: set[SessionRef] = set()
    """The sessions whose locks this launch holds."""

    @property
    def resumed(self) -> Found | None:
        """The existing session that the run will write to."""
        return None if self.request.action == "fork" else self.history

    @property
    def ticket_name(self) -> str | None:
        return self.request.ticket or (self.ticket.name if self.ticket else None)


class _Unresolved(Exception):
    def __init__(self, name: CheckName, detail: str, fix: str) -> None:
        self.check = Check(name, False, detail, fix)


def resolve(request: Request, table: SessionTable) -> Look:
    request = validated(request)
    look = Look(
        context=table.context,
        request=request,
        homes=table.inventory.homes,
        store_error=table.store.error,
        harness=request.to if request.action == "switch" else request.harness,
        ticket=table.state.tickets.get(request.ticket or ""),
    )
    if request.action != "new":
        try:
            _take_sessions(look, table)
        except _Unresolved as error:
            look.unresolved = error.check
    _take_surroundings(look, table)
    return look


def look_afresh(request: Request, table: SessionTable) -> Look:
    """As `resolve`, for the survey's own thread when that may wait for the fleet."""
    look = resolve(request, table)
    if look.history and table.context.settings.fleet:
        with suppress(FleetDown):  # The check of the lease reports it.
            look.fuller_elsewhere = fuller_copy(table, look.history.ref)
    return look


def _take_sessions(look: Look, table: SessionTable) -> None:
    request = look.request
    if request.action == "continue" and not (request.session or look.ticket):
        session = _latest_here(table, request)
    else:
        name = request.ticket if request.session is None else request.session
        session = _named(table, name or "", request.harness)
    found = find(table, session, request)
    if request.action != "fork" and not request.ticket:
        look.ticket = table.state.tickets.get(session.ticket or "")
    if request.action in ("restart", "switch"):
        look.outgoing = found
    if request.action != "switch":
        look.history = found
    elif request.back:
        look.history = find(table, _earlier(table, session, look), request)
    if request.action == "switch":
        first = min(_switches(table, session), key=lambda row: row.created_at or inf)
        look.beginning = None if first is session else SessionTranscripts.of(table, first.ref)
    if look.history:
        look.harness = look.history.ref.harness


def _named(table: SessionTable, name: str, harness: str | None) -> Session:
    name, sessions = name.strip(), table.sessions
    ticket = table.state.tickets.get(name)
    refs = [ref for ref in (ticket.history if ticket else ()) if harness in (None, ref.harness)]
    if refs:
        if refs[-1] in sessions:
            return sessions[refs[-1]]
        # An earlier session of the ticket must not stand in for one that is gone.
        detail = f"The ticket's session, {' '.join(refs[-1])}, was never used or has been removed."
        raise _Unresolved("session", detail, "Start another with `fleetui new HARNESS --ticket`.")
    try:
        return find_session(name, sessions.values(), harness)
    except NoSuchSession:
        pass
    try:
        other = find_session(name, sessions.values())
    except NoSuchSession:
        detail = f"No session or ticket matches {one_line(name)!r}.{_unasked(table)}"
        raise _Unresolved("session", detail, "`fleetui ls` lists them.") from None
    detail = f"{other.id} is a {other.harness} session, which {harness} cannot open."
    fix = f"Leave out --harness, or hand the work over with `fleetui switch --to {harness}`."
    raise _Unresolved("harness", detail, fix)


def _latest_here(table: SessionTable, request: Request) -> Session:
    cwd = request.cwd or current_folder()
    here = [row for row in table.sessions.values() if row.cwd == cwd]
    for session in sorted(here, key=lambda row: -(row.updated_at or 0)):
        fullest = table.copies(session.ref).fullest
        if (
            request.harness in (None, session.harness)
            and fullest
            and fullest.facts.has_conversation
        ):
            return session
    what = f"{request.harness} session" if request.harness else "session"
    detail = f"{cwd} has no {what} to continue.{_unasked(table)}"
    raise _Unresolved("session", detail, "Start one with `fleetui new HARNESS`.")


def _unasked(table: SessionTable) -> str:
    return " The store, which may hold one, does not answer." if table.store.error else ""


def _switches(table: SessionTable, session: Session) -> list[Session]:
    """This session, and those that its work was switched from, the latest first."""
    chain = [session.ref]
    while (before := table.state.switched_from.get(chain[-1])) and before not in chain:
        chain.append(before)
    return [table.sessions[ref] for ref in chain if ref in table.sessions]


def _earlier(table: SessionTable, session: Session, look: Look) -> Session:
    """The session that this work last had in another harness."""
    refs = look.ticket.history[::-1] if look.ticket else []
    for ref in (*refs, *(row.ref for row in _switches(table, session))):
        is_wanted = ref.harness != session.harness and look.request.to in (None, ref.harness)
        if is_wanted and ref in table.sessions:
            return table.sessions[ref]
    detail = f"This work has no earlier session in {look.request.to or 'another harness'}."
    raise _Unresolved("session", detail, "Use --to without --back, to start a new one.")


def _take_surroundings(look: Look, table: SessionTable) -> None:
    sessions, now = table.sessions, time.time()
    own = [found.ref for found in (look.resumed, look.outgoing) if found]
    related = [look.ticket.current] if look.ticket else []
    related += (sessions[ref].switched_to for ref in own)
    others = (sessions.get(ref) for ref in related if ref and ref not in own)
    look.colleague = next((row for row in others if row and row.pid), None)
    if chosen := look.request.id:
        look.namesake = next((row for row in sessions.values() if row.id.lower() == chosen), None)
    limited = (
        row
        for row in sessions.values()
        if row.state == "limited" and row.harness == look.harness and (row.resets_at or now) >= now
    )
    look.limited = max(limited, key=lambda row: row.resets_at or 0, default=None)
