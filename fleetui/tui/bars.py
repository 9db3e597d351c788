"""A line with items on the left and one on the right."""

from collections.abc import Sequence

from textual.content import Content
from textual.widget import Widget

_NOTHING = Content()


class Bar(Widget):
    """When there is no room, the last items on the left give way."""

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
        room = max(self.size.width - self._right.cell_length - 2 * bool(self._right), 1)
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
