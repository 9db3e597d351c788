"""What the panes have in common."""

from textual.binding import Binding
from textual.containers import VerticalScroll
from textual.message import Message

from fleetui.fleet.operator import Operators
from fleetui.model.session import Session
from fleetui.tui.roster import Roster


class Pane(VerticalScroll):
    BINDINGS = [
        Binding("j", "scroll_down"),
        Binding("k", "scroll_up"),
        Binding("g", "scroll_home"),
        Binding("G", "scroll_end"),
        Binding("ctrl+d", "page_down"),
        Binding("ctrl+u", "page_up"),
    ]
    FOCUS_ON_CLICK = False

    class Captioned(Message):
        pass

    def __init__(self, roster: Roster, operators: Operators) -> None:
        super().__init__()
        self.roster, self.operators = roster, operators
        self.session: Session | None = None
        self.caption = ""
        """What the frame says of the contents: `live`, `ended`."""

    def show(self, session: Session | None) -> None:
        """Point the pane at a session, or at a newer row of it. With None, it is out of view."""
        before, self.session = self.session, session
        if session is not before:
            self.changed(session, before)

    def changed(self, session: Session | None, before: Session | None) -> None:
        raise NotImplementedError

    def set_caption(self, caption: str) -> None:
        if caption != self.caption:
            self.caption = caption
            self.post_message(self.Captioned())

    def enter(self) -> None:
        """Take the keyboard."""
        self.focus()
