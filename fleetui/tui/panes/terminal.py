"""An agent's terminal, live and in colour; or for one with none, the tail of its transcript."""

from functools import partial

from textual.app import ComposeResult
from textual.message import Message
from textual.timer import Timer

from fleetui import log
from fleetui.actions.operators import Following
from fleetui.model.errors import FAILURES
from fleetui.model.session import Session
from fleetui.terminal.screen import Screen, Size
from fleetui.tui.panes.transcript import TranscriptPane
from fleetui.tui.screen_view import ScreenView, fitted

_FIT_AFTER = 0.4
"""A cursor that is only passing over a row resizes nothing."""
_FEWEST_COLUMNS, _FEWEST_ROWS = 60, 40
"""In a shorter terminal an agent would cut its dialogs short."""


class TerminalPane(TranscriptPane):
    """Follows the screen of the session at the cursor, and of no other."""

    class Arrived(Message):
        """A screen, from the thread that follows `terminal`."""

        def __init__(self, terminal: object, screen: Screen | None) -> None:
            super().__init__()
            self.terminal, self.screen = terminal, screen

    _following: Following | None = None
    _screen: Screen | None = None
    _fitting: Timer | None = None

    def compose(self) -> ComposeResult:
        self._view = ScreenView()
        yield self._view

    def changed(self, session: Session | None, before: Session | None) -> None:
        terminal = _terminal_of(session)
        if terminal != _terminal_of(before):
            self._stop_following()
            self._show_screen(None)
            if session and terminal:
                self._following = self.operators.of_agent(session).follow(
                    session, lambda screen: self._pass_on(terminal, screen)
                )
            self._fit_soon()
        if not terminal or (self.reader and self.reader.display):
            self._show_tail()

    def _pass_on(self, terminal: object, screen: Screen | None) -> None:
        self.post_message(self.Arrived(terminal, screen))

    def on_terminal_pane_arrived(self, arrived: Arrived) -> None:
        if arrived.terminal == _terminal_of(self.session):
            self._show_screen(arrived.screen)
            if arrived.screen is None:
                self._show_tail()

    def _show_screen(self, screen: Screen | None) -> None:
        self._screen, self._view.display = screen, True
        self.read(None)
        self._view.draw(fitted(screen, *self.size) if screen else [])
        self.set_caption(_caption(screen) if screen else "")
        self.anchor(len(self._view.lines) > self.size.height)

    def _show_tail(self) -> None:
        self._view.display = False
        self.read(self.session)
        why = "no terminal" if self.session and self.session.pid else "not running"
        self.set_caption(f"{why}: the tail of its transcript")

    def on_resize(self) -> None:
        if self._screen:
            self._show_screen(self._screen)
        self._fit_soon()

    def _fit_soon(self) -> None:
        if self._fitting:
            self._fitting.stop()
        self._fitting = self.set_timer(_FIT_AFTER, self._fit)

    def _fit(self) -> None:
        """An agent lays out its own lines better than they can be folded."""
        session, (columns, rows) = self.session, self.scrollable_content_region.size
        is_a_run_here = session and session.pid and self.operators.is_here(session.host)
        if session and is_a_run_here and session.run and columns >= _FEWEST_COLUMNS:
            self.run_worker(
                partial(self._resize, session, (columns, max(rows, _FEWEST_ROWS))), thread=True
            )

    def _resize(self, session: Session, size: Size) -> None:
        with log.tolerating("sizing a terminal to its pane", *FAILURES):
            self.operators.here.fit(session, size)

    def _stop_following(self) -> None:
        if self._following:
            self._following.close()
            self._following = None

    on_unmount = _stop_following


def _terminal_of(session: Session | None) -> object:
    """What tells one terminal from another. None if there is none to show."""
    if session and (session.run or session.tmux_pane):
        return session.host, session.run, session.tmux_pane, session.pid
    return None


def _caption(screen: Screen) -> str:
    if screen.source == "ended":
        return (
            "last screen"
            if screen.exit_code is None
            else f"last screen, exit code {screen.exit_code}"
        )
    return "live, from tmux" if screen.source == "tmux" else "live"
