"""An agent's terminal, live and in colour; or for one with none, the tail of its transcript."""

from textual.app import ComposeResult
from textual.message import Message

from fleetui.actions.operators import Following
from fleetui.model.session import Session
from fleetui.terminal.screen import Screen
from fleetui.tui.panes.transcript import TranscriptPane
from fleetui.tui.screen_view import ScreenView, fitted


class TerminalPane(TranscriptPane):
    """Follows the screen of the session at the cursor, and of no other."""

    class Arrived(Message):
        """A screen, from the thread that follows `terminal`."""

        def __init__(self, terminal: object, screen: Screen | None) -> None:
            super().__init__()
            self.terminal, self.screen = terminal, screen

    _following: Following | None = None
    _screen: Screen | None = None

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
