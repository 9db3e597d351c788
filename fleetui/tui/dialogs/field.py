"""A labelled line of text to type in."""

from textual.app import ComposeResult
from textual.containers import HorizontalGroup
from textual.widgets import Input, Static


class Field(HorizontalGroup):
    def __init__(self, label: str, placeholder: str = "", value: str = "") -> None:
        super().__init__()
        self._label = label
        self.input = Input(value, placeholder, compact=True, select_on_focus=False)
        self.input.set_reactive(Input.cursor_blink, False)

    @property
    def text(self) -> str | None:
        return self.input.value.strip() or None

    def compose(self) -> ComposeResult:
        yield Static(self._label, markup=False)
        yield self.input
