"""What the updates of a Grok session say."""

from collections.abc import Iterator

from msgspec import Raw, Struct, field

from fleetui.harnesses.conversation import (
    Action,
    Backwards,
    HistoryBase,
    arguments_of,
    text_of,
    tool_call,
)
from fleetui.harnesses.grok import chat_history
from fleetui.harnesses.grok.entries import EDITORS, KINDS, UpdateMeta, typed
from fleetui.harnesses.jsonl import LineDecoder, numbered_lines
from fleetui.model.message import Message

_EDITING_KINDS = ("edit", "write", "delete", "move")
_ENDINGS = ("cancelled", "interrupted")
_COMPACTED = "auto_compact_completed"


class _RawInput(Struct, gc=False):
    """The arguments of a call that say what was run or edited."""

    command: str | None = None
    file_path: str | None = None
    target_file: str | None = None
    path: str | None = None


class _RawOutput(Struct, gc=False):
    """A command that fails is a call that has `completed`, with its exit code here."""

    exit_code: int | None = None


class _ShownUpdate(Struct, gc=False):
    """The fields that are shown, of an update of any kind."""

    kind: str | None = field(default=None, name="sessionUpdate")
    content: Raw = Raw()
    call: str | None = field(default=None, name="toolCallId")
    title: str = ""
    arguments: Raw = field(default=Raw(), name="rawInput")
    output: _RawOutput | None = field(default=None, name="rawOutput")
    status: str | None = None
    stop_reason: str | None = None
    reason: str | None = None
    summary_preview: str | None = None
    child_session_id: str | None = None
    description: str = ""
    target_prompt_index: int | None = None
    agent_result: str | None = None
    summary: str | None = None
    error: str | None = None
    meta: UpdateMeta | None = field(default=None, name="_meta")

    @property
    def edits(self) -> bool:
        tool = self.meta.tool if self.meta else None
        return self.title in EDITORS or (tool is not None and tool.kind in _EDITING_KINDS)


class _Ending(Struct, gc=False):
    """A turn that Grok cuts short still ends with `end_turn`. Only this tells it apart."""

    category: str | None = field(default=None, name="cancellationCategory")


class _ShownParams(Struct, gc=False):
    """The `params` of a line, which wrap its update."""

    update: _ShownUpdate | None = None
    ending: _Ending | None = field(default=None, name="_meta")


class _ShownUpdateLine(chat_history.ChatItem, gc=False):
    """One line of `updates.jsonl`, or of the chat history. The first releases had no `params`."""

    timestamp: float | None = None
    update: _ShownUpdate | None = None
    params: _ShownParams | None = None


ENTRIES = LineDecoder(_ShownUpdateLine)
identities = numbered_lines
_ARGUMENTS = LineDecoder(_RawInput)
_REPEATING = _Ending("action_stationarity")


def _update(line: _ShownUpdateLine) -> _ShownUpdate:
    return (line.params or line).update or _ShownUpdate()


def speech(line: _ShownUpdateLine) -> Message | None:
    if line.speaker:
        return chat_history.speech(line)
    update = _update(line)
    if update.kind == "user_message_chunk" and (text := typed(update.content, update.meta)):
        return Message("prompt", text)
    if update.kind == "agent_message_chunk" and (text := text_of(update.content).strip()):
        return Message("reply", text)
    return None


def actions(line: _ShownUpdateLine) -> Iterator[Action]:
    if (update := _update(line)).kind == "tool_call":
        yield from _effects(update.arguments, update.edits)
    for tool, _, arguments in chat_history.calls(line):
        yield from _effects(arguments, tool in EDITORS)


def _effects(arguments: Raw | bytes, edits: bool) -> Iterator[Action]:
    if given := _ARGUMENTS.decode(arguments):
        if edits and (path := given.file_path or given.target_file or given.path):
            yield "file", path
        elif given.command:
            yield "command", given.command


def activity(line: _ShownUpdateLine) -> Iterator[Message]:
    update = _update(line)
    if line.speaker:
        yield from chat_history.activity(line)
    elif update.kind not in KINDS:
        yield Message("unknown", title=update.kind or "")
    elif update.kind == "agent_thought_chunk":
        yield Message("thinking", text_of(update.content))
    elif update.kind == "tool_call" and update.title != "spawn_subagent":
        arguments = arguments_of(update.arguments)
        yield tool_call(update.title, update.call, arguments, update.edits)
    elif update.kind == "tool_call_update" and update.status in ("completed", "failed"):
        failed = update.status == "failed" or bool(update.output and update.output.exit_code)
        yield Message("result", text_of(update.content), call=update.call, failed=failed)
    elif update.kind == "subagent_spawned":
        task = update.description
        yield Message("subagent", task, title=task, subagent=update.child_session_id)
    elif update.kind == _COMPACTED:
        yield Message("compaction", update.summary_preview or "")
    elif update.kind == "retry_state" and update.reason:
        yield Message("error", update.reason)
    elif update.stop_reason == "error":
        yield Message("error", update.agent_result or "The request failed")
    elif update.kind in ("auto_compact_failed", "auto_recovery_exhausted") and update.error:
        yield Message("error", update.error)
    elif update.kind == "model_auto_switched" and update.reason:
        yield Message("notice", update.reason)
    elif update.kind == "session_recap" and update.summary:
        yield Message("notice", update.summary)
    elif update.kind == "rewind_marker":
        yield Message("notice", "Rewound")
    elif line.params and line.params.ending == _REPEATING:
        yield Message("notice", "Grok ended the turn, since the agent kept repeating one call")
    elif update.stop_reason in _ENDINGS:
        yield Message("notice", "Interrupted")


def started_by(path: str) -> str | None:
    return None


def label(line: _ShownUpdateLine) -> str:
    return line.speaker or _update(line).kind or ""


def time_of(line: _ShownUpdateLine) -> float | None:
    return line.timestamp


def base(first: _ShownUpdateLine) -> HistoryBase | None:
    return None


def recalled(backwards: Backwards) -> Iterator[int]:
    """A rewind drops all from the prompt that it names."""
    rewound_to: int | None = None
    for at, line in backwards():
        update = _update(line)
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
