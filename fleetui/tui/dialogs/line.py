"""Asking for one line of text."""

from collections.abc import Sequence

from textual.widget import Widget

from fleetui.model.text import one_line
from fleetui.tui.dialogs.dialog import CANCEL, Choice, Dialog, Field

_SAVE = Choice("enter", "Save")


class AskLine(Dialog[str]):
    """Its result is the line, which may be empty."""

    def __init__(self, title: str, label: str, placeholder: str, value: str | None) -> None:
        super().__init__(title)
        self._field = Field(label, placeholder, one_line(value or ""))

    def fields(self) -> Sequence[Widget]:
        return [self._field]

    def on_mount(self) -> None:
        self.offer([_SAVE, CANCEL])
        self.set_focus(self._field.input)
        self._field.input.select_all()

    def chosen(self, choice: Choice) -> None:
        self.answer(self._field.text or "")

    def on_input_submitted(self) -> None:
        self.chosen(_SAVE)
