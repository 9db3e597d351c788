"""What Claude's entries say."""

import re
from collections.abc import Iterator

from msgspec import Raw, Struct

from fleetui.harnesses.claude.entries import (
    CALLS,
    Block,
    ClaudeEntry,
    blocks,
    blocks_in,
    is_known,
    texts,
)
from fleetui.harnesses.claude.prompts import INTERRUPTED, asked_in, prompt, tagged
from fleetui.harnesses.conversation import (
    Action,
    Backwards,
    HistoryBase,
    arguments_of,
    text_of,
    tool_call,
)
from fleetui.harnesses.jsonl import LineDecoder, read_document
from fleetui.harnesses.reading import seconds
from fleetui.model.message import Message

_EDITORS = ("Edit", "MultiEdit", "Write", "NotebookEdit")
_SPAWNERS = ("Agent", "Task")
_NOTICE_TAGS = (
    "command-name|command-args|local-command-std(?:out|err)|bash-input|bash-std(?:out|err)|"
    "user-memory-input|summary"
)
_SYSTEM_NOTICES = ("away_summary", "informational", "model_fallback", "scheduled_task_fire")
_follows_a_dialog = re.compile(rb'"(?:The user doesn|User has answered)').match
_is_shell_escape = re.compile(rb'"<bash-input>').match
_TYPED_IN_RESULT = (
    r"(?s)the user said:\n(.+?)(?:\n\nNote: |\Z)|"
    r"answered your questions: (.+?)(?:\. You can now continue|\Z)"
)


class _Attachment(Struct, gc=False):
    """Context that the CLI added to a turn, or a prompt that was typed while one ran."""

    type: str | None = None
    prompt: Raw = Raw()


class _ShownEntry(ClaudeEntry, gc=False, rename="camel"):
    """An entry, with the further fields that are needed to show it."""

    attachment: _Attachment | None = None
    content: Raw = Raw()
    level: str | None = None


class _ToolInput(Struct, gc=False):
    """The arguments of a call that say what was run, edited or planned."""

    command: str | None = None
    file_path: str | None = None
    notebook_path: str | None = None
    plan: str | None = None


class _SubagentMeta(Struct, rename="camel"):
    """The `.meta.json` beside a subagent's transcript."""

    tool_use_id: str | None = None


class _ApiError(Struct):
    """The `error` of an entry that records a failed request."""

    formatted: str = "The request failed"


ENTRIES = LineDecoder(_ShownEntry)
_ARGUMENTS = LineDecoder(_ToolInput)
_FAILURE = LineDecoder(_ApiError)


def speech(entry: _ShownEntry) -> Message | None:
    if entry.type == "assistant":
        parts = () if entry.is_api_error_message else map(_answered, blocks(entry))
        text = "\n\n".join(filter(None, parts))
        return (
            Message("reply", text, by_subagent=bool(entry.is_sidechain)) if text.strip() else None
        )
    asked = None
    if entry.type == "user" and not (entry.is_meta or entry.is_compact_summary):
        content = blocks(entry)
        if len(content) == 1 and content[0].type == "tool_result":  # As nearly all are.
            asked = _typed_at_a_dialog(content[0])
        else:
            asked = asked_in(content) or "\n".join(filter(None, map(_typed_at_a_dialog, content)))
    elif entry.attachment:
        asked = asked_in(_queued(entry))
    return Message("prompt", asked, by_subagent=bool(entry.is_sidechain)) if asked else None


def _answered(block: Block) -> str | None:
    """A plan is put to the person as the argument of a call."""
    return _arguments(block).plan if block.name == "ExitPlanMode" else block.text


def _typed_at_a_dialog(block: Block) -> str | None:
    """The reason for refusing a call and the answer to a question come as the call's result."""
    if not _follows_a_dialog(block.content):
        return None
    found = re.search(_TYPED_IN_RESULT, text_of(block.content))
    return (found[1] or found[2]) if found else None


def _queued(entry: _ShownEntry) -> list[Block]:
    """What arrives while a turn runs is recorded as an attachment. All others are context."""
    attachment = entry.attachment
    return (
        blocks_in(attachment.prompt) if attachment and attachment.type == "queued_command" else []
    )


def _arguments(block: Block) -> _ToolInput:
    return _ARGUMENTS.decode(block.input) or _ToolInput()


def actions(entry: _ShownEntry) -> Iterator[Action]:
    if entry.type == "assistant":
        for block in blocks(entry):
            if block.type in CALLS:
                given = _arguments(block)
                if block.name in _EDITORS and (path := given.file_path or given.notebook_path):
                    yield "file", path
                elif given.command:
                    yield "command", given.command
    elif entry.message and _is_shell_escape(entry.message.content):
        yield "command", tagged(text_of(entry.message.content), "bash-input")


def activity(entry: _ShownEntry) -> Iterator[Message]:
    for message in _activity(entry):
        message.by_subagent = bool(entry.is_sidechain)
        yield message


def _activity(entry: _ShownEntry) -> Iterator[Message]:
    if not is_known(entry.type):
        yield Message("unknown", title=label(entry))
    elif entry.is_api_error_message:
        yield Message("error", "\n".join(texts(entry) or ()))
    elif entry.is_compact_summary:
        yield Message("compaction", "\n".join(texts(entry) or ()))
    elif entry.subtype == "api_error":
        failure = _FAILURE.decode(entry.error) or _ApiError()
        yield Message("error", f"{failure.formatted}; retrying")
    elif not entry.is_meta and (notice := _notice(entry)):
        yield Message("notice", notice)
    for block in blocks(entry) if entry.uuid else ():
        if block.type == "thinking" and (thought := text_of(block.thinking)):
            yield Message("thinking", thought)
        elif block.type in CALLS:
            yield _call(block)
        elif block.is_result:
            output = text_of(block.content)
            yield Message("result", output, call=block.tool_use_id, failed=bool(block.is_error))
        elif block.type == "compaction":
            yield Message("compaction", text_of(block.content))
        elif entry.type == "assistant" and not block.is_known_in_reply:
            yield Message("unknown", title=f"assistant/{block.type}")


def _call(block: Block) -> Message:
    arguments = arguments_of(block.input)
    if block.name not in _SPAWNERS:
        return tool_call(block.name, block.id, arguments, block.name in _EDITORS)
    task, title = (str(arguments.get(name, "")) for name in ("prompt", "description"))
    return Message("subagent", task, title=title or task, call=block.id)


def _notice(entry: _ShownEntry) -> str:
    """A local command, its output, an interrupt, a warning, or word from a background task."""
    if entry.type == "system":
        text = text_of(entry.content)
        if entry.subtype in _SYSTEM_NOTICES or entry.level in ("warning", "error"):
            return text
    elif entry.type == "user" and not prompt(entry):
        text = "\n".join(texts(entry) or ())
    elif (queued := _queued(entry)) and not asked_in(queued):
        text = "\n".join(block.text or "" for block in queued)
    else:
        return ""
    if text.startswith(INTERRUPTED):
        return "Interrupted"
    found = re.findall(rf"(?s)<({_NOTICE_TAGS})>(.*?)</\1>", text)
    return " ".join(said for _, said in found if said)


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
