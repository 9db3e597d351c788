"""A session's summary, in the fields that the SDK's listing reads.

The SDK has such a fold, but is optional and takes a second to import. A test holds the two equal.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from typing import Any

from fleetui.stores.entries import SdkEntry

Summary = dict[str, Any]

_LATEST = {
    "customTitle": "custom_title",
    "aiTitle": "ai_title",
    "lastPrompt": "last_prompt",
    "summary": "summary_hint",
    "gitBranch": "git_branch",
}
_COMMAND = "<command-name>(.*?)</command-name>"
_GENERATED = (
    r"(?s)<(local-command-stdout|session-start-hook|tick|goal)>"
    r"|\[Request interrupted by user[^]]*]"
    r"|<(ide_opened_file|ide_selection)>.*</\2>$"
)
_PROMPT_LIMIT = 200


def fold(earlier: Summary, entries: Iterable[SdkEntry]) -> Summary:
    summary = dict(earlier)
    for entry in entries:
        if "created_at" not in summary or "cwd" not in summary:
            _read_origin(summary, entry)
        for field, name in _LATEST.items():
            if field in entry and isinstance(entry[field], str):
                summary[name] = entry[field]
        kind = entry.get("type")
        if kind == "user" and "first_prompt" not in summary:
            _read_prompt(summary, entry)
        elif kind == "tag":
            summary.pop("tag", None)
            if (tag := entry.get("tag")) and isinstance(tag, str):
                summary["tag"] = tag
    return summary


def _read_origin(summary: Summary, entry: SdkEntry) -> None:
    summary.setdefault("is_sidechain", entry.get("isSidechain") is True)
    if (cwd := entry.get("cwd")) and isinstance(cwd, str):
        summary.setdefault("cwd", cwd)
    if isinstance(written := entry.get("timestamp"), str):
        with suppress(ValueError):  # The SDK also skips a time that it cannot parse.
            seconds = datetime.fromisoformat(written).timestamp()
            summary.setdefault("created_at", int(seconds * 1000))


def _read_prompt(summary: Summary, entry: SdkEntry) -> None:
    for text in _typed_texts(entry):
        line = text.replace("\n", " ").strip()
        if command := re.search(_COMMAND, line):
            summary["command_fallback"] = summary.get("command_fallback") or command[1]
        elif line and not re.match(_GENERATED, line):
            if len(line) > _PROMPT_LIMIT:
                line = line[:_PROMPT_LIMIT].rstrip() + "…"
            summary.update(first_prompt=line, first_prompt_locked=True)
            return


def _typed_texts(entry: SdkEntry) -> list[str]:
    if entry.get("isMeta") is True or entry.get("isCompactSummary") is True:
        return []
    match entry.get("message"):
        case {"content": str(text)}:
            return [text]
        case {"content": list(content)}:
            blocks = [block for block in content if isinstance(block, dict)]
            if all(block.get("type") != "tool_result" for block in blocks):
                texts = (block.get("text") for block in blocks if block.get("type") == "text")
                return [text for text in texts if isinstance(text, str)]
    return []
