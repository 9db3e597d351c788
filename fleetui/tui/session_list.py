"""The list of sessions. It draws only the lines in view, and repaints only those that differ."""

import asyncio
import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from fleetui.actions.operators import Operators
from fleetui.model import labels
from fleetui.model.message import Match
from fleetui.model.session import Session, SessionRef
from fleetui.model.text import count, one_line
from fleetui.model.totals import Totals
from fleetui.sessions.row_columns import LAST
from fleetui.sessions.row_query import Line, Page
from fleetui.tui.columns import AGE_STEP, GUTTER, PLACE, TITLE, ColumnLayout, RowView, calm_age
from fleetui.tui.listing import Listing
from fleetui.tui.styling import ACCENT, ERROR, MUTED, TONES, WARNING, StyledText, compact, fit
from fleetui.tui.worktree_marks import WorktreeMarks

_MARK_TONES = {"!": ERROR, "?": WARNING}
_TITLE_BESIDE_FROM = 36


class Heading(NamedTuple):
    """A group's line."""

    name: str
    summary: str

    @classmethod
    def of(cls, group: str, grouping: str | None, totals: Totals) -> "Heading":
        parts = [count(totals.sessions, "session")]
        if totals.needing:
            parts.append(count(totals.needing, "needs you", "need you"))
        if totals.tokens:
            parts += (f"{compact(totals.tokens)} tokens", totals.cost)
        return cls(f"no {grouping}" if group == LAST else group, " · ".join(parts))


class LinePainter:
    """A theme's colours as ready styles. Without colour, the cursor is in reverse video."""

    def __init__(self, variables: dict[str, str], no_color: bool) -> None:
        plain = Style(color=variables["text"], bgcolor=variables["background"])
        cursor = Style(bgcolor=variables["block-cursor-background"], bold=True, reverse=no_color)
        self._plain = {"": plain} | {
            tone: plain + Style(color=variables[tone[1:]]) for tone in TONES
        }
        self._plain["bold"] = self._plain[ACCENT] + Style(bold=True)
        self._cursor = {tone: style + cursor for tone, style in self._plain.items()}

    def draw(self, line: RowView | Heading | None, layout: ColumnLayout, width: int) -> Strip:
        if line is None:
            return self._strip((), width)
        if isinstance(line, Heading):
            name = f" ▾ {one_line(line.name, 60)}"
            return self._strip(((name, "bold"), (f"  {line.summary}", MUTED)), width)
        session, gap = line.session, " " * layout.gap
        spans = [
            ("●" if line.marked else "▌" if line.is_cursor else " ", ACCENT),
            (f"{(mark := labels.mark(session))} ", _MARK_TONES.get(mark, MUTED)),
        ]
        for column, size in layout.widths.items():
            if column is TITLE and line.match:
                spans += (*_found(session.title or "", line.match, size), (gap, ""))
                continue
            text, tone = column.cell(line)
            if column is PLACE and cell_len(text) > size:
                text = text.rpartition("/")[2]
                if line.worktree_mark and cell_len(text) > size:  # It is the name that is cut.
                    text = fit(text, max(size - len(line.worktree_mark), 0)) + line.worktree_mark
            spans.append((fit(text, size, right=column.right) + gap, tone))
        return self._strip(spans, width, line.is_cursor)

    def titles(self, layout: ColumnLayout, width: int) -> Strip:
        titles = (
            fit(column.title, size, right=column.right) for column, size in layout.widths.items()
        )
        return self._strip([(" " * GUTTER + (" " * layout.gap).join(titles), MUTED)], width)

    def _strip(self, spans: Iterable[StyledText], width: int, is_cursor: bool = False) -> Strip:
        styles = self._cursor if is_cursor else self._plain
        strip = Strip([Segment(text, styles[tone]) for text, tone in spans])
        return strip.adjust_cell_length(width, styles[""]).simplify()


