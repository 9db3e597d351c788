"""Small widgets that the board, the panes and the dialogs share."""

from collections.abc import Iterable, Sequence

from rich.style import Style
from textual.content import Content
from textual.geometry import Region, Size
from textual.strip import Strip
from textual.widget import Widget

from fleetui.tui.styling import stack

LabelledLine = tuple[Content, Content]
_NARROWEST = 10
_NOTHING = Content()


class Bar(Widget):
    """A line with items on the left and one on the right. If short of room, the last go."""

    def __init__(self, *, id: str | None = None) -> None:
        super().__init__(id=id)
        self._left: Sequence[Content] = ()
        self._right = _NOTHING

    def show(self, left: Sequence[Content], right: Content = _NOTHING) -> None:
        before, after = (*self._left, self._right), (*left, right)
        if len(before) != len(after) or not all(map(Content.is_same, before, after)):
            self._left, self._right = left, right
            self.refresh()

    def render(self) -> Content:
        room = max(self.size.width - self._right.cell_length - (2 if self._right else 0), 1)
        items = list(self._left)
        if Content("   ").join(items).cell_length <= room:
            return self._spread(Content("   ").join(items), room)
        while len(items) > 1 and Content("  ").join(items).cell_length > room:
            items.pop()
        return self._spread(Content("  ").join(items), room)

    def _spread(self, left: Content, room: int) -> Content:
        left = left.truncate(room, ellipsis=True)
        return (
            left.pad_right(self.size.width - left.cell_length - self._right.cell_length)
            + self._right
        )


class LabelledLines(Widget):
    """Labels, each with text that wraps beside it and not under it."""

    DEFAULT_CSS = "LabelledLines { height: auto; text-wrap: nowrap; }"

    def __init__(self, rows: Iterable[LabelledLine] = ()) -> None:
        super().__init__()
        self._rows = list(rows)

    def update(self, rows: Iterable[LabelledLine]) -> None:
        self._rows = list(rows)
        self.refresh(layout=True)

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        return len(self._lines(width))

    def render(self) -> Content:
        return stack(self._lines(self.size.width))

    def _lines(self, width: int) -> list[Content]:
        indent = max((label.cell_length + 2 for label, _ in self._rows), default=0)
        room, lines = max(width - indent, _NARROWEST), []
        for label, text in self._rows:
            fits = text.cell_length <= room and "\n" not in text.plain
            for line in [text] if fits else text.wrap(room):
                lines.append(label.pad_right(indent - label.cell_length) + line)
                label = Content()
        return lines


class Lines(Widget):
    """Ready-made lines, of which only those that differ are repainted."""

    ALLOW_SELECT = False
    lines: list[Strip] = []

    def draw(self, lines: list[Strip]) -> None:
        before, self.lines = self.lines, lines
        for y in range(max(len(before), len(lines))):
            if before[y : y + 1] != lines[y : y + 1]:
                self.refresh(Region(0, y, self.size.width, 1))

    def render_line(self, y: int) -> Strip:
        line = self.lines[y] if y < len(self.lines) else Strip([])
        return line.adjust_cell_length(self.size.width, Style()).apply_style(self.rich_style)
