"""`projects/<key>/<id>.jsonl`, with subagents under `projects/<key>/<id>/subagents/`."""

import os
import re
from collections.abc import Sequence

from msgspec import Struct

from fleetui.harnesses.jsonl import read_document
from fleetui.harnesses.layout import SUBAGENTS, TRANSCRIPT, UUID, Place

HOME_VARIABLE = "CLAUDE_CONFIG_DIR"
HOME_FOLDER = ".claude"
PIN_VARIABLE = "CLAUDE_CODE_PROJECT_DIR_NAME"
TEMPORARY_HOMES: tuple[str, ...] = ("claude-resume-*", "claude-resume-*/.claude/claude-resume-*")
"""The Python SDK's, and the TypeScript SDK's."""
FOLDERS: tuple[str, ...] = ("projects",)
REGISTRIES: tuple[str, ...] = ("sessions",)
STORE_PROJECT: str | None = None

_KEY_LIMIT = 200
_DEFAULT_RETENTION_DAYS = 30
_is_transcript = re.compile(UUID + r"\.jsonl").fullmatch


class _RetentionSettings(Struct, rename="camel"):
    """The key of `settings.json` that says when transcripts are deleted."""

    cleanup_period_days: float = _DEFAULT_RETENTION_DAYS


def is_home(folder: str) -> bool:
    return os.path.isdir(os.path.join(folder, "projects"))


def descends(names: Sequence[str]) -> bool:
    return len(names) < 4 or names[3] == "subagents"


def place(names: Sequence[str]) -> Place | None:
    if names[0] != "projects":
        return None
    name = names[-1]
    if len(names) == 3:
        return Place(names[1], name[:-6]) if _is_transcript(name) else None
    part = "/".join(names[3:]).removesuffix(".jsonl")
    if name.endswith(".jsonl") and part and stored_kind(part):
        return Place(names[1], names[2], part)
    return None


def stored_kind(part: str) -> str | None:
    is_subagent = part.startswith(SUBAGENTS) and part.rpartition("/")[2].startswith("agent-")
    return TRANSCRIPT if is_subagent or not part else None


def retention(home: str) -> float | None:
    settings = (
        read_document(os.path.join(home, "settings.json"), _RetentionSettings)
        or _RetentionSettings()
    )
    return settings.cleanup_period_days * 86_400


def project_key(real_cwd: str) -> str:
    """The CLI's folder name for a cwd. It counts UTF-16 units, as JavaScript does."""
    units = memoryview(real_cwd.encode("utf-16-le", "surrogatepass")).cast("H")
    key = "".join(chr(unit) if unit < 128 and chr(unit).isalnum() else "-" for unit in units)
    if len(key) <= _KEY_LIMIT:
        return key
    checksum = 0
    for unit in units:
        checksum = (31 * checksum + unit) % 2**32
    magnitude, digits = min(checksum, 2**32 - checksum), ""
    while magnitude:
        magnitude, digit = divmod(magnitude, 36)
        digits = "0123456789abcdefghijklmnopqrstuvwxyz"[digit] + digits
    return f"{key[:_KEY_LIMIT]}-{digits or 0}"
