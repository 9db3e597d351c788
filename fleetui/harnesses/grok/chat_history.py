"""`chat_history.jsonl`: what the model is sent. It is read only when the updates are gone.

Its first format has a `role` on each line, and its second a `type`.
"""

import re
from collections.abc import Iterator

from msgspec import Raw, Struct

from fleetui.harnesses.conversation import arguments_of, text_of, tool_call
from fleetui.harnesses.grok.entries import EDITORS
from fleetui.model.message import Message

_QUERY = r"(?s)<user_query>(.*)</user_query>"
_CONTEXT = ("<user_info>", "<system-reminder>")
_SILENT = ("system", "user", "assistant")


class _ChatFunction(Struct):
    """A tool's name, and its arguments as JSON text."""

    name: str = ""
    arguments: str = ""


class _ChatCall(_ChatFunction):
    """A call. The first format wraps it in a `function`."""

    id: str | None = None
    function: _ChatFunction | None = None


class _ServerCall(Struct):
    """A tool that the API ran by itself."""

    tool_type: str = ""
    action: Raw = Raw()


class ChatItem(Struct, gc=False):
    """One line of the history."""

    type: str | None = None
    role: str | None = None
    content: Raw = Raw()
    synthetic_reason: str | None = None
    """Why Grok wrote this in the user's name."""
    reasoning_content: str | None = None
    summary: Raw = Raw()
    tool_calls: list[_ChatCall] | None = None
    tool_call_id: str | None = None
    kind: _ServerCall | None = None

    @property
    def speaker(self) -> str | None:
        return self.type or self.role


def speech(item: ChatItem) -> Message | None:
    text = text_of(item.content).strip()
    if item.speaker == "assistant":
        return Message("reply", text) if text else None
    if item.speaker != "user" or item.synthetic_reason not in (None, "interjection"):
        return None
    if query := re.search(_QUERY, text):
        return Message("prompt", query[1].strip())
    return Message("prompt", text) if text and not text.startswith(_CONTEXT) else None


def calls(item: ChatItem) -> Iterator[tuple[str, str | None, bytes]]:
    """Each one's tool, id and arguments."""
    for call in item.tool_calls or ():
        function = call.function or call
        yield function.name, call.id, function.arguments.encode()


def activity(item: ChatItem) -> Iterator[Message]:
    if thought := item.reasoning_content or text_of(item.summary):
        yield Message("thinking", thought)
    for tool, call, arguments in calls(item):
        yield tool_call(tool, call, arguments_of(arguments), tool in EDITORS)
    if item.speaker in ("tool", "tool_result"):
        yield Message("result", text_of(item.content), call=item.tool_call_id)
    elif item.kind:
        yield tool_call(item.kind.tool_type, None, arguments_of(item.kind.action), edits=False)
    elif item.synthetic_reason == "compaction_meta":
        yield Message("compaction", text_of(item.content))
    elif item.speaker not in (*_SILENT, "reasoning"):
        yield Message("unknown", title=item.speaker or "")
