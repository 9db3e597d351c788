"""Typing to an agent, with its question in view."""

from collections.abc import Sequence

from textual.widget import Widget

from fleetui.actions.operators import Following, Operator
from fleetui.model.session import Session
from fleetui.terminal.screen import Screen
from fleetui.tui.dialogs.dialog import CANCEL, Choice, Dialog, Field
from fleetui.tui.screen_view import ScreenView, fitted

_SEND = Choice("enter", "Send")
_LINES_AROUND = 6
"""The frame, the field and the choices."""


class Reply(Dialog[str]):
    """Its result is the text to send. For one session, it shows the live screen."""

    def __init__(
        self, title: str, session: Session | None = None, operator: Operator | None = None
    ) -> None:
        super().__init__(title, classes="wide" if session else "")
        self._session, self._operator = session, operator
        self._following: Following | None = None
        self._view = ScreenView()
        self._field = Field("Reply", "what to say, or the key of a choice")

    def body(self) -> Sequence[Widget]:
        return [self._view]

    def fields(self) -> Sequence[Widget]:
        return [self._field]

    def on_mount(self) -> None:
        self.set_focus(self._field.input)
        self.offer([_SEND, CANCEL])
        if self._session and self._operator:
            self._following = self._operator.follow(self._session, self._pass_on)

    def on_unmount(self) -> None:
        if self._following:
            self._following.close()

    def _pass_on(self, screen: Screen | None) -> None:
        if screen:
            self.call_after_refresh(self._draw, screen)

    def _draw(self, screen: Screen) -> None:
        room = max(self.app.size.height - _LINES_AROUND, 1)
        self._view.draw(fitted(screen, self.scroller.size.width, room)[-room:])

    def chosen(self, choice: Choice) -> None:
        self.answer(self._field.input.value)

    def on_input_submitted(self) -> None:
        # A bare Enter accepts whatever the agent has selected, so only the button sends one.
        if self._field.input.value:
            self.chosen(_SEND)
