"""An agent's terminal, live and in colour; or for one with none, the tail of its transcript."""

from textual.app import ComposeResult
from textual.message import Message

from fleetui.actions.operator import Following
from fleetui.model.session import Session
from fleetui.terminal.screen import Screen
from fleetui.tui.panes.transcript import TranscriptPane
from fleetui.tui.screen_view import ScreenView, fitted


class TerminalPane(TranscriptPane):
    class Arrived(Message):
        def __init__(self, subject: object, screen: Screen | None) -> None:
            super().__init__()
            self.subject, self.screen = subject, screen

    _following: Following | None = None
    _screen: Screen | None = None

    def compose(self) -> ComposeResult:
        self._view = ScreenView()
        yield self._view

    def changed(self, session: Session | None, before: Session | None) -> None:
        subject = _subject(session)
        if subject != _subject(before):
            self._stop_following()
            self._show_screen(None)
            if session and subject:
                self._following = self.operators.on(session.host).follow(
                    session, lambda screen: self._pass_on(subject, screen)
                )
        if not subject or (self.reader and self.reader.display):
            self._show_tail()

    def _pass_on(self, subject: object, screen: Screen | None) -> None:
        self.post_message(self.Arrived(subject, screen))

    def on_terminal_pane_arrived(self, arrived: Arrived) -> None:
        if arrived.subject == _subject(self.session):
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


def _subject(session: Session | None) -> object:
    """What tells one terminal from another. None if there is none to show."""
    if session and (session.run or session.tmux_pane):
        return session.host, session.run, session.tmux_pane, session.pid
    return None


def _caption(screen: Screen) -> str:
    if screen.source == "ended":
        return "last screen" + (f", exit code {screen.exit_code}" * (screen.exit_code is not None))
    return "live, from tmux" if screen.source == "tmux" else "live"
