"""Looking at an agent's terminal, and typing in it."""

import os
import re
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

import msgspec

from fleetui import log
from fleetui.harnesses.screens import AgentView
from fleetui.model.dialogs import AgentDialog
from fleetui.model.errors import FAILURES, FleetuiError, UsageError
from fleetui.model.session import Session
from fleetui.state.context import Context
from fleetui.state.runs import LAST_SCREEN, run_folder
from fleetui.terminal import input_box
from fleetui.terminal.answering import ScreenRefusal, answer, recognise, unrecognised
from fleetui.terminal.connection import (
    OTHER_RELEASE,
    Connection,
    Target,
    connect,
    run_of,
)
from fleetui.terminal.keyboard import Keyboard, keyboard_of
from fleetui.terminal.protocol import GetScreen, Resize
from fleetui.terminal.screen import Screen, Size
from fleetui.terminal.views import view_of
from fleetui.worker import Worker

_TMUX_POLL = 0.5
_BETWEEN_KEYS = 0.15
_SERVICE_PATIENCE = 2.0
_NOT_TEXT = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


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


def fit(context: Context, target: Target, size: Size) -> None:
    """Give a run's terminal this size, unless someone is attached to it."""
    if connection := connect(context, run_of(context, target)):
        with connection:
            connection.tell(Resize(size))
            connection.screen_state()  # By its answer, it has been done.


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


def dialog_of(context: Context, target: Target) -> AgentDialog | None:
    """What a running agent is asking, if anything."""
    screen, run = peek(context, target), run_of(context, target)
    is_unwatched = isinstance(target, Session) and target.in_background and screen is None
    if isinstance(target, Session) and is_unwatched and target.state == "waiting":
        with keyboard_of(context, target, "look at its dialog") as keyboard:
            return keyboard.look().dialog
    harness = target.harness if isinstance(target, Session) else run and run.harness
    return view_of(harness, screen).dialog if harness and screen else None


def send(
    context: Context, target: Target, text: str, submit: bool = True, expected: str | None = None
) -> list[str]:
    """Give an agent exactly this text, or raise. Returns what else the sender should know.

    `expected` is the id of the dialog that the person saw, or `NO_DIALOG`. None accepts any.
    """
    is_blank = text and submit and not _NOT_TEXT.sub("", text).strip()
    if is_blank:
        raise UsageError('that text is blank; "" presses Enter alone')
    text = _NOT_TEXT.sub("", re.sub(r"\r\n?", "\n", text)).rstrip("\n")
    with keyboard_of(context, target, "send") as keyboard:
        if keyboard.may_be_a_service and not keyboard.state.bracketed_paste:
            keyboard.type(text.encode(errors="replace") + (b"\r" if submit else b""))
            return []
        is_brief = keyboard.may_be_a_service or not (text and submit)
        view = recognise(keyboard, expected, _SERVICE_PATIENCE if is_brief else 0)
        if not text:
            _press_enter(keyboard, view, submit)
        elif view.dialog and (submit or len(text) == 1):
            return answer(keyboard, view, view.dialog, text)
        elif view.box and submit:
            return input_box.submit(keyboard, view, text)
        elif keyboard.may_be_a_service or not submit:
            return _paste(keyboard, view, text, submit)
        else:
            raise unrecognised()
        return []


def _press_enter(keyboard: Keyboard, view: AgentView, submit: bool) -> None:
    dialog = view.dialog
    if dialog and dialog.kind == "approval" and dialog.selected and not dialog.selected.meaning:
        raise ScreenRefusal("Enter would choose more than this once; use `approve`", dialog)
    if submit:
        keyboard.press("enter")


def _paste(keyboard: Keyboard, view: AgentView, text: str, submit: bool) -> list[str]:
    """As a person's paste: into whatever is there. All that can be checked is that it shows."""
    before = keyboard.state.screen.lines
    if not keyboard.state.bracketed_paste:
        raise unrecognised()
    keyboard.paste(text)

    def shows(now: AgentView) -> bool:
        if view.box and now.box:
            return now.box != view.box or text.isspace()
        is_deaf = now.dialog and now.own_words is None and now.dialog == view.dialog
        return not is_deaf and keyboard.state.screen.lines != before

    if not keyboard.wait(shows, _BETWEEN_KEYS):
        raise FleetuiError(
            "the text did not appear, so Enter was not pressed; the agent may be showing "
            "a dialog: answer it with one of its keys (`send --keys`), or attach"
        )
    if submit:
        keyboard.press("enter")
    draft = " ".join(view.box.text.split()) if view.box else ""
    return [f"It joins the draft “{draft}”."] if draft else []


def press(context: Context, target: Target, keys: Sequence[str], gap: float | None = None) -> None:
    """Press keys by name, whatever the screen shows: `escape`, `down`, `ctrl+c`, `y`."""
    with keyboard_of(context, target, "send") as keyboard:
        keyboard.press(*keys, gap=_BETWEEN_KEYS if gap is None else gap)
