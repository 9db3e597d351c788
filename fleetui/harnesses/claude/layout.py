"""`projects/<key>/<id>.jsonl`, with subagents under `projects/<key>/<id>/subagents/`."""

import os
import re
from collections.abc import Sequence
from functools import lru_cache

from msgspec import Struct

from fleetui import system
from fleetui.harnesses.confinement import confined_open
from fleetui.harnesses.jsonl import LineDecoder, read_document
from fleetui.harnesses.layout import SUBAGENTS, TRANSCRIPT, UUID, Place

HOME_VARIABLE = "CLAUDE_CONFIG_DIR"
HOME_FOLDER = ".claude"
PIN_VARIABLE = "CLAUDE_CODE_PROJECT_DIR_NAME"
TEMPORARY_HOMES: tuple[str, ...] = ("claude-resume-*", "claude-resume-*/.claude/claude-resume-*")
"""The Python SDK's, and the TypeScript SDK's."""
FOLDERS: tuple[str, ...] = ("projects",)
REGISTRIES: tuple[str, ...] = ("sessions",)
STORE_PROJECT: str | None = None
SPARE_TRANSCRIPT: str | None = None
FLAT = SUBAGENTS + "flat/"
"""Starts the `part` of a subagent's file that lies beside its session's, as old versions put it."""

_FIRST_LINE_LIMIT = 16 << 20
_KEY_LIMIT = 200
_DEFAULT_RETENTION_DAYS = 30
_is_transcript = re.compile(UUID + r"\.jsonl").fullmatch
is_flat_subagent = re.compile(r"agent-[\w-]+\.jsonl").fullmatch


class _Owned(Struct, rename="camel"):
    """The field of an entry that names its session."""

    session_id: str = ""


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
        if _is_transcript(name):
            return Place(names[1], name[:-6])
        return Place(names[1], "", FLAT + name[:-6]) if is_flat_subagent(name) else None
    part = "/".join(names[3:]).removesuffix(".jsonl")
    if name.endswith(".jsonl") and part and stored_kind(part):
        return Place(names[1], names[2], part)
    return None


def owner(path: str) -> str | None:
    try:
        return _named_owner(path) if os.path.isfile(path) else None
    except (OSError, EOFError):
        return None


@lru_cache(maxsize=20_000)
def _named_owner(path: str) -> str:
    with open(path, "rb", opener=confined_open) as file:
        if named := session_named_in(file.readline(_FIRST_LINE_LIMIT)):
            return named
    raise EOFError  # The line may still be being written. Raising keeps it out of the cache.


def session_named_in(line: bytes) -> str | None:
    named = (LineDecoder(_Owned).decode(line) or _Owned()).session_id
    return named if re.fullmatch(UUID, named) else None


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
    units = memoryview(system.composed(real_cwd).encode("utf-16-le", "surrogatepass")).cast("H")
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
