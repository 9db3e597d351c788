"""An agent's screen, for the dialogs that type to it."""

from textual.widget import Widget

from fleetui.actions.operators import Following, Operator
from fleetui.model.session import Session
from fleetui.terminal.screen import Screen
from fleetui.tui.screen_view import ScreenView, fitted


class LiveScreen(ScreenView):
    """The foot of an agent's screen, in the room that `lines_around` leaves."""

    def __init__(self, session: Session, operator: Operator, lines_around: int) -> None:
        super().__init__()
        self.lines_around = lines_around
        self.shown: Screen | None = None
        self._session, self._operator = session, operator
        self._following: Following | None = None

    def on_mount(self) -> None:
        self._following = self._operator.follow(self._session, self._pass_on)

    def on_unmount(self) -> None:
        if self._following:
            self._following.close()

    def _pass_on(self, screen: Screen | None) -> None:
        if screen:
            self.call_after_refresh(self.show, screen)

    def show(self, screen: Screen) -> None:
        if not isinstance(self.parent, Widget):  # Its dialog has closed since this was sent.
            return
        self.shown, room = screen, max(self.app.size.height - self.lines_around, 1)
        self.draw(fitted(screen, self.parent.size.width, room)[-room:])