def _found(title: str, match: Match, width: int) -> list[StyledText]:
    """What a search found, with the words picked out, after the title if there is room."""
    head = fit(title, width * 2 // 5) + " › " if width >= _TITLE_BESIDE_FROM else "› "
    room = max(width - cell_len(head), 0)
    first = match.spans[0][0] if match.spans else 0
    start = max(first - room // 4, 0)
    start = match.snippet.find(" ", start, first) + 1 or start if start else 0
    text, spans, done = fit(match.snippet[start:], room), [(head, "")], 0
    for begin, end in match.spans:
        spans += ((text[done : begin - start], MUTED), (text[begin - start : end - start], WARNING))
        done = end - start
    return [*spans, (text[done:], MUTED)]


class SessionList(ScrollView, can_focus=True, inherit_bindings=False):
    """The top line holds the columns' titles, and stays put."""

    ALLOW_SELECT = False

    class Moved(Message):
        """A person has put the cursor on another session."""

    def __init__(
        self, listing: Listing, operators: Operators, on_page: Callable[[], object]
    ) -> None:
        """`on_page` is called once the listing has been read again."""
        super().__init__()
        self._on_page = on_page
        self._is_reading = self._must_read = self._must_reveal = self._is_resting = False
        self._direction = 1
        self.listing = listing
        self.cursor: SessionRef | None = None
        self.was_moved = False
        """Whether a person has moved the cursor yet."""
        self.marked: dict[SessionRef, None] = {}
        """In the order in which they were marked."""
        self.worktrees = WorktreeMarks(operators, self.repaint)
        self._position = 0
        self._columns = ColumnLayout()
        self._in_view: list[RowView | Heading | None] = []
        self._strips: dict[int, Strip] = {}

    @property
    def session(self) -> Session | None:
        return self.listing.session(self.cursor)

    @property
    def in_view(self) -> list[Session]:
        return [line.session for line in self._in_view if isinstance(line, RowView)]

    @property
    def is_on_top(self) -> bool:
        return self._position <= bool(self.listing.grouping)

    @property
    def page(self) -> int:
        return max(self.size.height - 1, 1)

    def on_mount(self) -> None:
        self.set_interval(AGE_STEP / 2, self.repaint)
        self._take_theme()
        self.app.theme_changed_signal.subscribe(self, lambda _: self._take_theme())

    def _take_theme(self) -> None:
        self._painter = LinePainter(self.app.theme_variables, self.app.no_color)
        self._strips.clear()
        self.refresh()

    def sync(self, *, to_top: bool = False) -> None:
        """Catch up with the listing. The cursor stays on its session, wherever that has gone."""
        if to_top:
            self.cursor, self._position, self._direction, self._must_reveal = None, 0, 1, True
        self._must_read = True
        while self._must_read and not self._is_reading:
            self._must_read = False
            self._read()

    def sync_soon(self) -> None:
        """The rows in view are drawn now. Their order follows, once the last query is paid for."""
        if not (rest := self.listing.rest):
            self.sync()
            return
        self.repaint()
        if not self._is_resting:
            self._is_resting = True
            self.set_timer(rest, self._end_rest)

    def _end_rest(self) -> None:
        self._is_resting = False
        self.sync()

    def _read(self) -> None:
        top = self.scroll_offset.y
        follows = self._must_reveal or 0 <= self._position - top < self.page
        if self._must_reveal and not self.cursor:
            top = min(max(top, self._position - self.page + 1), self._position)
        list_layout, cursor = self.listing.layout, self.cursor

        def take(page: Page) -> None:
            self._is_reading = False
            if list_layout is self.listing.layout:
                self._take(page, is_current=cursor == self.cursor and not self._must_read)
            else:
                self._must_read = True

        def arrive(future: "asyncio.Future[Page]") -> None:
            if self.is_attached and not future.cancelled():
                take(future.result())
                if self._must_read:
                    self.sync()

        page = self.listing.read(top, self.page, cursor, follows=follows)
        self._is_reading = True
        if isinstance(page, Page):
            take(page)
        else:
            page.add_done_callback(lambda future: self.call_later(arrive, future))

    def _take(self, page: Page, *, is_current: bool) -> None:
        """A page that `is_current` was read for the cursor as it now is."""
        self.listing.show(page)
        self.virtual_size = Size(0, page.length + 1)
        was_in_view = 0 <= self._position - self.scroll_offset.y < self.page
        position = page.position(self.cursor)
        if position is not None:
            self._position = position
        elif is_current:
            self._place_cursor(self._position)
        if was_in_view or self._must_reveal:
            self._reveal_cursor()
        self._must_reveal &= not is_current or (self.cursor is None and page.length > 0)
        self.repaint()
        self._on_page()

    def move(self, distance: int) -> None:
        self.move_to(self._position + distance, 1 if distance > 0 else -1)

    def move_to(self, position: int, direction: int = 1) -> None:
        self.was_moved, self._direction = True, direction
        self.worktrees.look_at(self.in_view, by_a_person=True)
        self._place_cursor(position)
        if self.cursor is None and self.listing.page.length:
            self._must_reveal = True
            self.sync()
        self._reveal_cursor()
        self.repaint()
        self.post_message(self.Moved())

    def go_to(self, ref: SessionRef) -> None:
        self.was_moved, self.cursor, self._must_reveal = True, ref, True
        self.sync()
        self.post_message(self.Moved())

    def _place_cursor(self, position: int) -> None:
        """Off the page that has been read, it is on no session until the next one comes."""
        listing = self.listing
        position = max(min(position, listing.page.length - 1), 0)
        if (line := listing.line(position)) and line.ref is None:
            position += self._direction if position else 1
        self._position, self.cursor = (
            position,
            line.ref if (line := listing.line(position)) else None,
        )

    def _reveal_cursor(self) -> None:
        # One line of context above it, which is where a group's heading is.
        top = min(self.scroll_offset.y, max(self._position - 1, 0))
        top = max(top, self._position - self.page + 1)
        if top != self.scroll_offset.y and self.size.height:
            self.scroll_to(y=top, animate=False, force=True, immediate=True)

    def measure_afresh(self) -> None:
        """Give back the room that rows have needed so far."""
        self._columns, self._in_view = ColumnLayout(), []

    def repaint(self) -> None:
        top, now, width = self.scroll_offset.y, time.time(), self.scrollable_content_region.width
        before, lines = self._in_view, map(self.listing.line, range(top, top + self.page))
        self._in_view = [line and self._view(line, now) for line in lines]
        changed = [y for y, line in enumerate(self._in_view) if before[y : y + 1] != [line]]
        rows = (line for y in changed if isinstance(line := self._in_view[y], RowView))
        if self._columns.update(width, self.listing.spans_hosts, rows):
            self._strips.clear()
            self.refresh()
        if changed:
            self.worktrees.look_at(self.in_view)
        for y in changed:
            self._strips.pop(y, None)
            self.refresh(Region(0, y + 1, width, 1))

    def _view(self, line: Line, now: float) -> RowView | Heading | None:
        listing, ref = self.listing, line.ref
        if ref is None:
            return Heading.of(line.group, listing.grouping, listing.groups[line.group])
        if (session := listing.session(ref)) is None:
            return None
        age, activity = calm_age(session, now), listing.activity.get(ref)
        match = listing.matches.get(ref)
        is_marked, mark = ref in self.marked, self.worktrees.of(session)
        return RowView(session, age, activity, match, is_marked, ref == self.cursor, mark)

    def render_line(self, y: int) -> Strip:
        width = self.scrollable_content_region.width
        if y == 0:
            return self._painter.titles(self._columns, width)
        strip = self._strips.get(y - 1)
        if strip is None or strip.cell_length != width:
            line = self._in_view[y - 1] if y <= len(self._in_view) else None
            strip = self._strips[y - 1] = self._painter.draw(line, self._columns, width)
        return strip

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self._show_the_view()

    def _show_the_view(self) -> None:
        if not self.listing.has_lines(self.scroll_offset.y, self.page):
            self.call_later(self.sync)
        self.repaint()

    def on_resize(self) -> None:
        self._in_view = []
        self._reveal_cursor()
        self._show_the_view()

    def on_unmount(self) -> None:
        self.listing.close()
        self.worktrees.close()

    def on_click(self, event: events.Click) -> None:
        position = self.scroll_offset.y + event.y - 1
        if event.y and position < self.listing.page.length:
            self.move_to(position)
            if event.x < 2 or event.ctrl:
                self.app.call_later(self.app.run_action, "do('mark')")
            elif event.chain == 2:
                self.app.call_later(self.app.run_action, "do('zoom')")
