"""What holds up the agents in tmux that no file tells of: a dialog, or Ctrl+Z."""

import os
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

from fleetui.harnesses import HARNESSES
from fleetui.model import reasons
from fleetui.model.dialogs import WAITING_FOR
from fleetui.observe.live import tmux
from fleetui.observe.live.processes import SystemProcess

_TTY_CLOCK = 10
"""Linux moves a terminal's time of change only once in 8 s, so this much after it may be new."""
_TIMEOUT, _REST_AFTER_FAILURE = 1, 10
_HEADER = "#{pane_height} #{cursor_x} #{cursor_y} #{cursor_flag} #{pane_title}"


class _WatchedPane:
    """One agent's pane, and what it showed last."""

    def __init__(self, process: SystemProcess, harness: str) -> None:
        self.process, self.harness = process, HARNESSES[harness]
        is_needed = self.harness.dialogs_show_only_on_screen
        self.place = tmux.locate(process.pid, process.tty) if is_needed else None
        self.read_at = 0.0
        self.dialog: str | None = None

    def may_have_changed(self) -> bool:
        with suppress(OSError):  # The pane has just closed.
            return self.read_at < os.stat(self.process.tty or "").st_mtime + _TTY_CLOCK
        return False

    def take(self, lines: list[str]) -> None:
        """Read its capture off the front of what tmux printed."""
        from fleetui.harnesses.screens import Capture

        height, x, y, shown, title = lines.pop(0).split(" ", 4)
        rows = [line.rstrip() for line in lines[: int(height)]]
        del lines[: int(height)]
        cursor = (int(x), int(y)) if shown == "1" else None
        dialog = self.harness.screens.read(Capture(rows, rows, cursor, title)).dialog
        self.dialog = WAITING_FOR[dialog.kind] if dialog else None


class PaneWatch:
    """One call to each tmux server reads all its panes that have changed. Idle ones cost none."""

    def __init__(self) -> None:
        self.waiting_for: dict[int, str] = {}
        """By pid."""
        self._panes: dict[tuple[int, float], _WatchedPane] = {}
        self._resting_until: dict[str, float] = {}

    def follow(self, agents: Iterable[tuple[SystemProcess, str]]) -> None:
        """Watch just these processes, each with its harness."""
        before, self._panes = self._panes, {}
        for process, harness in agents:
            key = process.pid, process.started
            self._panes[key] = before.get(key) or _WatchedPane(process, harness)
        if self._panes.keys() != before.keys():
            self.look()

    def look(self) -> bool:
        """Whether anything differs from the last look."""
        now, by_server = time.time(), defaultdict(list)
        for pane in self._panes.values():
            if pane.place and pane.may_have_changed():
                by_server[pane.place[0]].append((pane.place[1], pane))
        for socket, panes in by_server.items():
            if now >= self._resting_until.get(socket, 0):
                self._read(socket, panes, now)
        before, self.waiting_for = self.waiting_for, {}
        for pane in self._panes.values():
            if cause := reasons.SUSPENDED if pane.process.is_suspended() else pane.dialog:
                self.waiting_for[pane.process.pid] = cause
        return self.waiting_for != before

    def _read(self, socket: str, panes: list[tuple[str, _WatchedPane]], now: float) -> None:
        words: list[str] = []
        for name, _ in panes:
            words += ("display-message", "-p", "-t", name, _HEADER, ";")
            words += ("capture-pane", "-p", "-t", name, ";")
        if (said := tmux.ask(socket, *words, timeout=_TIMEOUT)) is None:
            self._resting_until[socket] = now + _REST_AFTER_FAILURE
            return
        lines = said.split("\n")
        for _, pane in panes:
            pane.take(lines)
            pane.read_at = now
