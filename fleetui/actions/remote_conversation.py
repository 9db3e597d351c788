"""The end of a conversation that is on another host, fetched over ssh."""

from msgspec import Struct

from fleetui.actions.ssh import output_of
from fleetui.harnesses.jsonl import LineDecoder
from fleetui.model.message import Message, MessagePage, View
from fleetui.model.session import Session
from fleetui.state.context import Context
from fleetui.transcripts.session_transcripts import SessionTranscripts

_MESSAGES = 500


class _PrintedMessage(Message):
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
    def __init__(self, context: Context, session: Session, view: View) -> None:
        self._context, self._session, self._view = context, session, view
        self._fetch()

    def _fetch(self) -> None:
        session = self._session
        options = ("--json", f"--last={_MESSAGES}", f"--view={self._view}")
        named = (f"--harness={session.harness}", "--", session.id)
        printed = output_of(self._context, session.host, "log", *options, *named)
        self._messages = _LINES.entries(printed)

    def transcript(self, subagent: str | None = None) -> Excerpt:
        own = [message for message in self._messages if (None, *message.within)[-1] == subagent]
        cut = len(own) >= _MESSAGES
        notes = [f"Only the end is shown: `fleetui log` prints it all from {self._session.host}."]
        return Excerpt(notes if cut else [], list(own))

    def catch_up(self, transcripts: SessionTranscripts) -> bool:
        before = self._messages
        self._fetch()
        return not before or before[-1] in self._messages

    def close(self) -> None:
        self._messages = []
