"""Lending the user's terminal to an agent, and getting it back as it was."""

import os
import re
import select
import signal
import termios
import threading
import tty
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from fleetui.model.errors import UsageError
from fleetui.model.session import Session
from fleetui.state.context import Context
from fleetui.terminal.connection import Connection, Target, connect, no_keeper, ref_of, run_of
from fleetui.terminal.keys import detach_pattern
from fleetui.terminal.modes import Modes
from fleetui.terminal.protocol import Attach, Data, Goodbye, Redraw, Resize
from fleetui.terminal.screen import Size
from fleetui.terminal.sequences import Splitter
from fleetui.terminal.tmux import find_pane

_KEYBOARD, _DISPLAY = 0, 1
_SAVE_TITLE, _RESTORE_TITLE = "\x1b[22;0t", "\x1b[23;0t"
_PLAIN_AGAIN = "\x18\x1b[0m\x1b7\x1b[r\x1b8"
"""Ends any half-sent sequence, and drops styles and margins without moving the cursor."""
_SIZE_POLL = 0.2


def attach(context: Context, target: Target) -> str:
    """Runs until the detach key or the agent's end, and says which it was."""
    detach = detach_pattern(context.settings.detach_key)
    run = run_of(context, target)
    with context.action("attach", ref_of(target, run)):
        connection = connect(context, run)
        pane = find_pane(target) if run is None and isinstance(target, Session) else None
        if not (connection or pane):
            raise no_keeper(target, run)
        if not (os.isatty(_KEYBOARD) and os.isatty(_DISPLAY)):
            raise UsageError("attach needs a terminal; `fleetui peek` and `fleetui send` do not")
        if run and run.pid == os.getsid(0):
            raise UsageError("this is that agent's own terminal, so it cannot be attached here")
    if connection is None:
        assert pane
        return pane.jump(context.env)
    with connection, _raw_terminal() as display:
        hint = f" {context.settings.detach_key} detaches "
        return _relay(connection, display, detach, hint)


class _Display:
    """The user's terminal. It follows the modes itself, so it can undo them if the keeper dies."""

    def __init__(self) -> None:
        self._modes, self._splitter = Modes(), Splitter()

    def show(self, output: bytes) -> None:
        _write(output)
        self._modes.follow(self._splitter.feed(output))

    def undo(self) -> None:
        _write((_PLAIN_AGAIN + self._modes.undo()).encode())
        self._modes, self._splitter = Modes(), Splitter()

    @property
    def is_alternate(self) -> bool:
        return self._modes.alternate


def _relay(connection: Connection, display: _Display, detach: re.Pattern[bytes], hint: str) -> str:
    keeper = connection.socket.fileno()
    connection.tell(Attach(size := _size(), hint))
    while True:
        # Polled, since a signal's handler can only be set from the main thread.
        ready = select.select([_KEYBOARD, keeper], [], [], _SIZE_POLL)[0]
        if size != (size := _size()):
            connection.tell(Resize(size))
        if _KEYBOARD in ready:
            keys = os.read(_KEYBOARD, 65_536)
            before, *after = detach.split(keys, 1)
            connection.tell(Data(before))
            if after or not keys:
                return "detached; the agent runs on"
        if keeper in ready:
            if (messages := connection.receive()) is None:
                return "the agent's keeper has gone"
            for message in messages:
                match message:
                    case Goodbye(reason):
                        return reason
                    case Redraw(output):
                        display.undo()
                        display.show(output)
                    case Data(output):
                        display.show(output)


def _size() -> Size:
    columns, rows = os.get_terminal_size(_DISPLAY)
    return columns or 80, rows or 24


@contextmanager
def _raw_terminal() -> Iterator[_Display]:
    display, settings = _Display(), termios.tcgetattr(_KEYBOARD)
    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGTERM, handler)
        tty.setraw(_KEYBOARD, termios.TCSADRAIN)
        try:
            _write(_SAVE_TITLE.encode())
            yield display
        finally:
            with suppress(OSError, termios.error):  # The terminal may be what went away.
                fresh_line = "" if display.is_alternate else "\r\n\x1b[J"
                display.undo()
                _write((_RESTORE_TITLE + fresh_line).encode())
                termios.tcsetattr(_KEYBOARD, termios.TCSAFLUSH, settings)


def _write(output: bytes) -> None:
    while output:
        select.select([], [_DISPLAY], [])
        output = output[os.write(_DISPLAY, output) :]
