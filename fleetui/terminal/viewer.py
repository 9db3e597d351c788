"""A passing terminal on a session that runs under a daemon, where nobody has one open."""

import os
import select
import subprocess
import termios
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from fleetui.model.errors import FleetuiError
from fleetui.model.session import Session
from fleetui.observe.live.processes import find_process
from fleetui.state.context import Context
from fleetui.terminal.emulator import Emulator
from fleetui.terminal.keys import as_paste
from fleetui.terminal.protocol import ScreenState
from fleetui.terminal.views import view_of
from fleetui.terminal.writers import certain_writer, moved_on, writers_now

_COLUMNS, _ROWS = 120, 50
_OPENS_WITHIN = 20.0
_TICK = 0.05


class Viewer:
    """A `TerminalLine` to the harness's own program for looking in on a session."""

    def __init__(self, descriptor: int) -> None:
        os.set_blocking(descriptor, False)
        self._descriptor, self._emulator = descriptor, Emulator((_COLUMNS, _ROWS))
        self._unsent = bytearray()
        self._is_open = True

    def screen_state(self) -> ScreenState | None:
        self.exchange()
        return self._emulator.with_modes(self._emulator.screen()) if self._is_open else None

    def type(self, keys: bytes) -> None:
        self._unsent += keys
        deadline = time.monotonic() + _OPENS_WITHIN
        while self._unsent and self._is_open:
            if time.monotonic() > deadline:
                raise FleetuiError("its daemon does not take the input")
            self.exchange(_TICK)

    def paste(self, text: bytes) -> None:
        self.type(as_paste(text))

    def exchange(self, wait: float = 0) -> None:
        """Both ways at once: a program that cannot write stops reading."""
        ends = [self._descriptor]
        select.select(ends, ends if self._unsent else [], [], wait)
        try:
            with suppress(BlockingIOError):
                del self._unsent[: os.write(self._descriptor, self._unsent)]
            while output := os.read(self._descriptor, 65_536):
                self._emulator.feed(output, self._unsent.extend)
        except BlockingIOError:
            return
        except OSError:
            pass  # The other end has closed.
        self._is_open = False


@contextmanager
def viewer_of(context: Context, session: Session) -> Iterator[Viewer]:
    """It is given once it shows the input box or a dialog. The session goes on after it."""
    writer = certain_writer(writers_now(context), session.ref)
    hold = writer.daemon if writer else None
    if not (writer and hold and hold.viewer and (agent := find_process(hold.pid))):
        raise moved_on(session.pid, None)
    env = {"PATH": context.env.get("PATH", os.defpath), **(agent.variables or {})}
    ours, its = os.openpty()
    termios.tcsetwinsize(ours, (_ROWS, _COLUMNS))
    with open(ours, "rb", buffering=0):
        with open(its, "rb", buffering=0):
            process = subprocess.Popen(
                hold.viewer,
                stdin=its,
                stdout=its,
                stderr=its,
                env=env | {"TERM": "xterm-256color"},
                start_new_session=True,
            )
        try:
            _await_its_screen(viewer := Viewer(ours), session.harness, writer.status == "waiting")
            yield viewer
            viewer.exchange(_TICK)
        finally:
            process.kill()
            process.wait()


def _await_its_screen(viewer: Viewer, harness: str, is_asking: bool) -> None:
    """It draws the input box first, even if a dialog is about to take its place."""
    deadline = time.monotonic() + _OPENS_WITHIN
    while (state := viewer.screen_state()) and time.monotonic() < deadline:
        if (view := view_of(harness, state.screen)).dialog or (view.box and not is_asking):
            return
        viewer.exchange(_TICK)
    raise FleetuiError("its daemon did not show it; attach to it in tmux, and try again")
