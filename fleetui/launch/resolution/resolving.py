"""From a request to the sessions that it is about. `resolve` never waits for a network."""

import os
import re
import time
from math import inf
from typing import get_args

from msgspec import Struct
from msgspec.structs import replace

from fleetui import system
from fleetui.fleet.server import FleetDown
from fleetui.harnesses import HARNESSES
from fleetui.launch.resolution.found import FoundSession, belongs_to_a_service, find
from fleetui.model.errors import UsageError
from fleetui.model.plan import Check, CheckName, LaunchAction, Request
from fleetui.model.session import Session, SessionRef
from fleetui.model.settings import Service, Settings
from fleetui.model.text import one_line
from fleetui.observe.homes import Home
from fleetui.observe.paths import matches
from fleetui.sessions.names import Named, NoSuchSession, find_session, rows_named
from fleetui.sessions.peer_rows import fuller_copy
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context
from fleetui.state.tickets import Ticket, ticket_name
from fleetui.transcripts.session_transcripts import SessionTranscripts

_ONLY_FOR = {
    "to": ("switch",),
    "back": ("switch",),
    "worktree": ("new", "fork"),
    "base": ("new", "fork"),
    "branch": ("new", "fork"),
    "id": ("new", "fork", "switch"),
}


class ResolvedRequest(Struct, kw_only=True):
    """A request, with the sessions that it is about.

    It holds all that the checks need from the session table, so they can run on another thread.
    """

    context: Context
    request: Request
    homes: list[Home]
    store_error: str | None
    harness: str | None = None
    """The one to start."""
    unresolved: Check | None = None
    """Why the request names no session that can be used."""
    history: FoundSession | None = None
    """The session that the harness resumes or forks."""
    outgoing: FoundSession | None = None
    """The session whose run is stopped first."""
    replaces: SessionRef | None = None
    """An empty session that was to be restarted, whose launch the new one inherits."""
    first_transcripts: SessionTranscripts | None = None
    """For work that has been switched before, the session that was first given its goal."""
    ticket: Ticket | None = None
    other_agent: Session | None = None
    """Another live session that is doing the same work."""
    same_id: Session | None = None
    """A session that already has the chosen id."""
    limited: Session | None = None
    """A session of the same harness that is at a limit."""
    fuller_elsewhere: str | None = None
    """What another host holds that the history lacks. Only `resolve_with_fleet` asks."""
    is_fleet_down: bool = False
    """The other hosts could not be asked."""
    locked: set[SessionRef] = set()
    """The sessions whose locks this launch holds."""

    @property
    def resumed(self) -> FoundSession | None:
        """The existing session that the run will write to."""
        return None if self.request.action == "fork" else self.history

    @property
    def ticket_name(self) -> str | None:
        return self.request.ticket or (self.ticket.name if self.ticket else None)


class _Unresolved(Exception):
    """Ends the search for a request's session, with the failed check that says why."""

    def __init__(self, name: CheckName, detail: str, fix: str) -> None:
        self.check = Check(name, False, detail, fix)


def refresh_for(request: Request, table: SessionTable) -> SessionTable:
    """Bring up to date the sessions that a request may be about, and no others."""
    request = _validated(request)
    names = (name.strip() for name in (request.session, request.ticket, request.id) if name)
    is_latest = request.action == "continue" and not request.session
    folder = (request.cwd or current_folder()) if is_latest else None
    return table.refresh(choose=Named(*names, folder=folder, with_limited=True))


def resolve(request: Request, table: SessionTable, *, by_service: bool = False) -> ResolvedRequest:
    """Raises `UsageError` for a request that contradicts itself."""
    request = _validated(request)
    resolved = ResolvedRequest(
        context=table.context,
        request=request,
        homes=table.inventory.homes,
        store_error=table.store.error,
        harness=request.to if request.action == "switch" else request.harness,
        ticket=table.state.tickets.get(request.ticket or ""),
    )
    if request.action != "new":
        try:
            _find_sessions(resolved, table, by_service)
        except _Unresolved as error:
            resolved.unresolved = error.check
    _find_related_sessions(resolved, table)
    return resolved


