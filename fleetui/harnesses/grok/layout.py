"""`sessions/<quoted cwd>/<id>/`: a folder of files, of which `updates.jsonl` is the transcript."""

import os
from collections.abc import Sequence

from fleetui.harnesses.confinement import confined_open
from fleetui.harnesses.layout import SNAPSHOTS, TRANSCRIPT, Place

HOME_VARIABLE = "GROK_HOME"
HOME_FOLDER = ".grok"
TEMPORARY_HOMES: tuple[str, ...] = ()
FOLDERS: tuple[str, ...] = ("sessions",)
ACTIVE_SESSIONS = "active_sessions.json"
_LOGS = "logs"
LOG = f"{_LOGS}/unified.jsonl"
REGISTRIES: tuple[str, ...] = (ACTIVE_SESSIONS, _LOGS)
_PROJECT = "fleetui.grok"
STORE_PROJECT: str | None = _PROJECT
SPARE_TRANSCRIPT: str | None = "chat_history.jsonl"

SUMMARY, EVENTS, SIGNALS, SUBAGENT = "summary", "events", "signals", "subagent"
_KINDS = {"summary.json": SUMMARY, "events.jsonl": EVENTS, "signals.json": SIGNALS}


def is_home(folder: str) -> bool:
    sessions = os.path.join(folder, "sessions")
    groups = os.listdir(sessions) if os.access(sessions, os.R_OK) else []
    return any(group.startswith("%2F") or _long_cwd(f"{sessions}/{group}") for group in groups)


def descends(names: Sequence[str]) -> bool:
    return len(names) < 4 or (names[3] == "subagents" and len(names) < 6)


def place(names: Sequence[str]) -> Place | None:
    if len(names) < 4 or names[0] != "sessions":
        return None
    within = "/".join(names[3:])
    if within == "updates.jsonl":
        return Place(_PROJECT, names[2])
    kind = stored_kind(SNAPSHOTS + within)
    return Place(_PROJECT, names[2], SNAPSHOTS + within, kind) if kind else None


def owner(path: str) -> str | None:
    return None


def stored_kind(part: str) -> str | None:
    if not part:
        return TRANSCRIPT
    within = part.removeprefix(SNAPSHOTS)
    if within.startswith("subagents/") and within.endswith("/meta.json"):
        return SUBAGENT
    return _KINDS.get(within)


def retention(home: str) -> float | None:
    return None


def group_cwd(group: str) -> str | None:
    """Where the sessions of this group folder run, whatever their summaries say."""
    from urllib.parse import unquote

    name = os.path.basename(group)
    return unquote(name) if name.startswith("%2F") else _long_cwd(group)


def _long_cwd(group: str) -> str | None:
    path = os.path.join(group, ".cwd")
    if not (os.path.isfile(path) and os.access(path, os.R_OK)):
        return None
    try:
        with open(path, encoding="utf-8-sig", errors="replace", opener=confined_open) as file:
            return file.read().rstrip("\n")
    except FileNotFoundError:
        return None
