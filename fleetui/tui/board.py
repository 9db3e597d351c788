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

from fleetui.actions.by_host import Operators
from fleetui.model.session import Session, SessionRef
from fleetui.model.update import Health
from fleetui.tui.actions import ACTIONS
from fleetui.tui.feed import Feed
from fleetui.tui.guidance import Guidance
from fleetui.tui.keymap import Keymap
from fleetui.tui.masthead import Masthead, empty_state
from fleetui.tui.panes.deck import Deck
from fleetui.tui.roster import Roster
from fleetui.tui.session_list import SessionList

if TYPE_CHECKING:
    from fleetui.tui.app import Dashboard
    from fleetui.tui.filter_bar import FilterBar

_LIST_SHARE = 0.5
_FEWEST_LINES = 4
_WHILE_FILTERING = ("down", "up", "back", "quit")


class Board(Screen[None], inherit_bindings=False):
    AUTO_FOCUS = "SessionList"
    app: Dashboard

    class Fed(Message):
        pass

    def __init__(self, feed: Feed, operators: Operators, label: str) -> None:
        super().__init__()
        self.context, self.operators = operators.context, operators
        self.keymap = Keymap(self.context.settings.keys)
        self.health = Health(store=self.context.store.label, store_answered=False)
        self.roster = Roster()
        self.masthead = Masthead(self.keymap, label, self.context.settings.read_only)
        self.list = SessionList(self.roster)
        self.deck = Deck(self.roster, operators, self.keymap)
        self.filter_bar: FilterBar | None = None
        self._feed = feed
        self._guidance = Guidance(self)
        self._empty = Static(id="empty")
        self._awaited: SessionRef | None = None
        """A session that has just been started, to go to once it is listed."""

    def compose(self) -> ComposeResult:
        yield from (self.masthead, self._empty, self.list)
        yield from (self._guidance.advice, self.deck, self._guidance.footer)

    def on_mount(self) -> None:
        self._feed.wake = lambda: self.post_message(self.Fed())
        self.on_board_fed()

    def on_board_fed(self) -> None:
        if not (update := self._feed.take()):
            return
        # Until the first read is over, the most urgent session may be yet to come.
        is_settling = bool(self.health.progress) or not self.health.store_answered
        self.health = update.health
        self.roster.take(update)
        for ref in update.removed:
            self.list.marked.pop(ref, None)
        self.list.sync(to_top=is_settling and not self.list.steered)
        if update.events:
            self.deck.show_events()
        if update.raised:
            self.app.alert(update.raised)
        if self._awaited:
            self.go_to(self._awaited)
        self.sync()

    @property
    def selected(self) -> Session:
        """For actions on one session, which are not run when there is none."""
        assert self.list.session
        return self.list.session

    def targets(self) -> list[Session]:
        """The marked sessions in the list's order, or else the one at the cursor."""
        return self.roster.in_order(self.list.marked) or [self.selected]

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
        action = ACTIONS[name]
        if action.changes and self.context.settings.read_only:
            return "fleetui is read-only here"
        # The preview says which of the marked sessions are skipped, and why.
        if action.obstacle is None or (action.many and self.list.marked):
            return None
        return action.obstacle(self.list.session) if self.list.session else "no session is selected"

    def set_marks(self, refs: Iterable[SessionRef]) -> None:
        self.list.marked = dict.fromkeys(refs)
        self.list.repaint()
        self.sync()

    def rearranged(self) -> None:
        self.list.sync(to_top=True)
        self.sync()

    def go_to(self, started: SessionRef) -> None:
        """Show the terminal of a session that has been started, as soon as it is listed."""
        self._awaited = None if started in self.roster.sessions else started
        if (position := self.roster.position(started)) is not None:
            self.list.move_to(position)
            self.deck.prefer(started, "Terminal")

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
        self.masthead.show(self.roster, self.health)
        self._share_the_height()
        self._guidance.sync()
        self.deck.show(self.list.session)

    on_resize = on_session_list_moved = sync

    def _share_the_height(self) -> None:
        health, roster = self.health, self.roster
        is_empty = bool(health.looked_in) and not (health.progress or roster.sessions)
        if is_empty != self.has_class("empty"):
            self.set_class(is_empty, "empty")
            self.set_focus(None if is_empty else self.list)
        if is_empty:
            self._empty.update(empty_state(health, self.keymap))
        # By all the sessions, not those shown, so that nothing jumps while a filter is typed.
        wanted = max(len(roster.sessions) + len(roster.groups) + 1, _FEWEST_LINES)
        self.list.styles.height = min(wanted, max(int(self.size.height * _LIST_SHARE) - 2, 2))
