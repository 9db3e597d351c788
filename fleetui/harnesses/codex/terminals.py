"""Which terminal shows each session that is open, and which sessions their terminal has left."""

import os
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache

from msgspec.structs import replace

from fleetui import log
from fleetui.harnesses.codex.layout import FIRST_LINE_LIMIT, LOCKS, OPENED, place, session_meta
from fleetui.harnesses.codex.prompt_times import last_prompt_at
from fleetui.harnesses.confinement import confined_open
from fleetui.harnesses.liveness import DaemonHold, Process, WriterClaim
from fleetui.model.errors import FleetuiError

_ASK_AGAIN_AFTER = 10
_WHICH_IS_SHOWN = "its terminal has several sessions open, and may be showing another"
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
        fronts = may_be_in_front(home, holder, ids) if holder.tty and len(ids) > 1 else []
        for claim in claims:
            is_left = bool(fronts) and claim.session_id not in fronts
            doubt = _WHICH_IS_SHOWN if len(fronts) > 1 and not is_left else None
            yield replace(claim, is_left=is_left, doubt=doubt, is_exclusive=True)
        return
    shown = _shown_in(home, holder, [claim.session_id for claim in claims], terminals)
    # One whose session is not known may have picked any of those that seem to have none.
    is_certain = all(terminal in shown.values() for terminal in terminals)
    for claim in claims:
        terminal = shown.get(claim.session_id)
        yield replace(
            claim,
            terminal=terminal,
            daemon=DaemonHold(home, claim.session_id, holder.pid, lingers_after_failure=True),
            is_left=is_certain and terminal is None,
            doubt=_WHICH_IS_SHOWN if sum(it is terminal for it in shown.values()) > 1 else None,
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
        for front in own if len(own) == 1 else may_be_in_front(home, daemon, own):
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


def may_be_in_front(home: str, holder: Process, ids: Sequence[str]) -> list[str]:
    """The one that a person last opened or prompted, or several if that does not settle it.

    Other writes say nothing, since a turn goes on after its terminal has left it.
    """
    # A session has no file until its first prompt.
    opened, prompted = {it: at for it in ids if (at := _opened_at(home, it))}, {}
    for path in holder.open_files:
        found = place(os.path.relpath(path, home).split(os.sep))
        if found and found.id in ids:
            # It may have been archived or deleted since the process listed it.
            with suppress(OSError), open(path, "rb", opener=confined_open) as rollout:
                meta = session_meta(rollout.readline(FIRST_LINE_LIMIT))
                if meta and meta.parent:
                    opened.pop(found.id, None)
                elif meta:
                    prompted[found.id] = int(last_prompt_at(path) * 1e9)
    used = {it: max(opened.get(it, 0), prompted.get(it, 0)) for it in opened | prompted}
    # A prompt that was typed in mid-turn is written later, perhaps after the terminal has left.
    fronts = {*_latest(used), *_latest(opened)}
    if not opened:  # Older releases leave no mark, so one that was resumed may have been just now.
        fronts.update(it for it, at in prompted.items() if at < holder.started * 1e9)
    return sorted(fronts)


def _latest(times: Mapping[str, int]) -> list[str]:
    latest = max(times.values(), default=0)
    return [it for it, at in times.items() if at == latest]


def _opened_at(home: str, session_id: str) -> int:
    return _changed(f"{home}/{OPENED}/{session_id}")


def _changed(path: str) -> int:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return 0
