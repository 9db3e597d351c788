"""Labels, each with text that wraps beside it and not under it."""

from collections.abc import Iterable

from textual.content import Content
from textual.geometry import Size
from textual.widget import Widget

from fleetui.tui.ink import stack

Labelled = tuple[Content, Content]
_NARROWEST = 10


class Hanging(Widget):
    DEFAULT_CSS = "Hanging { height: auto; text-wrap: nowrap; }"

    def __init__(self, rows: Iterable[Labelled] = ()) -> None:
        super().__init__()
        self._rows = list(rows)

    def update(self, rows: Iterable[Labelled]) -> None:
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
