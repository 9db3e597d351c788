"""A conversation as a tree of messages, walked either way with only a few pages in memory."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from fleetui.actions.remote_conversation import RemoteConversation
from fleetui.model.message import Message, MessagePage
from fleetui.transcripts.open_conversation import OpenConversation

_MESSAGES_A_PAGE = 50
_PAGES_KEPT = 8


class MessageNode(NamedTuple):
    """A message, by its place in a page."""

    page: MessagePage
    number: int
    parent: "MessageNode | None" = None
    """The message that started the subagent whose message this is."""

    @property
    def message(self) -> Message:
        return self.page.messages[self.number]

    @property
    def ancestors(self) -> list["MessageNode"]:
        return [*self.parent.ancestors, self.parent] if self.parent else []

    @property
    def key(self) -> tuple[str | None, int, int]:
        """The same for this message in whichever page it is found."""
        at = self.message.at
        earlier = sum(message.at == at for message in self.page.messages[: self.number])
        return _subagent(self.parent), at, earlier


class MessageTree:
    """Walks a conversation, entering a subagent's messages where they are unfolded."""

    def __init__(self, conversation: OpenConversation | RemoteConversation) -> None:
        self.conversation = conversation
        self.all_open = False
        self._toggled: set[object] = set()
        self._page = lru_cache(_PAGES_KEPT)(self._read)

    def forget_pages(self) -> None:
        self._page.cache_clear()

    def is_open(self, node: MessageNode) -> bool:
        return self.all_open != (_fold(node) in self._toggled)

    def toggle(self, node: MessageNode) -> None:
        self._toggled ^= {_fold(node)}

    def toggle_all(self) -> None:
        self.all_open = not self.all_open
        self._toggled.clear()

    def reveal(self, node: MessageNode) -> None:
        for fold in (*node.ancestors, node):
            if not self.is_open(fold):
                self.toggle(fold)

    def first(self, position: int = 0, parent: MessageNode | None = None) -> MessageNode | None:
        """The first message at or after a position of the main transcript, or of a subagent's."""
        page = self._page(_subagent(parent), position, 1)
        return MessageNode(page, 0, parent) if page.messages else None

    def last(
        self, parent: MessageNode | None = None, everything: bool = False
    ) -> MessageNode | None:
        node = self._before(self.conversation.transcript(_subagent(parent)).end, parent)
        return self._last_within(node, everything) if node else None

    def walk(
        self, node: MessageNode, direction: int, everything: bool = False
    ) -> Iterator[MessageNode]:
        """The messages after or before this one. `everything` enters folded subagents too."""
        step = self._next if direction > 0 else self._previous
        while neighbour := step(node, everything):
            yield (node := neighbour)

    def _next(self, node: MessageNode, everything: bool) -> MessageNode | None:
        if self._enters(node, everything) and (child := self.first(0, node)):
            return child
        for page, number, parent in (node, *reversed(node.ancestors)):
            if number + 1 < len(page.messages):
                return MessageNode(page, number + 1, parent)
            if following := self.first(page.end, parent):
                return following
        return None

    def _previous(self, node: MessageNode, everything: bool) -> MessageNode | None:
        page, number, parent = node
        sibling = (
            MessageNode(page, number - 1, parent) if number else self._before(page.start, parent)
        )
        return self._last_within(sibling, everything) if sibling else parent

    def _before(self, position: int, parent: MessageNode | None) -> MessageNode | None:
        page = self._page(_subagent(parent), position, -1)
        return MessageNode(page, len(page.messages) - 1, parent) if page.messages else None

    def _last_within(self, node: MessageNode, everything: bool) -> MessageNode:
        return (self._enters(node, everything) and self.last(node, everything)) or node

    def _enters(self, node: MessageNode, everything: bool) -> bool:
        name = node.message.subagent
        if not name or name in map(_subagent, node.ancestors):
            return False
        return everything or self.is_open(node)

    def _read(self, subagent: str | None, position: int, direction: int) -> MessagePage:
        transcript = self.conversation.transcript(subagent)
        read = transcript.after if direction > 0 else transcript.before
        return read(position, _MESSAGES_A_PAGE)


def _subagent(parent: MessageNode | None) -> str | None:
    return parent.message.subagent if parent else None


def _fold(node: MessageNode) -> object:
    """A call and its result open together."""
    message = node.message
    return (message.kind != "subagent" and message.call) or node.key
