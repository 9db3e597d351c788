"""What a rollout's lines say. Events hold what was said, and response items the tool calls."""

import re
from collections.abc import Iterator

from msgspec import Raw, Struct, field

from fleetui.harnesses.conversation import Backwards, HistoryBase, arguments_of, text_of, tool_call
from fleetui.harnesses.jsonl import LineDecoder, numbered_lines
from fleetui.harnesses.reading import seconds
from fleetui.model.message import Message, MessageKind

_SPEAKERS: dict[str | None, MessageKind] = {
    "UserMessage": "prompt",
    "AgentMessage": "reply",
    "user_message": "prompt",
    "agent_message": "reply",
}
_PATCHED = r"(?m)^\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+)$"
_FAILED = r"(?m)^(?:Process exited with code|Exit code:) -?[1-9]"
_OUTPUT_HEADER = 300


class _ShownItem(Struct, gc=False):
    """The item of an `item_completed` event: something said, or a subagent being started."""

    type: str | None = None
    content: Raw = Raw()
    id: str | None = None
    tool: str | None = None
    prompt: str | None = None
    receiver_thread_ids: list[str] = []


class _TurnError(Struct):
    """Why a turn failed."""

    message: str = ""


class _ParentRollout(Struct):
    """A fork's `history_base`: the rollout that holds its earlier turns, and how much of it."""

    thread_id: str = ""
    end_byte_offset: int = 0


class _ShownPayload(Struct, gc=False):
    """The fields that are shown, of a payload of any type."""

    type: str | None = None
    item: _ShownItem | None = None
    message: Raw = Raw()
    name: str = ""
    call_id: str | None = None
    arguments: Raw = Raw()
    input: Raw = Raw()
    output: Raw = Raw()
    summary: Raw = Raw()
    error: _TurnError | None = None
    history_base: _ParentRollout | None = None
    replacement_history: Raw = Raw()
    num_turns: int = 0


class _ShownRolloutLine(Struct, gc=False):
    """One line of a rollout, decoded in order to show it."""

    type: str | None = None
    timestamp: str | None = None
    payload: _ShownPayload = field(default_factory=_ShownPayload)


ENTRIES = LineDecoder(_ShownRolloutLine)
identities = numbered_lines


def speech(line: _ShownRolloutLine) -> Message | None:
    if line.type != "event_msg":
        return None
    event, item = line.payload, line.payload.item
    kind = _SPEAKERS.get(item.type if item else event.type)
    text = text_of(item.content if item else event.message).strip() if kind else ""
    return Message(kind, text) if kind and text else None


def activity(line: _ShownRolloutLine) -> Iterator[Message]:
    payload, item = line.payload, line.payload.item
    if line.type == "compacted":
        yield Message(
            "compaction", text_of(payload.replacement_history) or text_of(payload.message)
        )
    elif payload.type in ("function_call", "custom_tool_call"):
        if payload.name != "spawn_agent":
            yield _call(payload)
    elif payload.type in ("function_call_output", "custom_tool_call_output"):
        output = text_of(payload.output)
        failed = re.search(_FAILED, output[:_OUTPUT_HEADER]) is not None
        title = output[: 2 * _OUTPUT_HEADER].partition("\nOutput:\n")[2]
        yield Message("result", output, title=title, call=payload.call_id, failed=failed)
    elif payload.type == "reasoning" and (thought := text_of(payload.summary)):
        yield Message("thinking", thought)
    elif item and item.tool == "spawn_agent":
        task = item.prompt or ""
        for child in item.receiver_thread_ids:
            yield Message("subagent", task, title=task, call=item.id, subagent=child)
    elif payload.type == "turn_aborted":
        yield Message("notice", "Interrupted")
    elif payload.type == "thread_rolled_back":
        yield Message("notice", "Rewound")
    elif payload.type == "task_complete" and payload.error:
        yield Message("error", payload.error.message)


def _call(call: _ShownPayload) -> Message:
    if call.arguments:
        arguments = arguments_of(text_of(call.arguments).encode())
        return tool_call(call.name, call.call_id, arguments, edits=False)
    text = text_of(call.input)
    files = tuple(re.findall(_PATCHED, text))
    title = ", ".join(files) or text
    return Message("call", text, title=title, tool=call.name, call=call.call_id, files=files)


def started_by(path: str) -> str | None:
    return None


def label(line: _ShownRolloutLine) -> str:
    return "/".join(filter(None, (line.type, line.payload.type)))


def time_of(line: _ShownRolloutLine) -> float | None:
    return seconds(line.timestamp)


def base(first: _ShownRolloutLine) -> HistoryBase | None:
    found = first.payload.history_base
    return HistoryBase(found.thread_id, found.end_byte_offset) if found else None


def recalled(backwards: Backwards) -> Iterator[int]:
    """Older releases record a revert as a number of turns to drop, not as a new file."""
    dropping = 0
    for at, line in backwards():
        if line.payload.type == "thread_rolled_back":
            dropping += line.payload.num_turns
        elif dropping:
            said = speech(line)
            dropping -= bool(said and said.kind == "prompt")
        else:
            yield at
            if line.type == "compacted":
                return
