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


class _Meta(Struct, gc=False, rename="camel"):
    prompt_index: int | None = None


class _Update(Struct, gc=False):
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
    meta: _Meta | None = field(default=None, name="_meta")


class _Params(Struct, gc=False):
    update: _Update = field(default_factory=_Update)


class _Line(Struct, gc=False):
    timestamp: float | None = None
    params: _Params = field(default_factory=_Params)


ENTRIES = LineDecoder(_Line)
identities = numbered_lines


def speech(line: _Line) -> Message | None:
    update = line.params.update
    kind = _SPEAKERS.get(update.kind)
    text = text_of(update.content).strip() if kind else ""
    return Message(kind, text) if kind and text else None


def activity(line: _Line) -> Iterator[Message]:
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


def label(line: _Line) -> str:
    return line.params.update.kind or ""


def time_of(line: _Line) -> float | None:
    return line.timestamp


def base(first: _Line) -> HistoryBase | None:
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
