"""Running a command on another host: with `--on HOST`, or because its session is there."""

import sys
from argparse import Namespace
from collections.abc import Iterable
from contextlib import suppress

from fleetui.cli.output import show_progress, warn
from fleetui.cli.parser import SETTING_FLAGS, bind_values
from fleetui.engine.view import snapshot
from fleetui.model.session import Session
from fleetui.sessions.names import NoSuchSession, find_session, may_be_named
from fleetui.sessions.table import SessionTable
from fleetui.state.context import Context
from fleetui.state.runs import Runs, is_live

_AT_THE_TERMINAL = ("attach", "peek", "send", "stop")
_FOLLOW_THE_SESSION = (*_AT_THE_TERMINAL, "restart", "switch", "fork", "log")
"""Not `resume`: where that happens is the user's choice."""
_PATIENCE = 1.0
_NOT_ASKED = "note: other hosts cannot be asked, as the fleet's server is down; try --on HOST"


def dispatch(context: Context, arguments: Namespace, words: list[str]) -> int:
    host = getattr(arguments, "on", None)
    if host is None:
        host = _host_of_session(context, arguments)
    if host in (None, context.settings.host):
        code: int = arguments.run(context, arguments)
        return code
    from fleetui.actions.ssh import run_attended

    terminal = sys.stdin.isatty() and sys.stdout.isatty()
    return run_attended(context, host, _without_local_flags(words, arguments), terminal=terminal)


def _host_of_session(context: Context, arguments: Namespace) -> str | None:
    name, command = getattr(arguments, "session", None), arguments.command
    mends = command == "mirror" and arguments.chore in ("sync", "repair")
    if not name or not (
        mends or (command in _FOLLOW_THE_SESSION and not _runs_here(context, name))
    ):
        return None
    if command in _AT_THE_TERMINAL:
        return _host_of_terminal(context, name, arguments.harness)
    seen = snapshot(context, show_progress, may_be_named(name))
    if (session := _named(name, seen.sessions, arguments.harness)) is None:
        if seen.health.fleet_error:
            warn(_NOT_ASKED)
        return None  # It may yet name a run, and the command has its own way to refuse.
    if command == "log" and session.ref in seen.table.sessions and _is_stored(session):
        return None
    return (session.judged_on or session.host) if mends else session.host


def _host_of_terminal(context: Context, name: str, harness: str | None) -> str | None:
    """The store is not asked, and what is here does not wait long for the fleet's server."""
    from fleetui.engine.one_shot import whereabouts

    table = SessionTable(context).refresh((), show_progress, may_be_named(name))
    here = _named(name, table.sessions.values(), harness)
    if (rows := whereabouts(table, _PATIENCE if here and here.home else None)) is None:
        if not (here and here.pid):
            warn(_NOT_ASKED)
        return None
    return session.host if (session := _named(name, rows, harness)) else None


def _named(name: str, rows: Iterable[Session], harness: str | None) -> Session | None:
    with suppress(NoSuchSession):
        return find_session(name, rows, harness)
    return None


def _runs_here(context: Context, name: str) -> bool:
    """Known without any server, so that a hung one does not keep a person from their agent."""
    runs = Runs(context.database).all().values()
    return any(name in (run.session, run.ticket) and is_live(context, run) for run in runs)


def _is_stored(session: Session) -> bool:
    return session.mirror in ("synced", "sole") and not session.pid


def _without_local_flags(words: list[str], arguments: Namespace) -> list[str]:
    """That host has its own settings, and ours may hold passwords."""
    given = {"--" + key.replace("_", "-") for key in arguments.settings}
    local = {flag for flag, metavar, _ in SETTING_FLAGS if metavar and flag in given}
    local |= {"--on"} if hasattr(arguments, "on") else set()
    kept, rest = list[str](), iter(bind_values(words))
    for word in rest:
        if word == "--":
            return [*kept, word, *rest]
        if word in local:
            next(rest)
        elif word.partition("=")[0] not in local:
            kept.append(word)
    return kept
