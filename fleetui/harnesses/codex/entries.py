"""The kinds of a rollout's lines, and telling what a person typed from what is put around it."""

from functools import lru_cache

from msgspec import Struct

RESPONSE_ITEMS = frozenset({
    "additional_tools", "agent_message", "compaction", "compaction_summary", "compaction_trigger",
    "configuration_update", "context_compaction", "custom_tool_call", "custom_tool_call_output",
    "function_call", "function_call_output", "ghost_snapshot", "image_generation_call",
    "local_shell_call", "message", "reasoning", "tool_search_call", "tool_search_output",
    "web_search_call",
})  # fmt: skip
EVENTS = frozenset({
    "agent_message", "agent_reasoning", "agent_reasoning_raw_content",
    "collab_agent_interaction_end", "collab_agent_spawn_end", "collab_close_end",
    "collab_resume_end", "collab_waiting_end", "context_compacted", "dynamic_tool_call_request",
    "dynamic_tool_call_response", "entered_review_mode", "error", "exec_command_end",
    "exited_review_mode", "guardian_assessment", "image_generation_end", "item_completed",
    "mcp_tool_call_end", "patch_apply_end", "sub_agent_activity", "task_complete", "task_started",
    "thread_goal_updated", "thread_name_updated", "thread_queue_changed", "thread_rolled_back",
    "thread_settings_applied", "token_count", "turn_aborted", "undo_completed", "user_message",
    "view_image_tool_call", "web_search_end",
})  # fmt: skip
ITEMS = frozenset({
    "AgentMessage", "CollabAgentToolCall", "CommandExecution", "ContextCompaction",
    "DynamicToolCall", "EnteredReviewMode", "ExitedReviewMode", "Extension", "FileChange",
    "FunctionCallOutput", "HookPrompt", "ImageGeneration", "ImageView", "McpToolCall", "Plan",
    "Reasoning", "Sleep", "SubAgentActivity", "UserMessage", "WebSearch",
})  # fmt: skip
"""Of `item_completed` events. Most of them repeat a response item."""
_OTHER_LINES = frozenset({
    "compacted", "dynamic_tools_updated", "inter_agent_communication",
    "inter_agent_communication_metadata", "security_risk_score", "session_meta",
    "token_usage_record", "turn_context", "world_state",
})  # fmt: skip
_VOICE_ITEMS = frozenset({
    "bem_item_promoted", "frame", "realtime_session_closed", "realtime_session_started",
    "session_end_input_saved", "session_input_saved", "transcript_segment", "turn_input_accepted",
})  # fmt: skip

_EDITORS_REQUEST = "## My request for Codex:"
_CONTEXT = (
    *("<environment_context>", "<user_instructions>", "<user_shell_command>", "<turn_aborted>"),
    "# AGENTS.md instructions",
)


class Goal(Struct, rename="camel"):
    """What `/goal` set. It is written again as the work goes on."""

    objective: str = ""
    tokens_used: int = 0

    @property
    def as_typed(self) -> str:
        return f"/goal {self.objective}" if self.objective and not self.tokens_used else ""


class Spoken(Struct):
    """What the person or the agent said aloud."""

    role: str | None = None
    text: str = ""


class VoiceChannels(Struct):
    """Of a `realtime_item` that is a `frame`. A `transcript_segment` has the words at its top."""

    voice_transcript: Spoken | None = None


@lru_cache(maxsize=256)
def unknown_kind(line: str | None, payload: str | None, item: str | None) -> str | None:
    """The name of a line with these three types, if it is not known."""
    if line == "response_item":
        is_known = payload in RESPONSE_ITEMS
    elif line == "event_msg":
        is_known = item in ITEMS if payload == "item_completed" else payload in EVENTS
    else:
        is_known = payload in _VOICE_ITEMS if line == "realtime_item" else line in _OTHER_LINES
    return None if is_known else "/".join(filter(None, (line, payload, item))) or "(no type)"


def typed(text: str) -> str:
    """An editor puts its open files and selection before the request."""
    if text.lstrip().startswith("#") and _EDITORS_REQUEST in text:
        text = text.rpartition(_EDITORS_REQUEST)[2]
    return text.strip()


def is_context(text: str) -> bool:
    """Whether Codex wrote this message in the user's name."""
    return text.lstrip().startswith(_CONTEXT)
