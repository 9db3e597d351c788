"""The panes, with their tabs, and the latest events beside them."""

import asyncio
from importlib import import_module

from textual import events
from textual.app import ComposeResult
from textual.containers import Container, Horizontal
from textual.content import Content

from fleetui.actions.operators import Operators
from fleetui.model.session import Session, SessionRef
from fleetui.tui.advice import advise
from fleetui.tui.keymap import Keymap
from fleetui.tui.listing import Listing
from fleetui.tui.panes.events import EventsPane, LatestEvents
from fleetui.tui.panes.pane import SessionPane
from fleetui.tui.styling import KEY, MUTED, styled

PANES = ("Copies", "Terminal", "Transcript", "Usage", "Events")
"""Each is the class `<Name>Pane` in the module of its name, imported when it is first shown."""
_ROOM_FOR_BOTH = 160
"""On a narrower screen, a terminal or a transcript gets the whole width."""
_ROOM_BESIDE_COPIES = 80
_BETWEEN_TABS = "  "
_REDRAW_EVERY = 0.05
"""While a key repeats, or a session is written to, the pane is redone no more often than this."""


class PaneTabs(Horizontal):
    """Until a person picks a pane, it shows the one that says most about the session."""

    def __init__(self, listing: Listing, operators: Operators, keymap: Keymap) -> None:
        super().__init__()
        self.picked: str | None = None
        self.current = PANES[0]
        self._listing, self._operators, self._keymap = listing, operators, keymap
        self._frame = Container(id="frame")
        self._latest = LatestEvents(listing)
        self._panes: dict[str, SessionPane] = {}
        self._session: Session | None = None
        self._preferred: tuple[SessionRef, str] | None = None
        self._redoing = asyncio.Lock()
        self._urgent_pane: str | None = None
        self._is_waiting, self._is_stale = True, True

    @property
    def pane(self) -> SessionPane | None:
        return self._panes.get(self.current)

    def compose(self) -> ComposeResult:
        self._latest.border_title = self._tab("Events")
        yield self._frame
        yield self._latest

    def on_mount(self) -> None:
        self._draw_frame()
        self.call_after_refresh(self._wake)  # The rows are painted first.

    def show_events(self) -> None:
        self._latest.refresh()
        if isinstance(self.pane, EventsPane):
            self.pane.redraw()

    def show(self, session: Session | None) -> None:
        if session is not self._session:
            self._session = session
            self._redo_soon()

    def show_match(self) -> None:
        """A search has said where its words are, which the transcript can jump to."""
        if self.pane:
            self.pane.changed(self._session, self._session)
        self._redo_soon()

    def pick(self, name: str | None) -> None:
        self.picked = name
        self._redo_soon()

    async def open(self, name: str) -> SessionPane:
        """Pick a pane, and wait until it is in view."""
        self.picked = name
        await self._redo()
        return self._panes[name]

    def prefer(self, ref: SessionRef, name: str) -> None:
        """Show this pane for as long as the cursor is on this session."""
        self._preferred = ref, name
        session = self._listing.session(ref)
        self._urgent_pane = self._urgent_pane_of(session) if session else None
        self.pick(None)

    def _redo_soon(self) -> None:
        self._is_stale = True
        if not self._is_waiting:
            self._is_waiting = True
            self.call_later(self._wake)

    async def _wake(self) -> None:
        self._is_waiting = self._is_stale
        if self._is_stale:
            self._is_stale = False
            await self._redo()
            self.set_timer(_REDRAW_EVERY, self._wake)

    async def _redo(self) -> None:
        async with self._redoing:
            if (name := self._wanted()) not in self._panes:
                path = f"fleetui.tui.panes.{name.lower()}"
                kind = getattr(await asyncio.to_thread(import_module, path), f"{name}Pane")
                self._panes[name] = kind(self._listing, self._operators, self._keymap)
                await self._frame.mount(self._panes[name])
            if self._panes[name].is_mounted:  # Nothing is mounted once the app is closing.
                self._turn_to(name)

    def _turn_to(self, name: str) -> None:
        before, pane = self.pane, self._panes[name]
        self.current = name
        if before and before is not pane:
            before.show(None)
        if before is not pane or pane.display != (self._session is not None):
            self._draw_frame()
        has_content = self._session is not None or name == "Events"
        for other in self._panes.values():
            other.display = other is pane and has_content
        pane.show(self._session)
        if pane is not before and self.screen.has_class("zoomed"):
            pane.enter()

    def _wanted(self) -> str:
        session = self._session
        if self.picked or not session:
            return self.picked or self.current
        # On one session the pane holds still, unless something new calls for another.
        before, self._urgent_pane = self._urgent_pane, self._urgent_pane_of(session)
        is_news = self._urgent_pane not in (None, before) and not self.screen.has_class("zoomed")
        if is_news or not self._preferred or self._preferred[0] != session.ref:
            self._preferred = session.ref, self._urgent_pane or advise(session).pane
        return self._preferred[1]

    def _urgent_pane_of(self, session: Session) -> str | None:
        if session.ref in self._listing.matches:
            return "Transcript"
        return advise(session).pane if session.needs_person else None

    def _tab(self, name: str) -> Content:
        text = f"{self._keymap.shown(name.lower())} {name}"
        return styled((f" {text} ", f"{KEY} reverse") if name == self.current else (text, MUTED))

    def _tabs(self) -> dict[str, Content]:
        beside = self._has_events_beside and not self.screen.has_class("zoomed")
        return {name: self._tab(name) for name in PANES if not (beside and name == "Events")}

    @property
    def _has_events_beside(self) -> bool:
        needed = _ROOM_BESIDE_COPIES if self.current == "Copies" else _ROOM_FOR_BOTH
        return self.current != "Events" and self.app.size.width >= needed

    def _draw_frame(self) -> None:
        caption = self.pane.caption if self.pane and self._session else ""
        self._frame.border_title = Content(_BETWEEN_TABS).join(self._tabs().values())
        self._frame.border_subtitle = styled((caption, MUTED)) if caption else None
        self._latest.set_class(self.current == "Terminal", "slim")
        self._latest.set_class(not self._has_events_beside, "hidden")

    on_session_pane_captioned = on_resize = _draw_frame

    def on_click(self, event: events.Click) -> None:
        if event.widget is self._latest:
            self.pick("Events")
        x, y = event.screen_offset - self._frame.region.offset
        edge = 3  # The frame's corner and padding.
        for name, tab in self._tabs().items():
            if y == 0 and edge <= x < edge + tab.cell_length:
                self.pick(name)
            edge += tab.cell_length + len(_BETWEEN_TABS)
