"""What the panes have in common."""

from textual.containers import VerticalScroll
from textual.message import Message

from fleetui.actions.operators import Operators
from fleetui.model.session import Session
from fleetui.tui.keymap import Keymap
from fleetui.tui.listing import Listing


class SessionPane(VerticalScroll):
    """A pane that is about the session at the cursor."""

    FOCUS_ON_CLICK = False

    class Captioned(Message):
        """The caption has changed."""

    def __init__(self, listing: Listing, operators: Operators, keymap: Keymap) -> None:
        super().__init__()
        self.listing, self.operators, self.keymap = listing, operators, keymap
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
        self.screen.set_focus(self)

    def action_move(self, lines: int) -> None:
        self.scroll_relative(y=lines)

    def action_page(self, direction: int) -> None:
        self.action_move(direction * self.size.height)

    def action_start(self) -> None:
        self.scroll_home()

    def action_follow(self) -> None:
        self.scroll_end()
