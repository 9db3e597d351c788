"""The conversation."""

from fleetui.model.session import Session
from fleetui.tui.panes.pane import SessionPane
from fleetui.tui.reading.view import TranscriptView


class TranscriptPane(SessionPane):
    """Holds a `TranscriptView`, made when it is first needed."""

    reader: TranscriptView | None = None

    def changed(self, session: Session | None, before: Session | None) -> None:
        self.read(session)

    def read(self, session: Session | None) -> None:
        if session and not self.reader:
            self.reader = TranscriptView(self.operators, self.keymap)
            self.mount(self.reader)
        if self.reader:
            self.reader.display = session is not None
            self.reader.show(session, self.listing.matches.get(session.ref) if session else None)
            if self.screen.has_class("zoomed") and self.display and not self.has_focus_within:
                self.call_later(self.enter)

    def enter(self) -> None:
        self.screen.set_focus(self.reader if self.reader and self.reader.display else self)
