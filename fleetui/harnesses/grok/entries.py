"""The kinds of a Grok session's updates, and telling what a person typed from what Grok adds."""

from msgspec import Raw, Struct, field

from fleetui.harnesses.jsonl import LineDecoder

KINDS = frozenset({
    # Of the Agent Client Protocol.
    "agent_message_chunk", "agent_thought_chunk", "available_commands_update",
    "config_option_update", "current_mode_update", "plan", "session_info_update", "tool_call",
    "tool_call_update", "usage_update", "user_message_chunk",
    # Grok's own.
    "auto_compact_cancelled", "auto_compact_completed", "auto_compact_failed",
    "auto_compact_started", "auto_continue_completed", "auto_recovery_exhausted",
    "auto_recovery_started", "background_tasks", "compaction_checkpoint", "diff_review",
    "feedback_request", "goal_updated", "hook_annotation", "hook_execution", "hooks_changed",
    "image_compressed", "image_dropped", "interaction_resolved", "last_turn_summary",
    "memory_capture_activity", "memory_dream_completed", "memory_dream_queued",
    "memory_dream_started", "memory_files", "memory_flush_completed", "memory_flush_started",
    "memory_session_saved", "model_auto_switched", "model_changed", "monitor_event",
    "pending_interaction", "plugin_updates_installed", "plugins_changed", "reasoning_completed",
    "relay_sync_status", "response_completed", "response_started", "retry_state", "rewind_marker",
    "scheduled_task_created", "scheduled_task_deleted", "scheduled_task_fired", "session_recap",
    "session_recap_unavailable", "session_status", "session_summary_generated",
    "subagent_finished", "subagent_progress", "subagent_spawned", "task_backgrounded",
    "task_completed", "tool_call_delta_chunk", "turn_completed", "workflow_updated",
})  # fmt: skip
EDITORS = ("search_replace", "write", "edit")
_NOT_TYPED = ("<system-reminder>", "<monitor-event")


class _Tool(Struct, gc=False):
    """What sort of tool a call is to, whatever its name."""

    kind: str | None = None


class UpdateMeta(Struct, gc=False, rename="camel"):
    """An update's own `_meta`."""

    prompt_index: int | None = None
    """A prompt's number, by which a rewind refers to it."""
    hide_from_scrollback: bool = False
    """Grok wrote this prompt itself, to wake the model."""
    tool: _Tool | None = field(default=None, name="x.ai/tool")


class _PromptBlock(Struct):
    """One block of a prompt. A skill's is expanded, with what was typed as its `displayText`."""

    type: str | None = None
    text: str | None = None
    meta: dict[str, object] | None = field(default=None, name="_meta")


_BLOCKS = LineDecoder(_PromptBlock)


def typed(content: Raw, meta: UpdateMeta | None) -> str:
    """What the person typed, of a `user_message_chunk`."""
    block = _BLOCKS.decode(content)
    if block is None or (meta and meta.hide_from_scrollback):
        return ""
    if isinstance(shown := (block.meta or {}).get("displayText"), str):
        return shown.strip()
    if block.text is None:
        return f"[{block.type}]" if block.type else ""
    text = block.text.strip()
    return "" if text.startswith(_NOT_TYPED) else text
