"""The lines of a conversation that are in view, and the cursor among them."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice, takewhile
from typing import NamedTuple

from textual.strip import Strip

from fleetui.model.words import fold
from fleetui.tui.reading.message_tree import MessageNode, MessageTree
from fleetui.tui.reading.renderer import MessageRenderer

_LINES_KEPT = 5_000


class LinePosition(NamedTuple):
    """One line of one message."""

    node: MessageNode
    line: int = 0


class Viewport:
    """It knows only the cursor's position and its row on the screen, never the count of lines."""

    def __init__(self, tree: MessageTree, renderer: MessageRenderer, height: int) -> None:
        self.tree = tree
        self.cursor: LinePosition | None = None
        """None while it follows the end."""
        self._row = 0
        self.set_layout(renderer, height)

    def set_layout(self, renderer: MessageRenderer, height: int) -> None:
        self._renderer, self.height = renderer, max(1, height)
        self._rendered: dict[object, list[Strip]] = {}

    def start_over(self) -> None:
        """The transcript was rewritten, so the cursor and the rendered lines are out of date."""
        self.cursor = None
        self._rendered.clear()

    def read_again(self) -> None:
        """Renew the cursor's page: a turn that has been repaired is no longer marked."""
        if self.cursor:
            node, (_, at, number) = self.cursor.node, self.cursor.node.key
            first = self.tree.first(at, node.parent)
            if first and number < len(first.page.messages):
                self.cursor = self.cursor._replace(node=first._replace(number=number))

    def frame(self, words: Sequence[str], show_cursor: bool) -> list[Strip]:
        if (
            sum(map(len, self._rendered.values())) > _LINES_KEPT
            and len(self._rendered) > 2 * self.height
        ):
            self._rendered.clear()
        cursor = self._here()
        if cursor is None:
            return []
        below = list(islice(self._positions(cursor, 1), self.height - 1))
        wanted = max(min(self._row, self.height - 1), self.height - 1 - len(below))
        above = list(islice(self._positions(cursor, -1), wanted))
        self._row = len(above)
        positions = [*reversed(above), cursor, *below][: self.height]
        return [
            self._renderer.finish(self._lines(node)[line], words, show_cursor and y == self._row)
            for y, (node, line) in enumerate(positions)
        ]

    def move(self, distance: int, *, scrolling: bool = False) -> None:
        """Move the cursor. When `scrolling`, the text moves under it instead."""
        if not (position := self._here()):
            return
        direction = 1 if distance > 0 else -1
        passed = list(islice(self._positions(position, direction), abs(distance) + 1))
        at_end = direction > 0 and len(passed) <= distance
        self.cursor = None if at_end else [position, *passed[: abs(distance)]][-1]
        if not scrolling:
            self._row = max(0, self._row + distance)

    def point_at(self, row: int) -> None:
        self.move(row - self._row)

    def go_to(self, node: MessageNode | None, line: int = 0) -> None:
        """With None, follow the end."""
        self.cursor, self._row = LinePosition(node, line) if node else None, self.height // 3

    def next_prompt(self, direction: int) -> None:
        if position := self._here():
            nodes = self.tree.walk(position.node, direction)
            prompt = next((node for node in nodes if node.message.kind == "prompt"), None)
            if prompt or direction > 0:
                self.go_to(prompt, 1)

    def toggle(self) -> None:
        """Fold or unfold the message under the cursor, or else the subagent that said it."""
        if not (position := self._here()):
            return
        node = position.node if position.node.message.is_folded else position.node.parent
        if node:
            self.tree.toggle(node)
            self.cursor, self._row = LinePosition(node), max(0, self._row - position.line)
            if self.tree.is_open(node):
                self._row = min(self._row, self.height // 2)

    def toggle_all(self) -> None:
        self.tree.toggle_all()
        if self.cursor:
            self.cursor = LinePosition([*self.cursor.node.ancestors, self.cursor.node][0])

    def show(self, node: MessageNode, words: Sequence[str], direction: int = 1) -> None:
        """Unfold a message, and go to its first or last line that has the first word found."""
        self.tree.reveal(node)
        having = (self._lines_with(node, fold(word))[::direction] for word in words)
        self.go_to(node, next(chain.from_iterable(having), 0))

    def find(self, text: str, direction: int, wanted: Callable[[], bool]) -> bool:
        """Go to the next line with the text, round the end, for as long as that is `wanted`."""
        if not (position := self._here()):
            return False
        needle = fold(text)
        past = position.line + (self.cursor is None and direction < 0)
        for line in self._lines_with(position.node, needle)[::direction]:
            if (line - past) * direction > 0:
                self.go_to(position.node, line)
                return True
        for node in takewhile(lambda _: wanted(), self._around(position.node, direction)):
            message = node.message
            if needle in fold(f"{message.tool or ''} {message.title}\n{message.text}"):
                self.show(node, [text, *text.split()], direction)
                return True
        return False

    def _around(self, start: MessageNode, direction: int) -> Iterator[MessageNode]:
        tree, key = self.tree, start.key
        yield from tree.walk(start, direction, everything=True)
        if edge := tree.first() if direction > 0 else tree.last(everything=True):
            for node in chain([edge], tree.walk(edge, direction, everything=True)):
                yield node
                if node.key == key:
                    return

    def _here(self) -> LinePosition | None:
        """The cursor, on a line that still exists."""
        node = self.cursor.node if self.cursor else self.tree.last()
        if node is None:
            return None
        last = len(self._lines(node)) - 1
        return LinePosition(node, min(self.cursor.line, last) if self.cursor else last)

    def _positions(self, start: LinePosition, direction: int) -> Iterator[LinePosition]:
        node, line = start
        stop = len(self._lines(node)) if direction > 0 else -1
        yield from (
            LinePosition(node, number) for number in range(line + direction, stop, direction)
        )
        for other in self.tree.walk(node, direction):
            numbers = range(len(self._lines(other)))[::direction]
            yield from (LinePosition(other, number) for number in numbers)

    def _lines_with(self, node: MessageNode, needle: str) -> list[int]:
        return [at for at, line in enumerate(self._lines(node)) if needle in fold(line.text)]

    def _lines(self, node: MessageNode) -> list[Strip]:
        is_open = node.message.is_folded and self.tree.is_open(node)
        if (lines := self._rendered.get(key := (node.key, is_open, node.message.remark))) is None:
            depth = len(node.ancestors)
            lines = self._rendered[key] = self._renderer.lines(node.message, depth, is_open)
        return lines
