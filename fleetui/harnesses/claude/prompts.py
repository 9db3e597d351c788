"""Telling what a person typed from what the CLI and editors wrap around it."""

import re

from fleetui.harnesses.claude.entries import Block, ClaudeEntry, blocks

INTERRUPTED = "[Request interrupted"
LOCAL = ("<command-name>", "<local-command-", "<bash-", "<user-memory-input>")
"""How the entries begin that the CLI answers itself, with no turn of the model."""

_NOT_TYPED = (*LOCAL, "<task-notification>", "<tick>", INTERRUPTED)
_CONTEXT = r"system-reminder|ide_\w+|user-prompt-submit-hook|session-start-hook"
_LEADING_CONTEXT = rf"(?s)\s*<({_CONTEXT})\b[^>]*>.*?(?:</\1>|\Z)\s*"
_REMINDER_BEGINS, _REMINDER_ENDS = "\n<system-reminder>", "</system-reminder>"
_ENVELOPES = r"</?(?:teammate|cross-session)-message\b[^>]*>"
_SETTINGS_COMMANDS = frozenset({
    "add-dir", "advisor", "agents", "branch", "cd", "clear", "color", "compact", "config",
    "context", "copy", "effort", "exit", "export", "fast", "feedback", "fork", "help", "hooks",
    "ide", "login", "mcp", "memory", "model", "output-style", "permissions", "plugin",
    "remote-control", "rename", "resume", "rewind", "sandbox", "tag", "theme", "usage",
})  # fmt: skip
"""The CLI's own commands that take arguments, and give the model no task."""


def prompt(entry: ClaudeEntry) -> str | None:
    """What a person or a service asked, if this entry is such a request."""
    if entry.type != "user" or entry.is_meta or entry.is_compact_summary:
        return None
    return asked_in(blocks(entry))


def asked_in(content: list[Block]) -> str | None:
    """A prompt with no words is named by what it does hold, as `[image]`."""
    if words := [text for block in content if block.text and (text := _typed(block.text))]:
        return "\n".join(words)
    attached = [block.type for block in content if block.type not in ("text", "tool_result")]
    return " ".join(f"[{kind}]" for kind in attached if kind) or None


def tagged(text: str, tag: str) -> str:
    return text.partition(f"<{tag}>")[2].partition(f"</{tag}>")[0].strip()


def _typed(text: str) -> str:
    if "<" in text:
        text = _without_context(text)
    text = text.strip()
    if text.startswith(("<command-message>", "<command-name>")):
        return _task_command(text)
    if text.startswith(("<teammate-message", "<cross-session-message")):
        return re.sub(_ENVELOPES, "", text).strip()
    return "" if text.startswith(_NOT_TYPED) else text


def _without_context(text: str) -> str:
    """Only at the two ends: a tag in the middle is something that the person is talking about."""
    start, leading = 0, re.compile(_LEADING_CONTEXT)
    while context := leading.match(text, start):
        start = context.end()
    end = len(text.rstrip())
    while text.endswith(_REMINDER_ENDS, start, end):
        if (begins := text.rfind(_REMINDER_BEGINS, start, end)) < 0:
            break
        end = begins - text.endswith("\n", start, begins)
    return text[start:end]


def _task_command(text: str) -> str:
    """A slash command as it was typed, if it gives the model a task.

    The CLI puts the message first for one that expands to a prompt, and the name first for its own.
    """
    name, arguments = tagged(text, "command-name").lstrip("/"), tagged(text, "command-args")
    expands = text.startswith("<command-message>")
    is_task = name and (expands or (arguments and name not in _SETTINGS_COMMANDS))
    return f"/{name} {arguments}".strip() if is_task else ""
