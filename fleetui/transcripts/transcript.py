"""One conversation, read a page at a time. It belongs to one thread.

A position counts bytes through the files that hold the conversation, laid end to end.
"""

from collections.abc import Callable, Iterator, Sequence, Set
from typing import Any, NamedTuple, Self

from fleetui.harnesses import HARNESSES
from fleetui.model.message import Message, MessagePage, View
from fleetui.transcripts.line_reader import LineReader
from fleetui.transcripts.messages import clipped, messages_in, raw_entry

PAGE = 200
_PAGE_BYTES = 4 << 20
_REVERT_BEGINS = "A revert took back the turns from here"
_REVERT_ENDS = "End of the reverted turns"


class Piece(NamedTuple):
    """One file's part of a conversation. A fork or a revert spreads one over several files."""

    reader: LineReader
    end: int | None = None
    """How much of the file counts. None for all, however it grows."""
    reverted_at: int | None = None
    """Where the turns begin that a revert took back."""


class Transcript:
    """A conversation's pieces laid end to end, so that one number is a position in it."""

    def __init__(
        self,
        pieces: Sequence[Piece],
        view: View,
        find_subagent: Callable[[Message], str | None],
        notes: Sequence[str] = (),
        hidden: Set[str] = frozenset(),
    ) -> None:
        self.hidden = hidden
        """The entries that this view leaves out."""
        self.view = view
        self.notes = notes
        """What is known to be missing from it."""
        self.find_subagent = find_subagent
        self.source = pieces[-1].reader.source
        """The one that grows."""
        self._pieces = pieces
        self._conversation = HARNESSES[self.source.harness].conversation
        self._lay_out()

    def _lay_out(self) -> None:
        self._spans: list[tuple[LineReader, int, int]] = []
        self._notices: dict[int, str] = {}
        self.end = 0
        for reader, end, reverted_at in self._pieces:
            length = reader.end if end is None else min(end, reader.end)
            self._spans.append((reader, self.end, length))
            if self.view == "all" and reverted_at is not None and reverted_at < length:
                self._notices[self.end + reverted_at] = _REVERT_BEGINS
                self._notices[self.end + length] = _REVERT_ENDS
            self.end += length
        self._recall = _ShownPositions(self._conversation.recalled(self._entries_backwards))

    def catch_up(self) -> bool:
        """Move `end` past what was appended. False if what was read before no longer holds."""
        reader, before = self._pieces[-1].reader, self._recall
        length, continued = reader.end, reader.catch_up()
        if continued and reader.end == length:
            return True
        self._lay_out()
        return continued and self._recall.goes_on_from(before)

    def before(self, stop: int, count: int = PAGE) -> MessagePage:
        """About `count` messages that come before `stop`; fewer if they are large."""
        found: list[list[Message]] = []
        start = 0
        for at, line in self._lines_before(stop):
            if self.view == "resume" and self._recall.has_none_up_to(at):
                break
            if messages := self._messages(at, line):
                found.append(list(map(clipped, messages)))
                count -= len(messages)
            if count <= 0 or (found and stop - at > _PAGE_BYTES):
                start = at
                break
        return MessagePage(
            [message for messages in reversed(found) for message in messages], start, stop
        )

    def after(self, start: int, count: int = PAGE) -> MessagePage:
        found: list[Message] = []
        for at, line in self._lines_after(start):
            if len(found) >= count or (found and at - start > _PAGE_BYTES):
                return MessagePage(found, start, at)
            found += map(clipped, self._messages(at, line))
        return MessagePage(found, start, self.end)

    def messages(self, start: int = 0) -> Iterator[Message]:
        for at, line in self._lines_after(start):
            yield from map(clipped, self._messages(at, line))

    def position(self, source: str, offset: int) -> int | None:
        """Where this offset of one of its files is."""
        spans = (span for span in self._spans if span[0].source.path == source)
        return next((start + offset for _, start, length in spans if offset < length), None)

    def _messages(self, at: int, line: bytes) -> list[Message]:
        if self.view == "resume" and not self._recall.has(at):
            return []
        if self.hidden and not self.hidden.isdisjoint(self._conversation.identities(line, 0)[1]):
            return []
        read = raw_entry if self.view == "raw" else messages_in
        messages = list(read(self._conversation, line))
        if at in self._notices:
            messages.insert(0, Message("notice", self._notices[at]))
        for message in messages:
            message.at = at
            if message.kind == "subagent":
                message.subagent = self.find_subagent(message)
        if self.view == "resume":
            return [message for message in messages if message.kind != "error"]
        return messages

    def _lines_after(self, position: int) -> Iterator[tuple[int, bytes]]:
        for reader, start, length in self._spans:
            for offset, line in reader.after(max(0, position - start), length):
                yield start + offset, line

    def _lines_before(self, position: int) -> Iterator[tuple[int, bytes]]:
        for reader, start, length in reversed(self._spans):
            for offset, line in reader.before(min(length, position - start)):
                yield start + offset, line

    def _entries_backwards(self) -> Iterator[tuple[int, Any]]:
        for at, line in self._lines_before(self.end):
            yield from ((at, entry) for entry in reversed(self._conversation.ENTRIES.entries(line)))

    def close(self) -> None:
        for piece in self._pieces:
            piece.reader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _ShownPositions:
    """Which entries a resume would show, worked out from the end only as far back as is asked."""

    def __init__(self, positions: Iterator[int]) -> None:
        self._positions = positions
        self._known: set[int] = set()
        self._earliest: int | None = None

    def has(self, at: int) -> bool:
        while self._earliest is None or self._earliest > at:
            if (earlier := next(self._positions, None)) is None:
                break
            self._known.add(earlier)
            self._earliest = earlier
        return at in self._known

    def has_none_up_to(self, at: int) -> bool:
        return not self.has(at) and (self._earliest is None or self._earliest > at)

    def goes_on_from(self, before: "_ShownPositions") -> bool:
        """False after a compaction or a rewind, which forget some of what was recalled."""
        return all(map(self.has, before._known))
