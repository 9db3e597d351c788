"""A program in a PTY of its own, with an emulated terminal at the other end."""

import os
import subprocess
import termios
import time
from collections.abc import Callable, Mapping, Sequence

from fleetui.terminal.emulator import Emulator
from fleetui.terminal.loop import Channel, Loop
from fleetui.terminal.screen import Size
from fleetui.terminal.suspension import Reviver

LARGEST = 1_000
_FRAME = 0.05
_STEP = 0.001
_REST_IN_A_FLOOD = 0.009
_QUIET = 0.005
_FLOOD_IS_OVER, _REPAINT_TAKES = 0.5, 3
_UNREAD_INPUT_LIMIT = 65_536
_OUTER_TERMINAL = ("TMUX", "TMUX_PANE", "STY", "ZELLIJ", "TERM_PROGRAM", "COLUMNS", "LINES")


class Program:
    """A child process and its terminal.

    Start it before any thread: the child runs Python code between its fork and its exec.
    """

    def __init__(
        self, loop: Loop, argv: Sequence[str], env: Mapping[str, str], cwd: str, size: Size
    ) -> None:
        self.emulator = Emulator(size := _within_bounds(size))
        self.output_count = 0
        self.relay: Callable[[bytes], None] | None = None
        """While this is set, a real terminal is given the output, and answers its questions."""
        self.on_frame: list[Callable[[], None]] = []
        self.on_input: list[Callable[[], None]] = []
        self._loop = loop
        self._drawing = False
        self._output_at = self._asked_at = 0.0
        master, slave = os.openpty()
        termios.tcsetwinsize(master, size[::-1])
        env = {name: value for name, value in env.items() if name not in _OUTER_TERMINAL}
        env["TERM"] = "xterm-256color"
        try:
            self.process = subprocess.Popen(
                argv, env=env, cwd=cwd, preexec_fn=lambda: os.login_tty(slave)
            )
        finally:
            os.close(slave)
        self._pty = Channel(loop, master, self._take_output)
        self._reviver = Reviver(loop, master, self.process.pid)

    def type(self, keys: bytes) -> None:
        self._pty.write(keys)
        self._reviver.notice(keys)
        for listener in self.on_input:
            listener()

    def resize(self, size: Size) -> None:
        self.emulator.resize(size := _within_bounds(size))
        self._tell_size(*size)
        self._draw_soon()

    def drain(self) -> None:
        """Read its last words, but not for ever: a child that it left behind may go on."""
        deadline = time.monotonic() + 1
        while self._pty.open and self._pty.read() and time.monotonic() < deadline:
            pass

    def _take_output(self, data: bytes) -> None:
        self.output_count += len(data)
        self._output_at = time.monotonic()
        if self.relay:
            self.relay(data)
        listening = not self.relay and len(self._pty.unsent) < _UNREAD_INPUT_LIMIT
        self.emulator.feed(data, self._pty.write if listening else None)
        self._draw_soon()

    def _draw_soon(self, delay: float = _FRAME) -> None:
        if not self._drawing:
            self._drawing = True
            self._loop.later(delay, self._draw)

    def _draw(self) -> None:
        """One short step at a time, with rests while output flows, so that the PTY never fills."""
        self._drawing = False
        if not self.emulator.draw(_STEP):
            flowing = time.monotonic() - self._output_at < _QUIET
            self._draw_soon(_REST_IN_A_FLOOD if flowing else _STEP / 10)
            return
        for listener in self.on_frame:
            listener()
        if self.emulator.behind:
            self._draw_soon()
        elif skipped_at := self.emulator.skipped_at:
            self._after_skipping(skipped_at)

    def _after_skipping(self, skipped_at: float) -> None:
        if time.monotonic() < skipped_at + _FLOOD_IS_OVER:
            self._draw_soon()
            return
        self.emulator.skipped_at = None
        if skipped_at > self._asked_at + _REPAINT_TAKES:  # Or the repaint was the flood.
            self._asked_at = time.monotonic()
            self._ask_for_repaint()

    def _ask_for_repaint(self) -> None:
        """A change of size is the one request to repaint that every program understands."""
        columns, rows = self.emulator.size
        self._tell_size(columns - 1, rows)
        self._loop.later(_FRAME, lambda: self._tell_size(*self.emulator.size))

    def _tell_size(self, columns: int, rows: int) -> None:
        if self._pty.open:
            termios.tcsetwinsize(self._pty.descriptor, (rows, columns))


def _within_bounds(size: Size) -> Size:
    return min(max(size[0], 2), LARGEST), min(max(size[1], 2), LARGEST)
