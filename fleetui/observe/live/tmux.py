"""Finding the tmux pane that an agent is in, and asking its server."""

import os
from collections.abc import Mapping

import psutil

_TIMEOUT = 5


def locate(pid: int | None, tty: str | None) -> tuple[str, str] | None:
    """The server's socket and the pane's id. `$TMUX_PANE` can be inherited, so the tty decides."""
    try:
        socket = socket_in(psutil.Process(pid).environ()) if pid else ""
        # A tmux server can make its client run commands, so it must be this user's.
        if not (tty and socket and os.stat(socket).st_uid == os.getuid()):
            return None
    except (psutil.Error, OSError):
        return None
    listing = ask(socket, "list-panes", "-a", "-F", "#{pane_tty} #{pane_id}") or ""
    panes = dict(line.split() for line in listing.splitlines() if line.startswith("/"))
    return (socket, panes[tty]) if tty in panes else None


def socket_in(env: Mapping[str, str]) -> str:
    return env.get("TMUX", "").rsplit(",", 2)[0]


def ask(socket: str, *words: str, given: bytes = b"", timeout: float = _TIMEOUT) -> str | None:
    """None if tmux is missing, fails or does not answer."""
    import subprocess

    argv = ["tmux", "-u", "-S", socket, *words]
    try:
        done = subprocess.run(argv, input=given, capture_output=True, check=True, timeout=timeout)
    except (OSError, subprocess.SubprocessError):
        return None
    return done.stdout.decode(errors="replace")