def resolve_with_fleet(
    request: Request, table: SessionTable, *, by_service: bool = False
) -> ResolvedRequest:
    """As `resolve`, and it also asks the fleet whether another host has more of the session."""
    resolved = resolve(request, table, by_service=by_service)
    if resolved.history and table.context.settings.fleet:
        try:
            resolved.fuller_elsewhere = fuller_copy(table, resolved.history.ref)
        except FleetDown:
            resolved.is_fleet_down = True
    return resolved


def _validated(request: Request) -> Request:
    """The request with its paths made real and its names trimmed."""
    action, ticket = request.action, request.ticket
    if action not in get_args(LaunchAction):
        raise UsageError(
            f"there is no action {action!r}; choose from {', '.join(get_args(LaunchAction))}"
        )
    if request.side not in (None, "local", "store"):
        raise UsageError("`side` is local or store")
    if isinstance(request.extra, str):
        raise UsageError("`extra` is a sequence of arguments, not one string")
    for name in (request.harness, request.to):
        if name is not None and name not in HARNESSES:
            raise UsageError(f"there is no harness {name!r}; choose from {', '.join(HARNESSES)}")
    for field, actions in _ONLY_FOR.items():
        if getattr(request, field) and action not in actions:
            raise UsageError(f"`{field}` is for {' and '.join(actions)}, not for {action}")
    if action == "new" and not request.harness:
        raise UsageError("say which harness to start")
    if action not in ("new", "continue") and request.session is None and not ticket:
        raise UsageError(f"say which session to {action}: an id, a prefix of one, or a ticket")
    if action == "switch" and not (request.to or request.back):
        raise UsageError("say where to switch: --to HARNESS, or --back")
    worktree = bool(request.worktree or request.base or request.branch)
    if worktree and not (ticket or request.branch):
        raise UsageError("a worktree is named after its ticket or branch: add --ticket or --branch")
    if request.isolate and request.home:
        raise UsageError("--isolate makes a home, so it cannot go with --home")
    ticket = None if ticket is None else ticket_name(ticket)
    cwd, home = (path and os.fspath(path) for path in (request.cwd, request.home))
    texts = (request.session, request.prompt, cwd, home, request.id, *request.extra)
    texts += (request.base, request.branch, request.profile)
    if any(re.search("[\0\ud800-\udfff]", text or "") for text in texts):
        raise UsageError("a name, prompt, path or argument must be UTF-8 text, with no NUL")
    return replace(
        request,
        cwd=_real(cwd),
        home=_real(home),
        extra=tuple(request.extra),
        worktree=worktree,
        profile=request.profile or None,
        ticket=ticket,
        id=request.id and request.id.lower(),
        prompt=request.prompt if request.prompt and request.prompt.strip() else None,
    )


def current_folder() -> str:
    """A shell can be left standing in a worktree that has been removed."""
    try:
        return os.getcwd()
    except FileNotFoundError:
        return os.environ.get("PWD", "")


def _real(path: str | None) -> str | None:
    return system.real_path(os.path.expanduser(path)) if path else None


def _find_sessions(resolved: ResolvedRequest, table: SessionTable, by_service: bool) -> None:
    request = resolved.request
    if request.action == "continue" and not (request.session or resolved.ticket):
        session = _latest_here(table, request, by_service)
    else:
        name = request.ticket if request.session is None else request.session
        session = _named(table, name or "", request.harness)
    found = find(table, session, request)
    if request.action != "fork" and not request.ticket:
        resolved.ticket = table.state.tickets.get(session.ticket or "")
    if request.action in ("restart", "switch"):
        resolved.outgoing = found
    has_conversation = found.fullest and found.fullest.facts.has_conversation
    if request.action == "restart" and found.writer and session.pid and not has_conversation:
        # As after `/clear`, there is nothing to resume: a new session takes its place.
        resolved.harness, resolved.replaces = session.harness, session.ref
        resolved.request = replace(
            request,
            action="new",
            session=None,
            harness=session.harness,
            cwd=request.cwd or session.cwd,
            home=request.home or (None if request.isolate else found.writer.home),
            ticket=resolved.ticket_name,
        )
    elif request.action != "switch":
        resolved.history = found
    elif request.back:
        resolved.history = find(table, _earlier(table, session, resolved), request)
    if request.action == "switch":
        first = min(_switches(table, session), key=lambda row: row.created_at or inf)
        resolved.first_transcripts = (
            None if first.ref == session.ref else SessionTranscripts.of(table, first.ref)
        )
    if resolved.history:
        resolved.harness = resolved.history.ref.harness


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
        return find_session(name, rows_named(table, name), harness)
    except NoSuchSession:
        pass
    try:
        other = find_session(name, rows_named(table, name))
    except NoSuchSession:
        detail = f"No session or ticket matches {one_line(name)!r}.{_store_caveat(table)}"
        fix = "`fleetui ls` lists them."
        if table.context.settings.fleet:
            fix += " If it is on another host and in no store, add `--on HOST`."
        raise _Unresolved("session", detail, fix) from None
    detail = f"{other.id} is a {other.harness} session, which {harness} cannot open."
    fix = f"Leave out --harness, or hand the work over with `fleetui switch --to {harness}`."
    raise _Unresolved("harness", detail, fix)


