"""The lines of a conversation that are in view, and the cursor among them."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice, takewhile
from typing import NamedTuple

from textual.strip import Strip

from fleetui.model.words import fold
from fleetui.tui.reading.outline import Leaf, Outline
from fleetui.tui.reading.typesetter import Typesetter

_LINES_KEPT = 5_000


class Spot(NamedTuple):
    leaf: Leaf
    line: int = 0


class Viewport:
    """There is no count of all the lines: a view is the cursor's spot and its row on the screen."""

    def __init__(self, outline: Outline, typesetter: Typesetter, height: int) -> None:
        self.outline = outline
        self.cursor: Spot | None = None
        """None while it follows the end."""
        self._row = 0
        self.dress(typesetter, height)

    def dress(self, typesetter: Typesetter, height: int) -> None:
        self._typesetter, self.height = typesetter, max(1, height)
        self._set: dict[object, list[Strip]] = {}

    def start_over(self) -> None:
        """The transcript is not what it was, so no position holds."""
        self.cursor = None
        self._set.clear()

    def frame(self, words: Sequence[str], show_cursor: bool) -> list[Strip]:
        if sum(map(len, self._set.values())) > _LINES_KEPT and len(self._set) > 2 * self.height:
            self._set.clear()
        cursor = self._here()
        if cursor is None:
            return []
        below = list(islice(self._spots(cursor, 1), self.height - 1))
        wanted = max(min(self._row, self.height - 1), self.height - 1 - len(below))
        above = list(islice(self._spots(cursor, -1), wanted))
        self._row = len(above)
        spots = [*reversed(above), cursor, *below][: self.height]
        return [
            self._typesetter.finish(self._lines(leaf)[line], words, show_cursor and y == self._row)
            for y, (leaf, line) in enumerate(spots)
        ]

    def move(self, distance: int, *, scrolling: bool = False) -> None:
        """Move the cursor. When `scrolling`, the text moves under it instead."""
        if not (spot := self._here()):
            return
        direction = 1 if distance > 0 else -1
        passed = list(islice(self._spots(spot, direction), abs(distance) + 1))
        at_end = direction > 0 and len(passed) <= distance
        self.cursor = None if at_end else [spot, *passed[: abs(distance)]][-1]
        if not scrolling:
            self._row = max(0, self._row + distance)

    def point_at(self, row: int) -> None:
        self.move(row - self._row)

    def go_to(self, leaf: Leaf | None, line: int = 0) -> None:
        """With None, follow the end."""
        self.cursor, self._row = Spot(leaf, line) if leaf else None, self.height // 3

    def next_prompt(self, direction: int) -> None:
        if spot := self._here():
            leaves = self.outline.walk(spot.leaf, direction)
            prompt = next((leaf for leaf in leaves if leaf.message.kind == "prompt"), None)
            if prompt or direction > 0:
                self.go_to(prompt, 1)

    def toggle(self) -> None:
        """Fold or unfold the message under the cursor, or else the subagent that said it."""
        if not (spot := self._here()):
            return
        leaf = spot.leaf if spot.leaf.message.is_folded else spot.leaf.parent
        if leaf:
            self.outline.toggle(leaf)
            self.cursor, self._row = Spot(leaf), max(0, self._row - spot.line)
            if self.outline.is_open(leaf):
                self._row = min(self._row, self.height // 2)

    def toggle_all(self) -> None:
        self.outline.toggle_all()
        if self.cursor:
            self.cursor = Spot([*self.cursor.leaf.ancestors, self.cursor.leaf][0])

    def show(self, leaf: Leaf, words: Sequence[str], direction: int = 1) -> None:
        """Unfold a message, and go to its first or last line that has the first word found."""
        self.outline.reveal(leaf)
        having = (self._lines_with(leaf, fold(word))[::direction] for word in words)
        self.go_to(leaf, next(chain.from_iterable(having), 0))

    def find(self, text: str, direction: int, wanted: Callable[[], bool]) -> bool:
        """Go to the next line with the text, round the end, for as long as that is `wanted`."""
        if not (spot := self._here()):
            return False
        needle = fold(text)
        past = spot.line + (self.cursor is None and direction < 0)
        for line in self._lines_with(spot.leaf, needle)[::direction]:
            if (line - past) * direction > 0:
                self.go_to(spot.leaf, line)
                return True
        for leaf in takewhile(lambda _: wanted(), self._around(spot.leaf, direction)):
            message = leaf.message
            if needle in fold(f"{message.tool or ''} {message.title}\n{message.text}"):
                self.show(leaf, [text, *text.split()], direction)
                return True
        return False

    def _around(self, start: Leaf, direction: int) -> Iterator[Leaf]:
        outline, key = self.outline, start.key
        yield from outline.walk(start, direction, everything=True)
        if edge := outline.first() if direction > 0 else outline.last(everything=True):
            for leaf in chain([edge], outline.walk(edge, direction, everything=True)):
                yield leaf
                if leaf.key == key:
                    return

    def _here(self) -> Spot | None:
        """The cursor, on a line that still exists."""
        leaf = self.cursor.leaf if self.cursor else self.outline.last()
        if leaf is None:
            return None
        last = len(self._lines(leaf)) - 1
        return Spot(leaf, min(self.cursor.line, last) if self.cursor else last)

    def _spots(self, start: Spot, direction: int) -> Iterator[Spot]:
        leaf, line = start
        stop = len(self._lines(leaf)) if direction > 0 else -1
        yield from (Spot(leaf, number) for number in range(line + direction, stop, direction))
        for other in self.outline.walk(leaf, direction):
            numbers = range(len(self._lines(other)))[::direction]
            yield from (Spot(other, number) for number in numbers)

    def _lines_with(self, leaf: Leaf, needle: str) -> list[int]:
        return [at for at, line in enumerate(self._lines(leaf)) if needle in fold(line.text)]

    def _lines(self, leaf: Leaf) -> list[Strip]:
        is_open = leaf.message.is_folded and self.outline.is_open(leaf)
        if (lines := self._set.get(key := (leaf.key, is_open))) is None:
            depth = len(leaf.ancestors)
            lines = self._set[key] = self._typesetter.lines(leaf.message, depth, is_open)
        return lines
