"""Looking at an agent's terminal, and typing in it."""

import os
import re
import socket
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress

import msgspec

from fleetui import log
from fleetui.model.errors import FAILURES, FleetuiError
from fleetui.model.session import Session
from fleetui.state.context import Context
from fleetui.state.runs import LAST_SCREEN, run_folder
from fleetui.terminal.connection import (
    OTHER_RELEASE,
    Connection,
    Target,
    connect,
    no_keeper,
    ref_of,
    run_of,
)
from fleetui.terminal.keys import key_bytes
from fleetui.terminal.protocol import Data, GetScreen, ScreenState
from fleetui.terminal.screen import Screen
from fleetui.worker import Worker

_TMUX_POLL = 0.5
_ECHO_WAIT, _ENTER_WAIT, _SETTLE = 5.0, 10.0, 0.15
_NOT_TEXT = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_SAMPLE = 16
_LOOSE_END = re.compile(r"(?<!\S)[@$:/#?]\S*$|\\$")
"""After such a word, Enter would pick a completion or start a new line. A space closes it."""


def peek(context: Context, target: Target) -> Screen | None:
    """A run's live or last screen, or a preview of an agent in tmux."""
    run = run_of(context, target)
    if connection := connect(context, run):
        with connection:
            if state := connection.screen_state():
                return state.screen
    if run:
        path = os.path.join(run_folder(context, run.id), LAST_SCREEN)
        try:
            with open(path, "rb") as file:
                return msgspec.json.decode(file.read(), type=Screen)
        except msgspec.ValidationError as error:
            raise FleetuiError(
                f"{OTHER_RELEASE}, whose last screen this one cannot read"
            ) from error
        except (FileNotFoundError, msgspec.DecodeError):
            return None  # Its keeper did not live to save one.
    elif isinstance(target, Session):
        from fleetui.terminal.tmux import find_pane

        return pane.preview() if (pane := find_pane(target)) else None
    return None


class ScreenFollower:
    """Passes on the screen and then each change to it, from a thread of its own."""

    def __init__(
        self, context: Context, target: Target, on_screen: Callable[[Screen | None], None]
    ) -> None:
        self._connection: Connection | None = None

        def follow() -> float:
            for screen in self._screens(context, target):
                if self._worker.is_stopping:
                    break
                on_screen(screen)
            self._worker.stop()
            return 0

        self._worker: Worker = Worker("screen", follow)
        self._worker.start()

    def _screens(self, context: Context, target: Target) -> Iterator[Screen | None]:
        try:
            if connection := connect(context, run_of(context, target)):
                with connection:
                    self._connection = connection
                    connection.socket.settimeout(None)
                    yield from (
                        state.screen for state in connection.screen_states(GetScreen(follow=True))
                    )
            if self._worker.is_stopping:
                return
            yield (screen := peek(context, target))
            while screen and screen.source == "tmux" and self._worker.sleep(_TMUX_POLL):
                if (latest := peek(context, target)) != screen:
                    yield (screen := latest)
        except FAILURES as error:
            log.failure("following a terminal", error)
            yield None

    def close(self) -> None:
        self._worker.stop()
        if self._connection:
            with suppress(OSError):  # It has closed already.
                self._connection.socket.shutdown(socket.SHUT_RDWR)


def send(context: Context, target: Target, text: str, submit: bool = True) -> None:
    """Type a reply, and press Enter.

    At a dialog, Enter accepts whatever is selected. So it is pressed only once the text has been
    seen on the screen, and for a waiting agent one character is a key, which needs none.
    """
    run = run_of(context, target)
    waiting = (run and not run.opened) or (
        isinstance(target, Session) and target.state == "waiting"
    )
    text = _NOT_TEXT.sub("", re.sub(r"\r\n?", "\n", text)).rstrip("\n")
    with _typing(context, target) as (connection, before):
        typed = text.encode(errors="replace")
        enter = b"\r" if submit else b""
        if not before.bracketed_paste or not text:
            connection.tell(Data(typed + enter))
        elif waiting and len(text) == 1:
            connection.tell(Data(typed))
        else:
            if submit and _LOOSE_END.search(text):
                typed += b" "
            connection.tell(Data(b"\x1b[200~%b\x1b[201~" % typed))
            if not _appears(connection, text, before.screen):
                raise FleetuiError(
                    "the text did not appear, so Enter was not pressed; the agent may be showing "
                    "a dialog: answer it with one of its keys (`send --keys`), or attach"
                )
            connection.tell(Data(enter))
            if submit and not _leaves_the_cursor(connection, text):
                raise FleetuiError(
                    "the agent has not taken the Enter, and the text is still in its input box; "
                    "it may be starting a session: `send ''` presses Enter again"
                )


def press(context: Context, target: Target, keys: Sequence[str]) -> None:
    """Press keys by name: `escape`, `down`, `ctrl+c`, `y`."""
    with _typing(context, target) as (connection, state):
        for key in [key_bytes(name, state.application_arrows) for name in keys]:
            connection.tell(Data(key))
            time.sleep(_SETTLE)  # Escape and a letter together would be Alt and that letter.


@contextmanager
def _typing(context: Context, target: Target) -> Iterator[tuple[Connection, ScreenState]]:
    run = run_of(context, target)
    with context.action("send", ref_of(target, run)):
        if not (connection := connect(context, run)):
            raise no_keeper(target, run)
        with connection:
            if not (state := connection.screen_state()):
                raise no_keeper(target, run)
            yield connection, state


def _appears(connection: Connection, text: str, before: Screen) -> bool:
    """Wait until it is shown, and still is a moment later: too quick an Enter joins the paste."""
    now = time.monotonic()
    deadline, absent_at = now + _ECHO_WAIT, now
    while (state := connection.screen_state()) and absent_at < deadline:
        if not _shows(state.screen, text, before):
            absent_at = time.monotonic()
        elif time.monotonic() > absent_at + _SETTLE:
            return True
        time.sleep(0.02)
    return False


def _leaves_the_cursor(connection: Connection, text: str) -> bool:
    """Wait until the cursor is no longer at the end of the text, as it is before it is submitted.

    Enter is never repeated: if the first is only slow, the second could answer a dialog.
    """
    end, deadline = _squeezed(text)[-_SAMPLE:], time.monotonic() + _ENTER_WAIT
    while end and (state := connection.screen_state()) and state.screen.cursor:
        column, row = state.screen.cursor
        line = "".join(span.text for span in state.screen.lines[row])
        # Less than the whole line, since an emptied box shows a hint after the cursor.
        if not _squeezed(line[:column]).endswith(end):
            break
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def _shows(screen: Screen, text: str, before: Screen) -> bool:
    """An input box may show only the end of a text, or a label in place of it."""
    if screen.cursor and before.cursor and screen.cursor != before.cursor:
        return True
    shown, known = _squeezed(screen.text), _squeezed(before.text)
    signs = _squeezed(text)[-_SAMPLE:], "[Pasted"
    return any(shown.count(sign) > known.count(sign) for sign in signs)


def _squeezed(text: str) -> str:
    """Less what wrapping in a box adds: blanks and borders."""
    return re.sub(r"[\s\u2500-\u259f]+", "", text)
