"""The end of a conversation that is on another host, fetched over ssh."""

from collections.abc import Callable

from msgspec import Struct

from fleetui.harnesses.jsonl import LineDecoder
from fleetui.model.message import Message, MessagePage
from fleetui.transcripts.session_transcripts import SessionTranscripts

MESSAGES_FETCHED = 500


class _PrintedMessage(Message):
    """A line of `log --json`."""

    within: tuple[str, ...] = ()


_LINES = LineDecoder(_PrintedMessage)


class Excerpt(Struct):
    """Messages in memory, read like a transcript."""

    notes: list[str]
    messages: list[Message] = []

    @property
    def end(self) -> int:
        return self.messages[-1].at + 1 if self.messages else 0

    def before(self, stop: int, count: int) -> MessagePage:
        return MessagePage([message for message in self.messages if message.at < stop], 0, stop)

    def after(self, start: int, count: int) -> MessagePage:
        return MessagePage(
            [message for message in self.messages if message.at >= start], start, self.end
        )

    def position(self, source: str, offset: int) -> None:
        return None


class RemoteConversation:
    """Read like an `OpenConversation`. `fetch` gives what `log --json` prints on that host."""

    def __init__(self, host: str, fetch: Callable[[], bytes]) -> None:
        self._host, self._fetch = host, fetch
        self._messages = _LINES.entries(fetch())

    def transcript(self, subagent: str | None = None) -> Excerpt:
        own = [message for message in self._messages if (None, *message.within)[-1] == subagent]
        cut = len(own) >= MESSAGES_FETCHED
        notes = [f"Only the end is shown: `fleetui log` prints it all from {self._host}."]
        return Excerpt(notes if cut else [], list(own))

    def catch_up(self, transcripts: SessionTranscripts) -> bool:
        before, self._messages = self._messages, _LINES.entries(self._fetch())
        return not before or before[-1] in self._messages

    def close(self) -> None:
        self._messages = []
