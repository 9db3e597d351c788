"""The main screen. It takes the engine's updates, and keeps its parts in step with the cursor."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from textual import events
from textual.app import ComposeResult
from textual.message import Message
from textual.screen import Screen
from textual.widget import Widget
from textual.widgets import Static

from fleetui.actions.obstacles import why_not, why_read_only
from fleetui.actions.operators import Operators
from fleetui.model.session import Session, SessionRef
from fleetui.model.text import printable
from fleetui.model.update import Health, Update
from fleetui.tui.guidance import Guidance
from fleetui.tui.header import Header, empty_state
from fleetui.tui.keymap import Keymap
from fleetui.tui.listing import Listing
from fleetui.tui.panes.tabs import PaneTabs
from fleetui.tui.read_marks import ReadMarks
from fleetui.tui.session_list import SessionList
from fleetui.tui.update_queue import UpdateQueue

if TYPE_CHECKING:
    from fleetui.tui.app import Dashboard
    from fleetui.tui.filter_bar import FilterBar

_LIST_SHARE = 0.5
_FEWEST_LINES = 4
_WHILE_FILTERING = ("down", "up", "back", "quit")


class Board(Screen[None], inherit_bindings=False):
    """The header, the list, the advice, the panes and the footer."""

    AUTO_FOCUS = "SessionList"
    app: Dashboard

    class UpdatesArrived(Message):
        """There is something in the `UpdateQueue`."""

    def __init__(self, updates: UpdateQueue, operators: Operators, label: str) -> None:
        super().__init__()
        self.context, self.operators = operators.context, operators
        self.keymap = Keymap(self.context.settings.keys, self.context.settings.commands)
        self.health = Health(store=self.context.store.label, store_answered=False)
        self.listing = Listing()
        self.header = Header(self.keymap, label, self.context.settings.read_only)
        self.list = SessionList(self.listing, operators, self._on_page)
        self.panes = PaneTabs(self.listing, operators, self.keymap)
        self.filter_bar: FilterBar | None = None
        self._updates = updates
        self._read_marks = ReadMarks(self)
        self._guidance = Guidance(self)
        self._empty = Static(id="empty")
        self._awaited: SessionRef | None = None
        """A session that has just been started, to go to once it is listed."""
        self._agent: Session | None = None
        """The row at the cursor, as it was when it last had a process."""

    def compose(self) -> ComposeResult:
        yield from (self.header, self._empty, self.list)
        yield from (self._guidance.advice, self.panes, self._guidance.footer)

    def on_mount(self) -> None:
        self._updates.wake = lambda: self.post_message(self.UpdatesArrived())
        self.on_board_updates_arrived()

    def on_board_updates_arrived(self) -> None:
        for line in self._updates.take_log_lines():
            self.notify(printable(line), title="Log", severity="warning", timeout=8, markup=False)
        if not (update := self._updates.take()):
            return
        # Until the first read is over, the most urgent session may be yet to come.
        is_settling = bool(self.health.progress) or not self.health.store_answered
        if update.health.store_answered and not self.health.store_answered:
            self.list.measure_afresh()  # Rows that could not wait for it said `unreachable`.
        self.health, revision = update.health, self.listing.revision
        self._note_the_agent()
        self.listing.take(update)
        self._follow_the_agent(update)
        for ref in update.removed:
            self.list.marked.pop(ref, None)
        if is_settling or not self.list.session:
            self.list.sync(to_top=is_settling and not self.list.was_moved)
        elif revision != self.listing.revision:
            self.list.sync_soon()
        else:
            self.list.repaint()
        if update.events:
            self.panes.show_events()
        if update.raised:
            self.app.alert(update.raised)
        if self._awaited:
            self.go_to(self._awaited)
        self.sync()

    def _note_the_agent(self) -> None:
        session = self.list.session
        if session and session.pid:
            self._agent = session
        elif self._agent and self._agent.ref != self.list.cursor:
            self._agent = None

    def _follow_the_agent(self, update: Update) -> None:
        """After a `/clear` or a start-up dialog, the same process has another row."""
        agent, sessions = self._agent, self.listing.sessions
        if not agent or ((own := sessions.get(agent.ref)) and own.pid):
            return
        has_just_left = agent.ref in (*update.removed, *(row.ref for row in update.changed))
        for row in sessions.in_memory() if has_just_left else update.changed:
            if (row.host, row.pid) == (agent.host, agent.pid):
                self._awaited, self._agent = row.ref, None
                return

    @property
    def selected(self) -> Session:
        """For actions on one session, which are not run when there is none."""
        assert self.list.session
        return self.list.session

    def targets(self) -> list[Session]:
        """The marked sessions in the list's order, or else the one at the cursor."""
        return self.listing.in_order(self.list.marked) or [self.selected]

    @property
    def open_pane(self) -> Widget | None:
        return self.focused if self.has_class("zoomed") else None

    def action_for(self, key: events.Key) -> str | None:
        """The action that a key stands for, unless it is being typed into something."""
        focused, name = self.focused, self.keymap.on_board.get(key.key)
        if self.filter_bar and focused is self.filter_bar.input:
            return name if name in _WHILE_FILTERING and not key.is_printable else None
        if focused and focused.has_class("transcript"):
            return self.keymap.in_transcript.get(key.key)
        return None if focused and focused.has_class("typing") else name

    def why_not(self, name: str) -> str | None:
        action = self.keymap.actions[name]
        if action.changes and (reason := why_read_only(self.context)):
            return reason
        # The preview says which of the marked sessions are skipped, and why.
        if not action.needs_session or (action.many and self.list.marked):
            return None
        if not (session := self.list.session):
            return "no session is selected"
        return why_not(action.judged_as, session) if action.judged_as else None

    def set_marks(self, refs: Iterable[SessionRef]) -> None:
        self.list.marked = dict.fromkeys(refs)
        self.list.repaint()
        self.sync()

    def rearranged(self) -> None:
        self.list.sync(to_top=True)

    def _on_page(self) -> None:
        self.sync()
        if self.filter_bar:
            self.filter_bar.show_count()

    def go_to(self, started: SessionRef) -> None:
        """Show the terminal of a session that has been started, as soon as it is listed."""
        self._awaited = None if started in self.listing.sessions else started
        if (row := self.listing.sessions.get(started)) and self.listing.layout.shows(row):
            self.list.go_to(started)
            self.panes.prefer(started, "Terminal")

    @contextmanager
    def busy(self, what: str) -> Iterator[None]:
        self._guidance.under_way.append(what)
        self._guidance.sync()
        try:
            yield
        finally:
            self._guidance.under_way.remove(what)
            self._guidance.sync()

    def sync(self) -> None:
        """Bring everything but the list's own lines up to date. What is the same is not redrawn."""
        self.header.show(self.listing, self.health)
        self._share_the_height()
        self._guidance.sync()
        self._read_marks.sync()
        self.panes.show(self.list.session)

    on_resize = on_session_list_moved = sync

    def _share_the_height(self) -> None:
        health, listing = self.health, self.listing
        is_reading = health.progress or health.history
        is_empty = bool(health.looked_in) and not (is_reading or listing.totals.sessions)
        if is_empty != self.has_class("empty"):
            self.set_class(is_empty, "empty")
            self.set_focus(None if is_empty else self.list)
        if is_empty:
            self._empty.update(empty_state(health, self.keymap))
        # By all the sessions, not those shown, so that nothing jumps while a filter is typed.
        wanted = max(listing.totals.sessions + len(listing.groups) + 1, _FEWEST_LINES)
        self.list.styles.height = min(wanted, max(int(self.size.height * _LIST_SHARE) - 2, 2))
