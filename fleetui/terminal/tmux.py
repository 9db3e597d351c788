"""Agents that a person started in tmux: a preview that changes nothing, typing, and a jump."""

import os
import subprocess
from collections.abc import Mapping
from typing import NamedTuple

from fleetui.model.errors import FleetuiError, Refused
from fleetui.model.session import Session
from fleetui.observe.live.tmux import ask, locate, socket_in
from fleetui.terminal.protocol import ScreenState
from fleetui.terminal.screen import Screen

_HEADER = (
    "#{pane_width} #{pane_height} #{cursor_x} #{cursor_y} #{cursor_flag} #{keypad_cursor_flag} "
    "#{pane_title}"
)
_KEYS_AT_ONCE = 600
"""tmux limits the length of a command."""


class TmuxPane(NamedTuple):
    """A pane, and the socket of the tmux server that has it."""

    socket: str
    id: str

    def preview(self) -> Screen | None:
        return state.screen if (state := self.screen_state()) else None

    def screen_state(self) -> ScreenState | None:
        from fleetui.terminal.grid import Grid
        from fleetui.terminal.painter import paint

        describe = ("display-message", "-p", "-t", self.id, _HEADER)
        said = ask(self.socket, *describe, ";", "capture-pane", "-p", "-e", "-t", self.id)
        if not said:
            return None
        header, *rows = said.removesuffix("\n").split("\n")
        *numbers, title = header.split(" ", 6)
        columns, height, x, y, shown, arrows = map(int, numbers)
        grid = Grid(columns, height)
        paint(grid, "".join(f"\x1b[{number}H{row}" for number, row in enumerate(rows, 1)))
        screen = grid.picture()
        screen.source, screen.cursor = "tmux", (x, y) if shown else None
        screen.title = title
        return ScreenState(screen, True, bool(arrows))

    def type(self, keys: bytes) -> None:
        for start in range(0, len(keys), _KEYS_AT_ONCE):
            codes = keys[start : start + _KEYS_AT_ONCE].hex(" ").split()
            self._give_input("send-keys", "-t", self.id, "-H", *codes)

    def paste(self, text: bytes) -> None:
        buffer = ("-b", f"fleetui-{os.urandom(6).hex()}")
        paste = ("paste-buffer", *buffer, "-d", "-p", "-r", "-t", self.id)
        self._give_input("load-buffer", *buffer, "-", ";", *paste, given=text)

    def _give_input(self, *words: str, given: bytes = b"") -> None:
        """Copy mode would take the keys, and have a paste's lines sent as Enter. So it is left."""
        in_step = ask(self.socket, "display-message", "-p", "-t", self.id, "#{pane_synchronized}")
        if in_step == "1\n":
            raise Refused("its window has synchronize-panes on, so other panes would get the keys")
        if ask(self.socket, "copy-mode", "-q", "-t", self.id, ";", *words, given=given) is None:
            raise FleetuiError(f"tmux did not take the input for pane {self.id}")

    def jump(self, env: Mapping[str, str]) -> str:
        """Within the same tmux, go to the pane. From outside, attach until the user detaches."""
        inside = socket_in(env) == self.socket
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
    place = locate(session.pid, session.tty) if session.tmux_pane else None
    return TmuxPane(*place) if place else None
