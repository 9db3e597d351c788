"""What Claude's entries say."""

import re
from collections.abc import Iterator

from msgspec import Raw, Struct

from fleetui.harnesses.claude.entries import ClaudeEntry, prompt, texts
from fleetui.harnesses.conversation import Backwards, HistoryBase, arguments_of, text_of, tool_call
from fleetui.harnesses.jsonl import LineDecoder, read_document
from fleetui.harnesses.reading import seconds
from fleetui.model.message import Message

_EDITORS = ("Edit", "MultiEdit", "Write", "NotebookEdit")
_SPAWNERS = ("Agent", "Task")
_NOTICE_TAGS = "command-name|command-args|local-command-stdout|bash-input|bash-stdout|summary"


class _Attachment(Struct, gc=False):
    """Context that the CLI added to a turn, or a prompt that was typed while one ran."""

    type: str | None = None
    prompt: Raw = Raw()


class _ShownEntry(ClaudeEntry, gc=False, rename="camel"):
    """An entry, with the further fields that are needed to show it."""

    attachment: _Attachment | None = None


class _ActivityBlock(Struct, gc=False):
    """A block of a message's content that is a thought, a tool call or its result."""

    type: str | None = None
    thinking: str = ""
    id: str | None = None
    name: str = ""
    input: Raw = Raw()
    tool_use_id: str | None = None
    content: Raw = Raw()
    is_error: bool | None = None


class _SubagentMeta(Struct, rename="camel"):
    """The `.meta.json` beside a subagent's transcript."""

    tool_use_id: str | None = None


class _ApiError(Struct):
    """The `error` of an entry that records a failed request."""

    formatted: str = "The request failed"


ENTRIES = LineDecoder(_ShownEntry)
_BLOCKS = LineDecoder(list[_ActivityBlock])
_FAILURE = LineDecoder(_ApiError)


def speech(entry: _ShownEntry) -> Message | None:
    if entry.type == "assistant":
        text = "" if entry.is_api_error_message else "\n\n".join(texts(entry) or ())
        return Message("reply", text) if text.strip() else None
    # What is typed while a turn runs is recorded as an attachment.
    if entry.attachment and entry.attachment.type == "queued_command":
        text = text_of(entry.attachment.prompt)
        return Message("prompt", text) if text and not text.startswith("<") else None
    return Message("prompt", asked) if (asked := prompt(entry)) else None


def activity(entry: _ShownEntry) -> Iterator[Message]:
    if entry.is_api_error_message:
        yield Message("error", "\n".join(texts(entry) or ()))
    elif entry.is_compact_summary:
        yield Message("compaction", "\n".join(texts(entry) or ()))
    elif entry.subtype == "api_error":
        failure = _FAILURE.decode(entry.error) or _ApiError()
        yield Message("error", f"{failure.formatted}; retrying")
    elif entry.type == "user" and not entry.is_meta and (notice := _notice(entry)):
        yield Message("notice", notice)
    for block in _blocks(entry):
        if block.type == "thinking" and block.thinking:
            yield Message("thinking", block.thinking)
        elif block.type == "tool_use":
            yield _call(block)
        elif block.type == "tool_result":
            output = text_of(block.content)
            yield Message("result", output, call=block.tool_use_id, failed=bool(block.is_error))


def _blocks(entry: _ShownEntry) -> list[_ActivityBlock]:
    content = entry.message.content if entry.message and entry.uuid else None
    return _BLOCKS.decode(content) or [] if content and memoryview(content)[0] == ord("[") else []


def _call(block: _ActivityBlock) -> Message:
    arguments = arguments_of(block.input)
    if block.name not in _SPAWNERS:
        return tool_call(block.name, block.id, arguments, block.name in _EDITORS)
    task, title = (str(arguments.get(name, "")) for name in ("prompt", "description"))
    return Message("subagent", task, title=title or task, call=block.id)


def _notice(entry: _ShownEntry) -> str:
    """A local command, its output, an interrupt, or a notification from a background task."""
    text = "\n".join(texts(entry) or ())
    if text.startswith("[Request interrupted"):
        return "Interrupted"
    if prompt(entry):
        return ""
    return " ".join(said for _, said in re.findall(rf"(?s)<({_NOTICE_TAGS})>(.+?)</\1>", text))


def started_by(path: str) -> str | None:
    about = read_document(path.removesuffix(".jsonl") + ".meta.json", _SubagentMeta)
    return about.tool_use_id if about else None


def label(entry: _ShownEntry) -> str:
    detail = entry.attachment.type if entry.attachment else entry.subtype
    return "/".join(filter(None, (entry.type, detail)))


def time_of(entry: _ShownEntry) -> float | None:
    return seconds(entry.timestamp)


def base(first: _ShownEntry) -> HistoryBase | None:
    return None


def identities(chunk: bytes, position: int) -> tuple[list[bytes], list[str]]:
    lines = chunk.split(b"\n")
    named = {index: entry.uuid for index, entry in ENTRIES.by_line(lines, chunk) if entry.uuid}
    return [lines[index] for index in named], list(named.values())


def recalled(backwards: Backwards) -> Iterator[int]:
    """Which of these are on the chain is for the `recall` facet to say."""
    return (at for at, entry in backwards() if entry.uuid)