def _latest_here(table: SessionTable, request: Request, by_service: bool) -> Session:
    """A service that has sessions here goes on with one of them, and never with a person's."""
    cwd = request.cwd or current_folder()
    here = table.sessions.in_folder(cwd)
    here = [row for row in here if request.harness in (None, row.harness)]
    served = [row for row in here if belongs_to_a_service(table.copies(row.ref))]
    settings = table.context.settings
    if served and (
        by_service or (not request.no_service and service_for(settings, served[0].harness, cwd))
    ):
        here = served
    spoken = [
        (min(fullest.facts.active_at or inf, row.updated_at or 0), row.updated_at or 0, row)
        for row in here
        if (fullest := table.copies(row.ref).fullest) and fullest.facts.has_conversation
    ]
    if spoken:  # By its last turn: a file is also written when it is renamed, restored or touched.
        return max(spoken, key=lambda timed: timed[:2])[2]
    what = f"{request.harness} session" if request.harness else "session"
    detail = f"{cwd} has no {what} to continue.{_store_caveat(table)}"
    raise _Unresolved("session", detail, "Start one with `fleetui new HARNESS`.")


def service_for(settings: Settings, harness: str, cwd: str) -> Service | None:
    fitting = (service for service in settings.services if service.harness in (None, harness))
    return next((service for service in fitting if matches(cwd, service.cwd)), None)


def _store_caveat(table: SessionTable) -> str:
    return " The store, which may hold one, does not answer." if table.store.error else ""


def _switches(table: SessionTable, session: Session) -> list[Session]:
    """This session, and those that its work was switched from, the latest first."""
    chain = [session.ref]
    while (before := table.state.switched_from.get(chain[-1])) and before not in chain:
        chain.append(before)
    return [table.sessions[ref] for ref in chain if ref in table.sessions]


def _earlier(table: SessionTable, session: Session, resolved: ResolvedRequest) -> Session:
    """The session that this work last had in another harness."""
    refs = resolved.ticket.history[::-1] if resolved.ticket else []
    for ref in (*refs, *(row.ref for row in _switches(table, session))):
        is_wanted = ref.harness != session.harness and resolved.request.to in (None, ref.harness)
        if is_wanted and ref in table.sessions:
            return table.sessions[ref]
    detail = f"This work has no earlier session in {resolved.request.to or 'another harness'}."
    raise _Unresolved("session", detail, "Use --to without --back, to start a new one.")


def _find_related_sessions(resolved: ResolvedRequest, table: SessionTable) -> None:
    sessions, now = table.sessions, time.time()
    own = [found.ref for found in (resolved.resumed, resolved.outgoing) if found]
    related = [resolved.ticket.current] if resolved.ticket else []
    related += (sessions[ref].switched_to for ref in own)
    others = (sessions.get(ref) for ref in related if ref and ref not in own)
    resolved.other_agent = next((row for row in others if row and row.pid), None)
    if chosen := resolved.request.id:
        resolved.same_id = next(
            (row for row in rows_named(table, chosen) if row.id.lower() == chosen), None
        )
    limited = (
        row
        for row in sessions.in_memory()
        if row.state == "limited"
        and row.harness == resolved.harness
        and (row.resets_at or now) >= now
    )
    resolved.limited = max(limited, key=lambda row: row.resets_at or 0, default=None)
