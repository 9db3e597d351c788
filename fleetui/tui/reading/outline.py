"""A conversation as a tree of messages, walked either way with only a few pages in memory."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from fleetui.actions.remote_conversation import RemoteConversation
from fleetui.model.message import Message, MessagePage
from fleetui.transcripts.open_conversation import OpenConversation

_MESSAGES_A_PAGE = 50
_PAGES_KEPT = 8


class Leaf(NamedTuple):
    page: MessagePage
    number: int
    parent: "Leaf | None" = None
    """The message that started the subagent whose message this is."""

    @property
    def message(self) -> Message:
        return self.page.messages[self.number]

    @property
    def ancestors(self) -> list["Leaf"]:
        return [*self.parent.ancestors, self.parent] if self.parent else []

    @property
    def key(self) -> tuple[str | None, int, int]:
        """The same for this message in whichever page it is found."""
        at = self.message.at
        earlier = sum(message.at == at for message in self.page.messages[: self.number])
        return _subagent(self.parent), at, earlier


class Outline:
    def __init__(self, book: OpenConversation | RemoteConversation) -> None:
        self.book = book
        self.all_open = False
        self._toggled: set[object] = set()
        self._page = lru_cache(_PAGES_KEPT)(self._read)

    def forget_pages(self) -> None:
        self._page.cache_clear()

    def is_open(self, leaf: Leaf) -> bool:
        return self.all_open != (_fold(leaf) in self._toggled)

    def toggle(self, leaf: Leaf) -> None:
        self._toggled ^= {_fold(leaf)}

    def toggle_all(self) -> None:
        self.all_open = not self.all_open
        self._toggled.clear()

    def reveal(self, leaf: Leaf) -> None:
        for node in (*leaf.ancestors, leaf):
            if not self.is_open(node):
                self.toggle(node)

    def first(self, position: int = 0, parent: Leaf | None = None) -> Leaf | None:
        """The first message at or after a position of the main transcript, or of a subagent's."""
        page = self._page(_subagent(parent), position, 1)
        return Leaf(page, 0, parent) if page.messages else None

    def last(self, parent: Leaf | None = None, everything: bool = False) -> Leaf | None:
        leaf = self._before(self.book.transcript(_subagent(parent)).end, parent)
        return self._last_within(leaf, everything) if leaf else None

    def walk(self, leaf: Leaf, direction: int, everything: bool = False) -> Iterator[Leaf]:
        """The messages after or before this one. `everything` enters folded subagents too."""
        step = self._next if direction > 0 else self._previous
        while neighbour := step(leaf, everything):
            yield (leaf := neighbour)

    def _next(self, leaf: Leaf, everything: bool) -> Leaf | None:
        if self._enters(leaf, everything) and (child := self.first(0, leaf)):
            return child
        for page, number, parent in (leaf, *reversed(leaf.ancestors)):
            if number + 1 < len(page.messages):
                return Leaf(page, number + 1, parent)
            if following := self.first(page.end, parent):
                return following
        return None

    def _previous(self, leaf: Leaf, everything: bool) -> Leaf | None:
        page, number, parent = leaf
        sibling = Leaf(page, number - 1, parent) if number else self._before(page.start, parent)
        return self._last_within(sibling, everything) if sibling else parent

    def _before(self, position: int, parent: Leaf | None) -> Leaf | None:
        page = self._page(_subagent(parent), position, -1)
        return Leaf(page, len(page.messages) - 1, parent) if page.messages else None

    def _last_within(self, leaf: Leaf, everything: bool) -> Leaf:
        return (self._enters(leaf, everything) and self.last(leaf, everything)) or leaf

    def _enters(self, leaf: Leaf, everything: bool) -> bool:
        name = leaf.message.subagent
        if not name or name in map(_subagent, leaf.ancestors):
            return False
        return everything or self.is_open(leaf)

    def _read(self, subagent: str | None, position: int, direction: int) -> MessagePage:
        transcript = self.book.transcript(subagent)
        read = transcript.after if direction > 0 else transcript.before
        return read(position, _MESSAGES_A_PAGE)


def _subagent(parent: Leaf | None) -> str | None:
    return parent.message.subagent if parent else None


def _fold(leaf: Leaf) -> object:
    """A call and its result open together."""
    message = leaf.message
    return (message.kind != "subagent" and message.call) or leaf.key
