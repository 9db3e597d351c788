"""Agents that a person started in tmux: a preview that changes nothing, and a jump."""

import os
import subprocess
from collections.abc import Mapping
from typing import NamedTuple

import psutil

from fleetui.model.errors import FleetuiError
from fleetui.model.session import Session
from fleetui.terminal.screen import Screen

_GEOMETRY = "#{pane_width} #{pane_height} #{cursor_x} #{cursor_y} #{cursor_flag}"
_TIMEOUT = 5


class TmuxPane(NamedTuple):
    """A pane, and the socket of the tmux server that has it."""

    socket: str
    id: str

    def preview(self) -> Screen | None:
        from fleetui.terminal.grid import Grid
        from fleetui.terminal.painter import paint

        describe = ("display-message", "-p", "-t", self.id, _GEOMETRY)
        said = _ask(self.socket, *describe, ";", "capture-pane", "-p", "-e", "-t", self.id)
        if not said:
            return None
        geometry, *rows = said.removesuffix("\n").split("\n")
        columns, height, x, y, shown = map(int, geometry.split())
        grid = Grid(columns, height)
        paint(grid, "".join(f"\x1b[{number}H{row}" for number, row in enumerate(rows, 1)))
        screen = grid.picture()
        screen.source, screen.cursor = "tmux", (x, y) if shown else None
        return screen

    def jump(self, env: Mapping[str, str]) -> str:
        """Within the same tmux, go to the pane. From outside, attach until the user detaches."""
        inside = _socket_in(env) == self.socket
        select = ("select-window", "-t", self.id, ";", "select-pane", "-t", self.id, ";")
        go = ("switch-client" if inside else "attach-session", "-t", self.id)
        if not inside:
            env = {name: value for name, value in env.items() if name != "TMUX"}
        argv = ["tmux", "-S", self.socket, *select, *go]
        done = subprocess.run(argv, env=env, stderr=subprocess.PIPE, text=True, errors="replace")
        if done.returncode:
            raise FleetuiError(f"tmux: {done.stderr.strip()}")
        return f"jumped to tmux pane {self.id}" if inside else f"back from tmux pane {self.id}"


def find_pane(session: Session) -> TmuxPane | None:
    """`$TMUX` can be stale or inherited, so the pane is found by the agent's tty."""
    try:
        socket = _socket_in(psutil.Process(session.pid).environ()) if session.pid else ""
        # A tmux server can make its client run commands, so it must be this user's.
        if not (session.tty and socket and os.stat(socket).st_uid == os.getuid()):
            return None
    except (psutil.Error, OSError):
        return None
    listing = _ask(socket, "list-panes", "-a", "-F", "#{pane_tty} #{pane_id}")
    panes = dict(line.split() for line in listing.splitlines() if line.startswith("/"))
    return TmuxPane(socket, panes[session.tty]) if session.tty in panes else None


def _socket_in(env: Mapping[str, str]) -> str:
    return env.get("TMUX", "").rsplit(",", 2)[0]


def _ask(socket: str, *words: str) -> str:
    """Nothing if tmux is missing, or does not answer."""
    try:
        return subprocess.run(
            ["tmux", "-u", "-S", socket, *words],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            check=True,
            timeout=_TIMEOUT,
        ).stdout.decode(errors="replace")
    except (OSError, subprocess.SubprocessError):
        return ""
