"""A conversation read straight through, with each subagent's messages where it was started."""

from collections.abc import Iterator
from typing import NamedTuple

from fleetui.model.message import Message
from fleetui.transcripts.open_conversation import OpenConversation
from fleetui.transcripts.session_transcripts import SessionTranscripts

_STARTING_OVER = "The transcript was rewritten or has moved"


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
        self._latest: list[Message] = []
        """What was yielded with the latest time, by which to carry on after a rewrite."""

    def _tail(self, count: int) -> int:
        transcript = self._conversation.transcript()
        start = transcript.end
        while start > 0 and count > 0:
            page = transcript.before(start, count)
            start, count = page.start, count - len(page.messages)
        return start

    def news(self, transcripts: SessionTranscripts | None = None) -> Iterator[NestedMessage]:
        """What has not been yielded yet. With `transcripts`, it catches up with those first."""
        rewritten = transcripts is not None and not self._conversation.catch_up(transcripts)
        before = list(self._latest) if rewritten else []
        if not self._reached:
            self._reached = {(): 0 if self._last is None else self._tail(self._last)}
        elif rewritten:
            self._reached = {(): 0}
            yield NestedMessage(Message("notice", _STARTING_OVER), ())
        for within in sorted(self._reached, key=len, reverse=True):
            for nested in self._read(within):
                if not (before and _was_yielded(nested.message, before)):
                    self._remember(nested.message)
                    yield nested

    def _read(self, within: tuple[str, ...]) -> Iterator[NestedMessage]:
        transcript = self._conversation.transcript(within[-1] if within else None)
        start, self._reached[within] = self._reached.get(within, 0), transcript.end
        for message in transcript.messages(start):
            yield NestedMessage(message, within)
            if message.subagent and message.subagent not in within:
                yield from self._read((*within, message.subagent))

    def _remember(self, message: Message) -> None:
        latest = self._latest[0].time or 0 if self._latest else 0
        if (message.time or 0) > latest:
            self._latest = [message]
        elif message.time == latest:
            self._latest.append(message)


def _was_yielded(message: Message, latest: list[Message]) -> bool:
    if message.time != latest[0].time:
        return (message.time or 0) < (latest[0].time or 0)
    return any((earlier.kind, earlier.text) == (message.kind, message.text) for earlier in latest)
