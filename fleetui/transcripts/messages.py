"""From one line of a transcript to its messages."""

from collections.abc import Iterator

from fleetui.harnesses.conversation import Conversation
from fleetui.model.message import Message

TEXT_LIMIT = 200_000
_TITLE_LIMIT = 500
_FAR_FUTURE = 1e11
_DAMAGED = "A damaged line cannot be read"


def messages_in(conversation: Conversation, line: bytes) -> Iterator[Message]:
    damage: list[int] = []
    entries = conversation.ENTRIES.entries(line, damage.append)
    if damage:
        yield Message("error", _DAMAGED)
    for entry in entries:
        said = conversation.speech(entry)
        messages = [*([said] if said else ()), *conversation.activity(entry)]
        for message in sorted(messages, key=lambda message: message.kind != "thinking"):
            message.time = _time(conversation, entry)
            if message.kind == "unknown":
                message.text = line.decode("utf-8-sig", "replace").strip()
            yield message


def raw_entry(conversation: Conversation, line: bytes) -> Iterator[Message]:
    if text := line.decode("utf-8-sig", "replace").strip():
        message = Message("entry", text)
        for entry in conversation.ENTRIES.entries(line)[:1]:
            message.time = _time(conversation, entry)
            message.title = f"{conversation.label(entry)} {text[:_TITLE_LIMIT]}"
        yield message


def _time(conversation: Conversation, entry: object) -> float | None:
    """None also for a time that no calendar can show."""
    when = conversation.time_of(entry)
    return when if when and 0 < when < _FAR_FUTURE else None


def clipped(message: Message) -> Message:
    message.cut = max(0, len(message.text) - TEXT_LIMIT)
    message.text, message.title = message.text[:TEXT_LIMIT], message.title[:_TITLE_LIMIT]
    return message
