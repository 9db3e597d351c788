"""A field for text of several lines."""

from textual.app import ComposeResult
from textual.binding import Binding
from textual.containers import HorizontalGroup
from textual.message import Message
from textual.widgets import Static, TextArea


class LinesInput(TextArea):
    """Enter submits, as in a field of one line. Further lines are pasted, or begun with ctrl+j."""

    BINDINGS = [
        Binding("enter", "submit", priority=True),
        Binding("ctrl+j,shift+enter,alt+enter", "new_line"),
    ]

    class Submitted(Message):
        """Enter was pressed."""

    def action_submit(self) -> None:
        self.post_message(self.Submitted())

    def action_new_line(self) -> None:
        self.insert("\n")


class LinesField(HorizontalGroup):
    """A labelled `LinesInput`, which grows with its text."""

    def __init__(self, label: str, placeholder: str = "") -> None:
        super().__init__()
        self._label = label
        self.input = LinesInput(placeholder=placeholder, compact=True, highlight_cursor_line=False)
        self.input.set_reactive(TextArea.cursor_blink, False)

    @property
    def text(self) -> str | None:
        """A terminal pastes line ends as carriage returns."""
        return "\n".join(self.input.document.lines).strip() or None

    def compose(self) -> ComposeResult:
        yield Static(self._label, markup=False)
        yield self.input
