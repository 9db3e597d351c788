"""What a rollout's lines say. Events hold what was said, and response items the tool calls."""

import re
import shlex
from collections.abc import Iterator, Sequence

from msgspec import Raw, Struct

from fleetui.harnesses.codex.entries import (
    RESPONSE_ITEMS,
    Goal,
    VoiceChannels,
    is_context,
    typed,
    unknown_kind,
)
from fleetui.harnesses.conversation import (
    Action,
    Backwards,
    HistoryBase,
    arguments_of,
    text_of,
    tool_call,
)
from fleetui.harnesses.jsonl import LineDecoder, numbered_lines
from fleetui.harnesses.reading import seconds
from fleetui.model.message import Message, MessageKind

_PROMPTS = ("UserMessage", "user_message")
_REPLIES = ("AgentMessage", "agent_message")
_ROLES: dict[str | None, MessageKind] = {"user": "prompt", "assistant": "reply"}
_CALLS = frozenset({
    "function_call", "custom_tool_call", "local_shell_call", "web_search_call", "tool_search_call",
    "image_generation_call",
})  # fmt: skip
_NOTICES: dict[str | None, str] = {
    "turn_aborted": "Interrupted",
    "thread_rolled_back": "Rewound",
    "entered_review_mode": "Review",
    "EnteredReviewMode": "Review",
}
_SHELL_ESCAPE = r"(?s)<user_shell_command>\s*<command>(.*?)</command>\s*(?:<result>(.*)</result>)?"
# Within a script or a command, a patch's lines may end in an escape.
_PATCHED = r"(?m)\*\*\* (?:(?:Add|Update|Delete) File|Move to): (.+?)(?:\\n|$)"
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
    text: str = ""
    kind: str | None = None
    agent_thread_id: str | None = None
    agent_path: str = ""


class _CallArguments(Struct, gc=False):
    """The arguments of a call that say what was run, patched or handed to a subagent."""

    cmd: str | list[str] | None = None
    command: str | list[str] | None = None
    chars: str | None = None
    input: str = ""
    message: str = ""

    @property
    def command_line(self) -> str:
        words = self.cmd or self.command or self.chars or ""
        if isinstance(words, str):
            return words
        return words[2] if words[1:-1] in (["-lc"], ["-c"]) else shlex.join(words)


class _Answers(Struct):
    """The output of `request_user_input`: what the person chose or typed, by question."""

    answers: dict[str, dict[str, list[str]]] = {}


class _TurnError(Struct):
    """Why a turn failed."""

    message: str = ""


class _ParentRollout(Struct):
    """A fork's `history_base`: the rollout that holds its earlier turns, and how much of it."""

    thread_id: str = ""
    end_byte_offset: int = 0


class _ShownPayload(_ShownItem, gc=False):
    """The fields that are shown, of a payload of any type."""

    item: _ShownItem | None = None
    role: str | None = None
    author: str = ""
    goal: Goal | None = None
    channels: VoiceChannels | None = None
    images: Raw = Raw()
    local_images: Raw = Raw()
    action: Raw = Raw()
    revised_prompt: str | None = None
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


class _ShownRolloutLine(_ShownPayload, gc=False):
    """One line of a rollout. In the first format a line was a response item, with no envelope."""

    timestamp: str | None = None
    ordinal: int | None = None
    payload: _ShownPayload | None = None
    record_type: str | None = None

    @property
    def response(self) -> _ShownPayload | None:
        if self.payload is None:
            return self if self.type in RESPONSE_ITEMS else None
        return self.payload if self.type == "response_item" else None

    @property
    def event(self) -> _ShownPayload | None:
        return self.payload if self.type == "event_msg" else None


ENTRIES = LineDecoder(_ShownRolloutLine)
identities = numbered_lines
_ARGUMENTS = LineDecoder(_CallArguments)
_ANSWERS = LineDecoder(_Answers)
_has_answers = re.compile(rb'"\{\\"answers\\"').match


def speech(line: _ShownRolloutLine) -> Message | None:
    kind: MessageKind | None = None
    text = ""
    payload = line.payload or line
    if line.type == "event_msg":
        kind, text = _said_in(payload)
    elif line.type == "message":
        text = text_of(line.content)
        kind = None if is_context(text) else _ROLES.get(line.role)
    elif line.type == "realtime_item":
        spoken = (payload.channels and payload.channels.voice_transcript) or payload
        kind, text = _ROLES.get(spoken.role), spoken.text
    elif payload.output and _has_answers(payload.output):
        answers = (_ANSWERS.decode(text_of(payload.output).encode()) or _Answers()).answers.values()
        kind, text = "prompt", "\n".join(said for to in answers for said in to.get("answers", ()))
    if kind and (text := typed(text) if kind == "prompt" else text.strip()):
        return Message(kind, text)
    return None


def _said_in(event: _ShownPayload) -> tuple[MessageKind | None, str]:
    item = event.item or event
    if item.type in _PROMPTS:
        has_image = max(len(event.images), len(event.local_images)) > len("null")
        return "prompt", text_of(event.message or item.content) or ("[image]" if has_image else "")
    if item.type in _REPLIES:
        return "reply", text_of(event.message or item.content)
    if item.type == "Plan":
        return "reply", item.text
    return ("prompt", event.goal.as_typed) if event.goal else (None, "")


