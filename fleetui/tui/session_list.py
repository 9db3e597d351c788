"""The list of sessions. It draws only the lines in view, and repaints only those that differ."""

import time
from collections.abc import Iterable

from textual import events
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from fleetui.model.session import Session, SessionRef
from fleetui.tui.columns import AGE_STEP, Layout, Row, calm_age
from fleetui.tui.drawing import Heading, Pen
from fleetui.tui.roster import Line, Roster


class SessionList(ScrollView, can_focus=True, inherit_bindings=False):
    """The top line holds the columns' titles, and stays put."""

    ALLOW_SELECT = False

    class Moved(Message):
        """A person has put the cursor on another session."""

    def __init__(self, roster: Roster) -> None:
        super().__init__()
        self.roster = roster
        self.cursor: SessionRef | None = None
        self.steered = False
        """Whether a person has moved the cursor yet."""
        self.marked: dict[SessionRef, None] = {}
        """In the order in which they were marked."""
        self._position = 0
        self._columns = Layout()
        self._in_view: list[Row | Heading | None] = []
        self._strips: dict[int, Strip] = {}

    @property
    def session(self) -> Session | None:
        return self.roster.sessions.get(self.cursor) if self.cursor else None

    @property
    def in_view(self) -> list[Session]:
        return [line.session for line in self._in_view if isinstance(line, Row)]

    @property
    def page(self) -> int:
        return max(self.size.height - 1, 1)

    def on_mount(self) -> None:
        self.set_interval(AGE_STEP / 2, self.repaint)
        self._take_theme()
        self.app.theme_changed_signal.subscribe(self, lambda _: self._take_theme())

    def _take_theme(self) -> None:
        self._pen = Pen(self.app.theme_variables, self.app.no_color)
        self._strips.clear()
        self.refresh()

    def sync(self, *, to_top: bool = False) -> None:
        """Catch up with the roster. The cursor stays on its session, wherever that has gone."""
        self.virtual_size = Size(0, len(self.roster.lines) + 1)
        position = 0 if to_top else self.roster.position(self.cursor)
        was_in_view = 0 <= self._position - self.scroll_offset.y < self.page
        self._place_cursor(self._position if position is None else position, 1)
        if was_in_view or to_top:
            self._reveal_cursor()
        self.repaint()

    def move(self, distance: int) -> None:
        self.move_to(self._position + distance, 1 if distance > 0 else -1)

    def move_to(self, position: int, direction: int = 1) -> None:
        self.steered = True
        self._place_cursor(position, direction)
        self._reveal_cursor()
        self.repaint()
        self.post_message(self.Moved())

    def around(self, direction: int) -> Iterable[tuple[int, Session]]:
        """Each session from the one after the cursor, round to the cursor's own."""
        lines = self.roster.lines
        for step in range(1, len(lines) + 1):
            position = (self._position + step * direction) % len(lines)
            if ref := lines[position].ref:
                yield position, self.roster.sessions[ref]

    def _place_cursor(self, position: int, direction: int) -> None:
        lines = self.roster.lines
        position = max(min(position, len(lines) - 1), 0)
        if lines and lines[position].ref is None:
            position += direction if position else 1
        self._position, self.cursor = position, lines[position].ref if lines else None

    def _reveal_cursor(self) -> None:
        # One line of context above it, which is where a group's heading is.
        top = min(self.scroll_offset.y, max(self._position - 1, 0))
        top = max(top, self._position - self.page + 1)
        if top != self.scroll_offset.y and self.size.height:
            self.scroll_to(y=top, animate=False, force=True, immediate=True)

    def repaint(self) -> None:
        top, now, width = self.scroll_offset.y, time.time(), self.scrollable_content_region.width
        before = self._in_view
        self._in_view = [self._view(line, now) for line in self.roster.lines[top : top + self.page]]
        self._in_view += [None] * (self.page - len(self._in_view))
        changed = [y for y, line in enumerate(self._in_view) if before[y : y + 1] != [line]]
        rows = (line for y in changed if isinstance(line := self._in_view[y], Row))
        if self._columns.update(width, self.roster.spans_hosts, rows):
            self._strips.clear()
            self.refresh()
        for y in changed:
            self._strips.pop(y, None)
            self.refresh(Region(0, y + 1, width, 1))

    def _view(self, line: Line, now: float) -> Row | Heading:
        roster, ref, session = self.roster, line.ref, line.session
        if ref is None or session is None:
            return Heading.of(line.group, roster.grouping, roster.groups[line.group])
        age, activity = calm_age(session, now), roster.activity.get(ref)
        match = roster.matches.get(ref)
        return Row(session, age, activity, match, ref in self.marked, ref == self.cursor)

    def render_line(self, y: int) -> Strip:
        width = self.scrollable_content_region.width
        if y == 0:
            return self._pen.titles(self._columns, width)
        strip = self._strips.get(y - 1)
        if strip is None or strip.cell_length != width:
            line = self._in_view[y - 1] if y <= len(self._in_view) else None
            strip = self._strips[y - 1] = self._pen.draw(line, self._columns, width)
        return strip

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self.repaint()

    def on_resize(self) -> None:
        self._in_view = []
        self._reveal_cursor()
        self.repaint()

    def on_click(self, event: events.Click) -> None:
        position = self.scroll_offset.y + event.y - 1
        if event.y and position < len(self.roster.lines):
            self.move_to(position)
            if event.x < 2 or event.ctrl:
                self.app.call_later(self.app.run_action, "do('mark')")
            elif event.chain == 2:
                self.app.call_later(self.app.run_action, "do('zoom')")
