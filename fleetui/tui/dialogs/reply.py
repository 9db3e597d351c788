"""Typing to an agent, with its question in view."""

from collections.abc import Sequence
from typing import NamedTuple

from textual.widget import Widget

from fleetui.actions.operators import Operator
from fleetui.model.dialogs import NO_DIALOG
from fleetui.model.session import Session
from fleetui.terminal.screen import Screen
from fleetui.terminal.views import view_of
from fleetui.tui.dialogs.dialog import CANCEL, Choice, Dialog
from fleetui.tui.dialogs.lines_field import LinesField
from fleetui.tui.dialogs.live_screen import LiveScreen

_SEND = Choice("enter", "Send")
_LINES_AROUND = 5
"""The frame and the choices."""
_TALLEST_FIELD = 5


class ReplyText(NamedTuple):
    """What a person wrote, and the id of the dialog that they wrote it to, as `send` takes it."""

    text: str
    dialog: str | None


class Reply(Dialog[ReplyText]):
    """For one session, it shows the live screen. A reply to several answers no dialog."""

    def __init__(
        self,
        title: str,
        session: Session | None = None,
        operator: Operator | None = None,
        text: str = "",
    ) -> None:
        super().__init__(title, classes="wide" if session else "")
        self._session = session
        self._live = session and operator and LiveScreen(session, operator, _LINES_AROUND + 1)
        hint = "what to say, or a choice's number" if session else "what to say to each"
        self._field = LinesField("Reply", f"{hint}; ctrl+j for a new line")
        self._field.input.insert(text)
        self._begun_at: Screen | None = None
        """The screen as the text was begun. A dialog that opens later is not what it answers."""

    def body(self) -> Sequence[Widget]:
        return [self._live] if self._live else []

    def fields(self) -> Sequence[Widget]:
        return [self._field]

    def on_mount(self) -> None:
        self.set_focus(self._field.input)
        self.offer([_SEND, CANCEL])

    def on_text_area_changed(self) -> None:
        if live := self._live:
            self._begun_at = (self._begun_at or live.shown) if self._field.text else None
            height = min(self._field.input.wrapped_document.height, _TALLEST_FIELD)
            live.lines_around = _LINES_AROUND + height
            if live.shown:
                live.show(live.shown)

    def chosen(self, choice: Choice) -> None:
        if text := "\n".join(self._field.input.document.lines).rstrip():
            self.answer(ReplyText(text, self._dialog_seen()))

    def _dialog_seen(self) -> str | None:
        if not (self._session and self._live):
            return NO_DIALOG
        if not (screen := self._begun_at or self._live.shown):
            return None if self._session.state == "waiting" else NO_DIALOG
        dialog = view_of(self._session.harness, screen).dialog
        return dialog.id if dialog else NO_DIALOG

    def on_lines_input_submitted(self) -> None:
        self.chosen(_SEND)
