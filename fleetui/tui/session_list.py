"""The list of sessions. It draws only the lines in view, and repaints only those that differ."""

import time
from collections.abc import Iterable
from typing import NamedTuple

from rich.cells import cell_len
from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.geometry import Region, Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from fleetui.model import labels
from fleetui.model.message import Match
from fleetui.model.session import Session, SessionRef
from fleetui.model.text import count, one_line
from fleetui.tui.columns import AGE_STEP, GUTTER, PLACE, TITLE, ColumnLayout, RowView, calm_age
from fleetui.tui.listing import UNGROUPED, Line, Listing, Totals
from fleetui.tui.styling import ACCENT, ERROR, MUTED, TONES, WARNING, StyledText, compact, fit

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
        return cls(f"no {grouping}" if group == UNGROUPED else group, " · ".join(parts))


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

    def __init__(self, listing: Listing) -> None:
        super().__init__()
        self.listing = listing
        self.cursor: SessionRef | None = None
        self.was_moved = False
        """Whether a person has moved the cursor yet."""
        self.marked: dict[SessionRef, None] = {}
        """In the order in which they were marked."""
        self._position = 0
        self._columns = ColumnLayout()
        self._in_view: list[RowView | Heading | None] = []
        self._strips: dict[int, Strip] = {}

    @property
    def session(self) -> Session | None:
        return self.listing.sessions.get(self.cursor) if self.cursor else None

    @property
    def in_view(self) -> list[Session]:
        return [line.session for line in self._in_view if isinstance(line, RowView)]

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
        self.virtual_size = Size(0, len(self.listing.lines) + 1)
        position = 0 if to_top else self.listing.position(self.cursor)
        was_in_view = 0 <= self._position - self.scroll_offset.y < self.page
        self._place_cursor(self._position if position is None else position, 1)
        if was_in_view or to_top:
            self._reveal_cursor()
        self.repaint()

    def move(self, distance: int) -> None:
        self.move_to(self._position + distance, 1 if distance > 0 else -1)

    def move_to(self, position: int, direction: int = 1) -> None:
        self.was_moved = True
        self._place_cursor(position, direction)
        self._reveal_cursor()
        self.repaint()
        self.post_message(self.Moved())

    def around(self, direction: int) -> Iterable[tuple[int, Session]]:
        """Each session from the one after the cursor, round to the cursor's own."""
        lines = self.listing.lines
        for step in range(1, len(lines) + 1):
            position = (self._position + step * direction) % len(lines)
            if ref := lines[position].ref:
                yield position, self.listing.sessions[ref]

    def _place_cursor(self, position: int, direction: int) -> None:
        lines = self.listing.lines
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
        self._in_view = [
            self._view(line, now) for line in self.listing.lines[top : top + self.page]
        ]
        self._in_view += [None] * (self.page - len(self._in_view))
        changed = [y for y, line in enumerate(self._in_view) if before[y : y + 1] != [line]]
        rows = (line for y in changed if isinstance(line := self._in_view[y], RowView))
        if self._columns.update(width, self.listing.spans_hosts, rows):
            self._strips.clear()
            self.refresh()
        for y in changed:
            self._strips.pop(y, None)
            self.refresh(Region(0, y + 1, width, 1))

    def _view(self, line: Line, now: float) -> RowView | Heading:
        listing, ref, session = self.listing, line.ref, line.session
        if ref is None or session is None:
            return Heading.of(line.group, listing.grouping, listing.groups[line.group])
        age, activity = calm_age(session, now), listing.activity.get(ref)
        match = listing.matches.get(ref)
        return RowView(session, age, activity, match, ref in self.marked, ref == self.cursor)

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
        self.repaint()

    def on_resize(self) -> None:
        self._in_view = []
        self._reveal_cursor()
        self.repaint()

    def on_click(self, event: events.Click) -> None:
        position = self.scroll_offset.y + event.y - 1
        if event.y and position < len(self.listing.lines):
            self.move_to(position)
            if event.x < 2 or event.ctrl:
                self.app.call_later(self.app.run_action, "do('mark')")
            elif event.chain == 2:
                self.app.call_later(self.app.run_action, "do('zoom')")
