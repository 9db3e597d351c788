"""One conversation, read a page at a time. It belongs to one thread.

A position counts bytes through the pieces that hold the conversation, laid end to end.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, Self

from fleetui.harnesses import HARNESSES
from fleetui.harnesses.layout import SUBAGENTS
from fleetui.model.message import Message, MessagePage, View
from fleetui.transcripts.arrangement import Arrangement
from fleetui.transcripts.messages import clipped, messages_in, raw_entry
from fleetui.transcripts.pieces import Cutter, Piece

PAGE = 200
_PAGE_BYTES = 4 << 20
_REVERT_BEGINS = "A revert took back the turns from here"
_REVERT_ENDS = "End of the reverted turns"


class _Span(NamedTuple):
    """A piece, and the positions that it takes up."""

    piece: Piece
    start: int
    length: int


class _Line(NamedTuple):
    """A line, its position in the conversation, and where it is in its piece's file."""

    at: int
    text: bytes
    piece: Piece
    offset: int


class Transcript:
    """A conversation's pieces laid end to end, so that one number is a position in it.

    `history` is what comes first from other files: a fork's parent, or the file before a revert.
    """

    def __init__(
        self,
        history: Sequence[Piece],
        cutter: Cutter,
        arrangement: Arrangement,
        view: View,
        find_subagent: Callable[[Message], str | None],
        notes: Sequence[str] = (),
    ) -> None:
        self.view = view
        self.find_subagent = find_subagent
        self.source = cutter.reader.source
        """The one that grows."""
        self._history, self._cutter, self.arrangement = history, cutter, arrangement
        self._standing_notes = notes
        self._conversation = HARNESSES[self.source.harness].conversation
        self._lay_out()

    @property
    def notes(self) -> list[str]:
        """What is known to be missing from it."""
        return [*self._standing_notes, *filter(None, [self._cutting.note])]

    def _lay_out(self) -> None:
        self._cutting = self._cutter.cut(self.arrangement)
        self._spans: list[_Span] = []
        self._notices: dict[int, str] = {}
        self.end = 0
        for piece in (*self._history, *self._cutting.pieces):
            end = piece.reader.end if piece.end is None else min(piece.end, piece.reader.end)
            if (length := end - piece.start) <= 0:
                continue
            self._spans.append(_Span(piece, self.end, length))
            if self.view == "all" and piece.reverted_at is not None and piece.reverted_at < length:
                self._notices[self.end + piece.reverted_at] = _REVERT_BEGINS
                self._notices[self.end + length] = _REVERT_ENDS
            self.end += length
        self._recall: _ShownPositions | None = None
        if self.view == "resume" and self.arrangement.first_shown is None:
            self._recall = _ShownPositions(self._conversation.recalled(self._entries_backwards))

    def catch_up(self, arrangement: Arrangement | None = None) -> bool:
        """Move `end` past what was appended. False if what was read before no longer holds."""
        spans, recall, hidden = self._spans, self._recall, self.arrangement.hidden
        self.arrangement = arrangement or self.arrangement
        continued = self._cutter.catch_up()
        self._lay_out()
        if not (continued and _begins_with(self._spans, spans)):
            return False
        if recall and self._recall and self._spans == spans:
            self._recall = recall
        elif recall and self._recall:
            return self._recall.goes_on_from(recall)
        # A rewind or a compaction takes away some of what a resume had shown.
        return self.view != "resume" or hidden == self.arrangement.hidden

    def before(self, stop: int, count: int = PAGE) -> MessagePage:
        """About `count` messages that come before `stop`; fewer if they are large."""
        found: list[list[Message]] = []
        start = 0
        for line in self._lines_before(stop):
            if self._recall and self._recall.has_none_up_to(line.at):
                break
            if messages := self._messages(line):
                found.append(list(map(clipped, messages)))
                count -= len(messages)
            if count <= 0 or (found and stop - line.at > _PAGE_BYTES):
                start = line.at
                break
        return MessagePage(
            [message for messages in reversed(found) for message in messages], start, stop
        )

    def after(self, start: int, count: int = PAGE) -> MessagePage:
        found: list[Message] = []
        for line in self._lines_after(start):
            if len(found) >= count or (found and line.at - start > _PAGE_BYTES):
                return MessagePage(found, start, line.at)
            found += map(clipped, self._messages(line))
        return MessagePage(found, start, self.end)

    def messages(self, start: int = 0) -> Iterator[Message]:
        for line in self._lines_after(start):
            yield from map(clipped, self._messages(line))

    def position(self, source: str, offset: int) -> int | None:
        """Where this offset of one of its files is."""
        for piece, start, length in self._spans:
            if piece.reader.source.path == source and 0 <= offset - piece.start < length:
                return start + offset - piece.start
        return None

    def _messages(self, line: _Line) -> list[Message]:
        if self._recall and not self._recall.has(line.at):
            return []
        read = raw_entry if self.view == "raw" else messages_in
        messages, arrangement = list(read(self._conversation, line.text)), self.arrangement
        if messages and arrangement.ledgers:
            identity = next(iter(self._conversation.identities(line.text, 0)[1]), "")
            is_repeat = line.piece.first_offsets.get(identity, line.offset) != line.offset
            if is_repeat or identity in arrangement.hidden:
                return []
            for message in messages:
                message.forgotten = identity in arrangement.forgotten
                message.abandoned = identity in arrangement.abandoned
                message.from_copy = line.piece.from_copy
        if line.at in self._notices:
            messages.insert(0, Message("notice", self._notices[line.at]))
        for message in messages:
            message.at = line.at
            message.by_subagent &= not self.source.place.part.startswith(SUBAGENTS)
            if message.kind == "subagent":
                message.subagent = self.find_subagent(message)
        if self.view == "resume":
            return [message for message in messages if message.kind not in ("error", "unknown")]
        return messages

    def _lines_after(self, position: int) -> Iterator[_Line]:
        position = max(position, self._cutting.first_shown)
        for piece, start, length in self._spans:
            first = piece.start + max(0, position - start)
            for offset, text in piece.reader.after(first, piece.start + length):
                yield _Line(start + offset - piece.start, text, piece, offset)

    def _lines_before(self, position: int) -> Iterator[_Line]:
        for piece, start, length in reversed(self._spans):
            if position <= start:
                continue
            for offset, text in piece.reader.before(piece.start + min(length, position - start)):
                if offset < piece.start:
                    break
                if (at := start + offset - piece.start) < self._cutting.first_shown:
                    return
                yield _Line(at, text, piece, offset)

    def _entries_backwards(self) -> Iterator[tuple[int, Any]]:
        for line in self._lines_before(self.end):
            entries = self._conversation.ENTRIES.entries(line.text)
            yield from ((line.at, entry) for entry in reversed(entries))

    def close(self) -> None:
        self._cutter.close()
        for piece in self._history:
            piece.reader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _begins_with(spans: list[_Span], earlier: list[_Span]) -> bool:
    """Whether each position of `earlier` still stands for the same byte."""
    return len(spans) >= len(earlier) and all(
        (new.piece.reader, new.piece.start, new.start)
        == (old.piece.reader, old.piece.start, old.start)
        and new.length >= old.length
        for new, old in zip(spans, earlier, strict=False)
    )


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
