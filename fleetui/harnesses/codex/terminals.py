"""Which terminal shows each session that is open, and which sessions their terminal has left."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache

from msgspec.structs import replace

from fleetui import log
from fleetui.harnesses.codex.layout import FIRST_LINE_LIMIT, LOCKS, OPENED, place, session_meta
from fleetui.harnesses.confinement import confined_open
from fleetui.harnesses.liveness import DaemonHold, Process, WriterClaim
from fleetui.model.errors import FleetuiError

_ASK_AGAIN_AFTER = 10
_failed_at: dict[int, float] = {}
"""When each daemon, by pid, last could not be asked."""


def is_daemon(argv: Sequence[str]) -> bool:
    return "app-server" in argv and "unix://" in argv


def of_process(
    home: str, holder: Process, claims: Sequence[WriterClaim], terminals: Sequence[Process]
) -> Iterator[WriterClaim]:
    """The claims of one process in detail. `terminals` are those that hold no session."""
    if not is_daemon(holder.argv):
        ids = [claim.session_id for claim in claims]
        front = in_front(home, holder, ids) if holder.tty and len(ids) > 1 else None
        for claim in claims:
            is_left = front not in (None, claim.session_id)
            yield replace(claim, is_left=is_left, is_exclusive=True)
        return
    shown = _shown_in(home, holder, [claim.session_id for claim in claims], terminals)
    # One whose session is not known may have picked any of those that seem to have none.
    is_certain = all(terminal in shown.values() for terminal in terminals)
    for claim in claims:
        terminal = shown.get(claim.session_id)
        yield replace(
            claim,
            terminal=terminal,
            daemon=DaemonHold(home, claim.session_id, holder.pid),
            is_left=is_certain and terminal is None,
            is_exclusive=True,
        )


def _shown_in(
    home: str, daemon: Process, ids: list[str], terminals: Sequence[Process]
) -> dict[str, Process]:
    ports = {it: _port(home, daemon, it) for it in ids} if terminals else {}
    shown: dict[str, Process] = {}
    for terminal in terminals:
        own = [it for it in ids if ports[it] and ports[it] in terminal.listening_ports]
        # A terminal that joins a turn in progress does not become the session's.
        own = own or [it for it in ids if it in terminal.argv and "fork" not in terminal.argv]
        if front := own[0] if len(own) == 1 else in_front(home, daemon, own):
            shown.setdefault(front, terminal)
    return shown


def _port(home: str, daemon: Process, session_id: str) -> int | None:
    if daemon.pid in _failed_at and time.monotonic() < _failed_at[daemon.pid] + _ASK_AGAIN_AFTER:
        return None
    opened = _changed(f"{home}/{LOCKS}/{session_id}.lock"), _opened_at(home, session_id)
    try:
        # Until a terminal has finished opening it, the daemon does not know the session.
        return _ask_for_port(home, session_id, opened) if opened[1] else None
    except FleetuiError as error:
        log.failure("finding the terminal of a Codex session", error)
        _failed_at[daemon.pid] = time.monotonic()
        return None


@lru_cache(1_024)
def _ask_for_port(home: str, session_id: str, opened: tuple[int, int]) -> int | None:
    from fleetui.harnesses.codex.daemon import terminal_port

    return terminal_port(home, session_id)


def in_front(home: str, holder: Process, ids: Sequence[str]) -> str | None:
    """The one that was last opened or written. A session has no file until its first prompt."""
    latest = {it: at for it in ids if (at := _opened_at(home, it))}
    for path in holder.open_files:
        found = place(os.path.relpath(path, home).split(os.sep))
        if found and found.id in ids:
            # It may have been archived or deleted since the process listed it.
            with suppress(OSError), open(path, "rb", opener=confined_open) as rollout:
                meta = session_meta(rollout.readline(FIRST_LINE_LIMIT))
                if meta and meta.parent:
                    latest.pop(found.id, None)
                elif meta:
                    latest[found.id] = max(_changed(path), latest.get(found.id, 0))
    return max(latest, key=latest.__getitem__, default=None)


def _opened_at(home: str, session_id: str) -> int:
    return _changed(f"{home}/{OPENED}/{session_id}")


def _changed(path: str) -> int:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return 0
