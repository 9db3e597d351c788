"""`sessions/YYYY/MM/DD/rollout-<time>-<id>.jsonl`. A subagent has a file and an id of its own."""

import os
import re
from collections.abc import Sequence

from msgspec import Struct

from fleetui.harnesses.jsonl import LineDecoder
from fleetui.harnesses.layout import SNAPSHOTS, TRANSCRIPT, UUID, Place

HOME_VARIABLE = "CODEX_HOME"
HOME_FOLDER = ".codex"
TEMPORARY_HOMES: tuple[str, ...] = ()
FOLDERS: tuple[str, ...] = ("sessions", "archived_sessions")
LOCKS = "thread-writer-locks"
OPENED = "tui-thread-reference-capabilities"
"""A terminal touches a file here for each session that it opens, and none for a subagent."""
REGISTRIES: tuple[str, ...] = (LOCKS, OPENED)
_PROJECT = "fleetui.codex"
STORE_PROJECT: str | None = _PROJECT
SPARE_TRANSCRIPT: str | None = None

TITLES = "titles"
TITLES_FILE = "session_index.jsonl"
REVERTS = "reverts/"
"""A revert starts another file under the same id. Parts sort in the order they were made."""

FIRST_LINE_LIMIT = 1 << 20
_rollout = re.compile(rf"rollout-([\dT-]+)-({UUID})(_[\w-]+)?\.jsonl(?:\.zst)?").fullmatch


class _Spawn(Struct):
    """How a subagent was started."""

    parent_thread_id: str | None = None


class _Source(Struct):
    """What started a session, where that is not simply a name such as `cli`."""

    subagent: dict[str, _Spawn | str] | str | None = None


class SessionMeta(Struct, gc=False):
    """What a rollout's first line says about its session."""

    parent_thread_id: str | None = None
    source: _Source | str | None = None

    @property
    def parent(self) -> str | None:
        """Only a subagent has one. Older releases name it only within `source`."""
        how = self.source.subagent if isinstance(self.source, _Source) else None
        spawn = how.get("thread_spawn") if isinstance(how, dict) else None
        nested = spawn.parent_thread_id if isinstance(spawn, _Spawn) else None
        return self.parent_thread_id or nested


class _FirstLine(Struct):
    """A rollout's `session_meta` line."""

    payload: SessionMeta | None = None


_FIRST_LINES = LineDecoder(_FirstLine)


def session_meta(first_line: bytes) -> SessionMeta | None:
    line = _FIRST_LINES.decode(first_line)
    return line.payload if line else None


def is_home(folder: str) -> bool:
    if os.path.isdir(os.path.join(folder, "archived_sessions")):
        return True
    sessions = os.path.join(folder, "sessions")
    return os.access(sessions, os.R_OK) and any(map(str.isdigit, os.listdir(sessions)))


def descends(names: Sequence[str]) -> bool:
    return len(names) <= 4


def place(names: Sequence[str]) -> Place | None:
    if len(names) == 1:
        return Place(_PROJECT, "", SNAPSHOTS + TITLES, TITLES) if names[0] == TITLES_FILE else None
    found = _rollout(names[-1]) if names[0] in FOLDERS else None
    if not found:
        return None
    started, session_id, revert = found.groups()
    return Place(_PROJECT, session_id, f"{REVERTS}{started}{revert}" if revert else "")


def owner(path: str) -> str | None:
    return None


def stored_kind(part: str) -> str | None:
    if part == SNAPSHOTS + TITLES_FILE:
        return TITLES
    return TRANSCRIPT if not part or part.startswith(REVERTS) else None


def retention(home: str) -> float | None:
    return None