def actions(line: _ShownRolloutLine) -> Sequence[Action]:
    item = line.payload or line
    if item.type in _CALLS:
        command, files = _effects(item)
        edits: list[Action] = [("file", path) for path in files]
        return [("command", command), *edits] if command else edits
    if item.role and (escape := _shell_escape(item)):
        return [("command", escape[0])]
    return ()


def _arguments(call: _ShownPayload) -> _CallArguments:
    given = call.action or text_of(call.arguments).encode()
    return (_ARGUMENTS.decode(given) if given else None) or _CallArguments()


def _effects(call: _ShownPayload) -> tuple[str, tuple[str, ...]]:
    """The command or script that a call runs, and the files that it patches."""
    if call.type == "custom_tool_call":
        text = text_of(call.input)
    else:
        text = (given := _arguments(call)).command_line or given.input
    is_patch = call.name == "apply_patch" or text.startswith("apply_patch")
    files = tuple(re.findall(_PATCHED, text)) if "*** " in text else ()
    return "" if is_patch else text, files


def _shell_escape(item: _ShownPayload) -> tuple[str, str] | None:
    """A command that the person ran with `!`, and its result."""
    found = re.match(_SHELL_ESCAPE, text_of(item.content)) if item.role == "user" else None
    return (found[1].strip(), (found[2] or "").strip()) if found else None


def activity(line: _ShownRolloutLine) -> Iterator[Message]:
    payload = line.payload
    if item := line.response:
        yield from _response_activity(item, has_spawn_events=line.ordinal is not None)
    elif event := line.event:
        yield from _event_activity(event)
    elif payload and line.type == "compacted":
        summary = text_of(payload.replacement_history) or text_of(payload.message)
        yield Message("compaction", summary)
    elif payload is None and not (line.record_type or (line.id and not line.type)):
        yield Message("unknown", title=label(line))
    if payload and (
        name := unknown_kind(line.type, payload.type, payload.item.type if payload.item else None)
    ):
        yield Message("unknown", title=name)
    elif payload and payload.author and (words := text_of(payload.content)):
        yield Message("notice", f"From {payload.author}: {words}")


def _response_activity(item: _ShownPayload, has_spawn_events: bool) -> Iterator[Message]:
    if item.name == "spawn_agent" and item.type == "function_call":
        if not has_spawn_events:
            task = _arguments(item).message
            yield Message("subagent", task, title=task, call=item.call_id)
    elif item.type in _CALLS:
        yield _call(item)
    elif item.type in ("function_call_output", "custom_tool_call_output"):
        yield _result(text_of(item.output), item.call_id)
    elif item.type == "reasoning" and (thought := text_of(item.summary) or text_of(item.content)):
        yield Message("thinking", thought)
    elif escape := _shell_escape(item):
        yield Message("notice", f"!{escape[0]}")
        yield _result(escape[1], None)


def _event_activity(event: _ShownPayload) -> Iterator[Message]:
    item = event.item or event
    if item.tool == "spawn_agent":
        task = item.prompt or ""
        for child in item.receiver_thread_ids:
            yield Message("subagent", task, title=task, call=item.id, subagent=child)
    elif event.item and item.agent_thread_id and item.kind == "started":
        yield Message("subagent", title=item.agent_path, subagent=item.agent_thread_id)
    elif item.type in _NOTICES:
        yield Message("notice", _NOTICES[item.type])
    elif event.type == "task_complete" and event.error:
        yield Message("error", event.error.message)
    elif event.type == "error":
        yield Message("error", text_of(event.message))


def _call(call: _ShownPayload) -> Message:
    tool = call.name or (call.type or "").removesuffix("_call")
    command, files = _effects(call)
    if call.type == "custom_tool_call":
        message = Message("call", text_of(call.input), tool=tool, call=call.call_id)
    else:
        arguments = arguments_of(call.action or call.arguments)
        arguments = arguments or arguments_of(text_of(call.arguments).encode())
        message = tool_call(tool, call.call_id, arguments, edits=False)
    message.title = command or ", ".join(files) or message.title or call.revised_prompt or ""
    message.files = files
    return message


def _result(output: str, call: str | None) -> Message:
    failed = re.search(_FAILED, output[:_OUTPUT_HEADER]) is not None
    title = output[: 2 * _OUTPUT_HEADER].partition("\nOutput:\n")[2]
    return Message("result", output, title=title, call=call, failed=failed)


def started_by(path: str) -> str | None:
    return None


def label(line: _ShownRolloutLine) -> str:
    return "/".join(filter(None, (line.type, line.payload.type if line.payload else None)))


def time_of(line: _ShownRolloutLine) -> float | None:
    return seconds(line.timestamp)


def base(first: _ShownRolloutLine) -> HistoryBase | None:
    found = first.payload.history_base if first.payload else None
    return HistoryBase(found.thread_id, found.end_byte_offset) if found else None


def recalled(backwards: Backwards) -> Iterator[int]:
    """Older releases record a revert as a number of turns to drop, not as a new file."""
    dropping = 0
    for at, line in backwards():
        event = line.event
        if event and event.type == "thread_rolled_back":
            dropping += event.num_turns
        elif dropping:
            dropping -= bool(event and (event.item or event).type in _PROMPTS)
        else:
            yield at
            if line.type == "compacted":
                return
