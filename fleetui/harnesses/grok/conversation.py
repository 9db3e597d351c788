"""What the updates of a Grok session say."""

from collections.abc import Iterator

from msgspec import Raw, Struct, field

from fleetui.harnesses.conversation import Backwards, HistoryBase, arguments_of, text_of, tool_call
from fleetui.harnesses.jsonl import LineDecoder, numbered_lines
from fleetui.model.message import Message, MessageKind

_SPEAKERS: dict[str | None, MessageKind] = {
    "user_message_chunk": "prompt",
    "agent_message_chunk": "reply",
}
_EDITORS = ("search_replace", "write", "edit")
_ENDINGS = ("cancelled", "interrupted")
_COMPACTED = "auto_compact_completed"


class _PromptMeta(Struct, gc=False, rename="camel"):
    """A prompt's number, by which a rewind refers to it."""

    prompt_index: int | None = None


class _ShownUpdate(Struct, gc=False):
    """The fields that are shown, of an update of any kind."""

    kind: str | None = field(default=None, name="sessionUpdate")
    content: Raw = Raw()
    call: str | None = field(default=None, name="toolCallId")
    title: str = ""
    arguments: Raw = field(default=Raw(), name="rawInput")
    status: str | None = None
    stop_reason: str | None = None
    reason: str | None = None
    summary_preview: str | None = None
    child_session_id: str | None = None
    description: str = ""
    target_prompt_index: int | None = None
    meta: _PromptMeta | None = field(default=None, name="_meta")


class _ShownParams(Struct, gc=False):
    """The `params` of a line, which wrap its update."""

    update: _ShownUpdate = field(default_factory=_ShownUpdate)


class _ShownUpdateLine(Struct, gc=False):
    """One line of `updates.jsonl`, decoded in order to show it."""

    timestamp: float | None = None
    params: _ShownParams = field(default_factory=_ShownParams)


ENTRIES = LineDecoder(_ShownUpdateLine)
identities = numbered_lines


def speech(line: _ShownUpdateLine) -> Message | None:
    update = line.params.update
    kind = _SPEAKERS.get(update.kind)
    text = text_of(update.content).strip() if kind else ""
    return Message(kind, text) if kind and text else None


def activity(line: _ShownUpdateLine) -> Iterator[Message]:
    update = line.params.update
    if update.kind == "agent_thought_chunk":
        yield Message("thinking", text_of(update.content))
    elif update.kind == "tool_call" and update.title != "spawn_subagent":
        arguments = arguments_of(update.arguments)
        yield tool_call(update.title, update.call, arguments, update.title in _EDITORS)
    elif update.kind == "tool_call_update" and update.status in ("completed", "failed"):
        failed = update.status == "failed"
        yield Message("result", text_of(update.content), call=update.call, failed=failed)
    elif update.kind == "subagent_spawned":
        task = update.description
        yield Message("subagent", task, title=task, subagent=update.child_session_id)
    elif update.kind == _COMPACTED:
        yield Message("compaction", update.summary_preview or "")
    elif update.kind == "retry_state" and update.reason:
        yield Message("error", update.reason)
    elif update.kind == "rewind_marker":
        yield Message("notice", "Rewound")
    elif update.stop_reason in _ENDINGS:
        yield Message("notice", "Interrupted")


def started_by(path: str) -> str | None:
    return None


def label(line: _ShownUpdateLine) -> str:
    return line.params.update.kind or ""


def time_of(line: _ShownUpdateLine) -> float | None:
    return line.timestamp


def base(first: _ShownUpdateLine) -> HistoryBase | None:
    return None


def recalled(backwards: Backwards) -> Iterator[int]:
    """A rewind drops all from the prompt that it names."""
    rewound_to: int | None = None
    for at, line in backwards():
        update = line.params.update
        if rewound_to is not None:
            index = update.meta.prompt_index if update.meta else None
            if index is not None and index <= rewound_to:
                rewound_to = None
        elif update.kind == "rewind_marker":
            rewound_to = update.target_prompt_index
        else:
            yield at
            if update.kind == _COMPACTED:
                return
