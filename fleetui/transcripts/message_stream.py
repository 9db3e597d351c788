"""A conversation read straight through, with each subagent's messages where it was started."""

from collections.abc import Iterator
from typing import NamedTuple

from fleetui.model.message import Message
from fleetui.transcripts.open_conversation import OpenConversation
from fleetui.transcripts.session_transcripts import SessionTranscripts

_STARTING_OVER = "The transcript was rewritten or has moved"
_INLINE = "inline"
"""Names a subagent whose messages are in the session's own transcript."""


class NestedMessage(NamedTuple):
    """A message, and the subagent whose it is."""

    message: Message
    within: tuple[str, ...]
    """The subagent whose message it is, after those that led to it."""


class MessageStream:
    """Yields each message once, as the conversation grows. `last` begins that many from the end."""

    def __init__(self, conversation: OpenConversation, last: int | None = None) -> None:
        self._conversation, self._last = conversation, last
        self._reached: dict[tuple[str, ...], int] = {}
        self._yielded: set[int] = set()
        """A hash of each message. After a rewrite, a new turn may be anywhere among the old."""
        self._left_out_until = -1.0
        """The time of the last message that `last` left out."""

    def _tail(self, count: int) -> int:
        transcript = self._conversation.transcript()
        start = transcript.end
        while start > 0 and count > 0:
            page = transcript.before(start, count)
            start, count = page.start, count - len(page.messages)
        for message in transcript.before(start, 1).messages:
            self._left_out_until = message.time or 0
        return start

    def news(self, transcripts: SessionTranscripts | None = None) -> Iterator[NestedMessage]:
        """What has not been yielded yet. With `transcripts`, it catches up with those first."""
        rewritten = transcripts is not None and not self._conversation.catch_up(transcripts)
        is_whole = not self._reached and self._last is None
        if not self._reached:
            self._reached = {(): 0 if self._last is None else self._tail(self._last)}
        elif rewritten:
            self._reached = {(): 0}
            yield NestedMessage(Message("notice", _STARTING_OVER), ())
        parts = [self._read(within) for within in sorted(self._reached, key=len, reverse=True)]
        for part in (*parts, self._unannounced() if is_whole else ()):
            for nested in part:
                message = nested.message
                fingerprint = hash((message.time, message.kind, message.call, message.text))
                is_old = fingerprint in self._yielded or (message.time or 0) <= self._left_out_until
                if not (rewritten and is_old):
                    self._yielded.add(fingerprint)
                    yield nested

    def _unannounced(self) -> Iterator[NestedMessage]:
        """The subagents that no call started, such as a skill's."""
        for name, message in self._conversation.subagents().items():
            if not any(name in within for within in self._reached):
                yield NestedMessage(message, ())
                yield from self._read((name,))

    def _read(self, within: tuple[str, ...]) -> Iterator[NestedMessage]:
        transcript = self._conversation.transcript(within[-1] if within else None)
        start, self._reached[within] = self._reached.get(within, 0), transcript.end
        for message in transcript.messages(start):
            yield NestedMessage(message, (*within, _INLINE) if message.by_subagent else within)
            if message.subagent and message.subagent not in within:
                yield from self._read((*within, message.subagent))
