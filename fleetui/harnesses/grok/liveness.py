"""The writer of a Grok session holds its `events.jsonl` open. Its registry lists TUIs only."""

import os
from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from fleetui.harnesses.grok.cancellations import taken_back
from fleetui.harnesses.grok.layout import ACTIVE_SESSIONS
from fleetui.harnesses.jsonl import read_document
from fleetui.harnesses.liveness import (
    DaemonHold,
    Process,
    Processes,
    Role,
    WriterClaim,
    arguments_of,
)
from fleetui.harnesses.reading import seconds

CONTINUE_FLAGS = frozenset({"--continue", "-c"})
FORK_FLAGS = frozenset({"--fork-session"})
ASKING_TITLE: str | None = r"⚠\ufe0f? Action Required"
MAY_GO_UNREGISTERED = False

_NO_SESSION = frozenset({"login", "sessions", "export", "usage", "trace", "update", "--version"})
_HEADLESS = frozenset({"--single", "--print", "-p", "--prompt-file", "--prompt-json", "agent"})
_CLOCK_SLACK = 2


class _ActiveSession(Struct):
    """One item of `active_sessions.json`: a session that a terminal has open."""

    session_id: str = ""
    pid: int = 0
    opened_at: str | None = None


def is_agent(argv: Sequence[str]) -> bool:
    arguments = arguments_of("grok", argv)
    return arguments is not None and _NO_SESSION.isdisjoint(arguments[:1])


def role(argv: Sequence[str]) -> Role:
    flags = (word.partition("=")[0] for word in argv)
    return "interactive" if _HEADLESS.isdisjoint(flags) else "headless"


def claims(home: str, processes: Processes) -> Iterator[WriterClaim]:
    for active in _registry(home):
        process, opened = processes.get(active.pid), seconds(active.opened_at)
        if process and opened and process.started <= opened + _CLOCK_SLACK:
            yield WriterClaim(active.session_id, process)
    sessions = os.path.join(home, "sessions", "")
    for process in processes.agents:
        for path in process.open_files:
            if path.startswith(sessions) and path.endswith("/events.jsonl"):
                yield WriterClaim(path.split("/")[-2], process)


def in_detail(
    home: str, claims: Sequence[WriterClaim], processes: Processes
) -> Iterator[WriterClaim]:
    """After `/clear` a terminal keeps the old session's file open, but takes it off the list."""
    listed = {(active.pid, active.session_id) for active in _registry(home)} if claims else set()
    terminals, idle = {pid for pid, _ in listed}, taken_back(home) if listed else ()
    for claim in claims:
        pid = claim.process.pid if claim.process else 0
        is_left = pid in terminals and (pid, claim.session_id) not in listed
        is_idle = (pid, claim.session_id) in idle
        yield replace(claim, is_left=is_left, status="idle" if is_idle else None)


def release(hold: DaemonHold, writer: Process) -> float:
    """No claim names a daemon."""
    return 0


def left_a_trace(home: str, session_id: str, pid: int) -> bool:
    return any((it.pid, it.session_id) == (pid, session_id) for it in _registry(home))


def foreground(home: str, process: Process, among: Sequence[str]) -> str | None:
    own = [active for active in _registry(home) if active.pid == process.pid]
    return max(own, key=lambda active: seconds(active.opened_at) or 0).session_id if own else None


def _registry(home: str) -> list[_ActiveSession]:
    return read_document(os.path.join(home, ACTIVE_SESSIONS), list[_ActiveSession]) or []
