"""pyte's screen, with what the agents' interfaces need and it lacks or gets wrong."""

import re
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import Any

import pyte
from pyte import modes
from pyte.screens import Char, Margins, StaticDefaultDict
from wcwidth import wcwidth

from fleetui.model.text import printable
from fleetui.terminal.pens import BLANK, style_of
from fleetui.terminal.screen import PLAIN, Screen, Span

CellRow = StaticDefaultDict[int, Char]
Page = dict[int, CellRow]
_MARKS_IN_A_CELL = 8
_is_narrow = re.compile("[ -~\u2500-\u259f]+").fullmatch
"""ASCII, boxes and blocks: most of what is drawn."""


class Grid(pyte.Screen):
    """The cells of a screen, main or alternate, with the cursor."""

    def __init__(self, columns: int, lines: int) -> None:
        self.last_alternate: list[list[Span]] = []
        """What the alternate screen last showed, before it was cleared or left."""
        self._rendered: dict[int, list[Span]] = {}
        super().__init__(columns, lines)

    def reset(self) -> None:
        super().reset()
        self.savepoints.clear()
        self._main: tuple[Page, int, int] | None = None
        self._last_drawn = " "

    def draw(self, data: str) -> None:
        """pyte drops the rest of the text at a variation selector or a joiner, and is slow."""
        self._last_drawn = data[-1]
        if _is_narrow(data) and modes.IRM not in self.mode and modes.DECAWM in self.mode:
            self._draw_narrow(data)
            return
        for char in data:
            width = wcwidth(char)
            if width == 2 and self.cursor.x == self.columns - 1:
                self.cursor.x += 1
            if width > 0:
                super().draw(char)
            else:
                self._add_mark(char)

    def _draw_narrow(self, text: str) -> None:
        cursor, pen = self.cursor, self.cursor.attrs[1:]
        while text:
            if cursor.x >= self.columns:
                self.carriage_return()
                self.index()
            piece, text = text[: self.columns - cursor.x], text[self.columns - cursor.x :]
            cells = [tuple.__new__(Char, (char, *pen)) for char in piece]
            self.buffer[cursor.y].update(enumerate(cells, cursor.x))
            self.dirty.add(cursor.y)
            cursor.x += len(piece)

    def _add_mark(self, mark: str) -> None:
        row, x = self.buffer[self.cursor.y], self.cursor.x - 1
        x -= not row[x].data
        if x >= 0 and len(row[x].data) < _MARKS_IN_A_CELL and printable(mark) == mark:
            row[x] = row[x]._replace(data=row[x].data + mark)
            self.dirty.add(self.cursor.y)

    def repeat(self, count: int) -> None:
        self.draw(self._last_drawn * min(count or 1, self.columns))

    def scroll_up(self, count: int) -> None:
        self._shift(self._region.top, count or 1)

    def scroll_down(self, count: int) -> None:
        self._shift(self._region.top, -(count or 1))

    def delete_lines(self, count: int | None = None) -> None:
        """pyte leaves a line in place when the one that should replace it was never written."""
        if self._region.top <= self.cursor.y <= self._region.bottom:
            self._shift(self.cursor.y, count or 1)
            self.carriage_return()

    @property
    def _region(self) -> Margins:
        return self.margins or Margins(0, self.lines - 1)

    def _shift(self, top: int, by: int) -> None:
        rows = range(top, self._region.bottom + 1)
        moved = {y - by: self.buffer.pop(y) for y in rows if y in self.buffer}
        self.buffer.update({y: row for y, row in moved.items() if y in rows})
        self.dirty.update(rows)

    def erase_in_display(self, how: int = 0, *args: Any, **kwargs: Any) -> None:
        """pyte gives the background only to written cells, and takes 3 (scrollback) for 2."""
        y = self.cursor.y
        if how == 2 or (how, self.cursor.x, y) == (0, 0, 0):
            self._remember_alternate()
        rows = {0: range(y + 1, self.lines), 1: range(y), 2: range(self.lines)}.get(how, ())
        blank = BLANK._replace(bg=self.cursor.attrs.bg)
        self.buffer.update({y: CellRow(blank) for y in rows})
        self.dirty.update(rows)
        if how < 2:
            self.erase_in_line(how)

    def erase_in_line(self, how: int = 0, private: bool = False) -> None:
        """pyte erases with the whole pen, which would leave underlined or reversed blanks."""
        pen, self.cursor.attrs = self.cursor.attrs, BLANK._replace(bg=self.cursor.attrs.bg)
        if how <= 2:
            super().erase_in_line(how)
        self.cursor.attrs = pen

    def set_region(self, top: int, bottom: int = 0) -> None:
        self.set_margins(top or 1, bottom or self.lines)

    def save_cursor(self) -> None:
        """A terminal keeps one saved cursor, where pyte piles them up without end."""
        self.savepoints.clear()
        super().save_cursor()

    def restore_cursor(self) -> None:
        super().restore_cursor()
        self.save_cursor()

    def use_alternate(self, wanted: bool) -> None:
        if wanted and self._main is None:
            self._main = self.buffer, self.cursor.x, self.cursor.y
            self.buffer = defaultdict(lambda: CellRow(BLANK))
        elif self._main and not wanted:
            self._remember_alternate()
            (self.buffer, self.cursor.x, self.cursor.y), self._main = self._main, None
            self.ensure_hbounds()
            self.ensure_vbounds()
        self.dirty.update(range(self.lines))

    def _remember_alternate(self) -> None:
        if self._main and (screen := self.picture()).text:
            self.last_alternate = screen.lines

    def fit(self, columns: int, lines: int) -> None:
        """Resize. Only as many top rows are lost as it takes to keep the cursor in sight."""
        self.margins = None
        if (lost := self.cursor.y + 1 - lines) > 0:
            self._shift(0, lost)
        for y in range(lines, self.lines):
            self.buffer.pop(y, None)
        self.lines = lines
        self.resize(lines, columns)
        self.tabstops = set(range(8, columns, 8))
        self.ensure_hbounds()
        self.ensure_vbounds()
        self.dirty.update(range(lines))

    def picture(self) -> Screen:
        self._rendered.update({y: self._spans(self.buffer[y]) for y in self.dirty})
        self.dirty.clear()
        cursor = min(self.cursor.x, self.columns - 1), self.cursor.y
        return Screen(
            columns=self.columns,
            lines=[self._rendered[y] for y in range(self.lines)],
            cursor=None if self.cursor.hidden else cursor,
        )

    def _spans(self, row: CellRow) -> list[Span]:
        spans = [
            Span("".join(cell.data for cell in cells), style_of(attributes))
            for attributes, cells in groupby(self._cells(row), lambda cell: cell[1:])
        ]
        if spans and spans[-1].style == PLAIN and (text := spans.pop().text.rstrip(" ")):
            spans.append(Span(text))
        return spans

    def _cells(self, row: CellRow) -> Iterator[Char]:
        """A row's cells, less second halves. Half a wide character is a blank, to keep columns."""
        cells = map(row.__getitem__, range(self.columns))
        for cell in cells:
            while cell.data > "\u10ff" and wcwidth(cell.data[0]) == 2:
                following = next(cells, None)
                if following and not following.data:
                    break
                yield cell._replace(data=" ")
                if following is None:
                    return
                cell = following
            yield cell if cell.data else cell._replace(data=" ")
