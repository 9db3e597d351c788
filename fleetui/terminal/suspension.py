"""Undoing Ctrl+Z. A keeper has no shell, so nobody could type `fg`."""

import os
import signal
import termios
import time
from contextlib import suppress

from fleetui.terminal.keys import control_pattern
from fleetui.terminal.loop import Loop

_SUSPEND = control_pattern("z")
_EVERY, _FOR = 0.1, 15.0


class Reviver:
    """After Ctrl+Z, sends SIGCONT for as long as the program has handed its terminal back.

    There is no stop to wait for: the kernel drops SIGTSTP for a group that no shell controls, and
    the program waits for SIGCONT all the same.
    """

    def __init__(self, loop: Loop, terminal: int, group: int) -> None:
        self._loop, self._terminal, self._group = loop, terminal, group
        self._until: float | None = None

    def notice(self, keys: bytes) -> None:
        if _SUSPEND.search(keys):
            if self._until is None:
                self._loop.later(_EVERY, self._revive)
            self._until = time.monotonic() + _FOR

    def _revive(self) -> None:
        with suppress(OSError, termios.error):  # The program has ended.
            if termios.tcgetattr(self._terminal)[3] & termios.ICANON:
                os.killpg(self._group, signal.SIGCONT)
        if self._until and time.monotonic() < self._until:
            self._loop.later(_EVERY, self._revive)
        else:
            self._until = None
