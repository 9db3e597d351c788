"""Claude holds no file open. Each process describes itself in `sessions/<pid>.json`."""

import os
import time
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Literal

from msgspec import Struct

from fleetui.harnesses.jsonl import read_document
from fleetui.harnesses.liveness import Process, Processes, WriterClaim, arguments_of

CONTINUE_FLAGS = frozenset({"--continue", "-c"})
FORK_FLAGS = frozenset({"--fork-session"})
ASKING_TITLE: str | None = None

_NO_SESSION = frozenset({"mcp", "auth", "doctor", "update", "install", "plugin", "--version"})
_STATUSES: dict[str | None, Literal["working", "waiting", "idle"]] = {
    "busy": "working",
    "waiting": "waiting",
    "idle": "idle",
}
_CLOCK_SLACK = 2
_SETTLED_AFTER = 1
"""Until then a file could change again within one tick of its clock, and look the same."""


class _Registration(Struct, rename="camel"):
    """`sessions/<pid>.json`: a process's description of itself. Times are in milliseconds."""

    pid: int = 0
    session_id: str = ""
    status: str | None = None
    waiting_for: str | None = None
    proc_start: str = ""
    pid_domain: str = ""
    started_at: float | None = None
    updated_at: float | None = None
    tmux: str | None = None
    entrypoint: str | None = None


def is_agent(argv: Sequence[str]) -> bool:
    arguments = arguments_of("claude", argv)
    if arguments is None:
        return any("/claude/versions/" in word or "/claude-code/cli." in word for word in argv[:2])
    return _NO_SESSION.isdisjoint(arguments[:1])


def claims(home: str, processes: Processes) -> Iterator[WriterClaim]:
    registry = os.path.join(home, "sessions")
    try:
        names = os.listdir(registry)
    except OSError:
        return
    for name in names:
        record = _registration(f"{registry}/{name}") if name.endswith(".json") else None
        if record is None or not record.session_id:
            continue
        namespace = record.pid_domain[record.pid_domain.find("pid:[") :]
        elsewhere = namespace.startswith("pid:[") and not processes.in_namespace(namespace)
        candidates = processes.agents if elsewhere else [processes.get(record.pid)]
        process = next(
            (process for process in candidates if process and _is_registered(process, record)), None
        )
        if process or elsewhere:
            _, mark, pane = (record.tmux or "").rpartition("%")
            yield WriterClaim(
                record.session_id,
                process,
                _STATUSES.get(record.status),
                record.waiting_for,
                since=(record.updated_at or record.started_at or 0) / 1000,
                tmux_pane=mark + pane if mark else None,
                loading=record.status is None and record.entrypoint == "cli",
            )


def _registration(path: str) -> _Registration | None:
    try:
        status = os.stat(path)
    except OSError:
        return None
    read = _read if time.time() > status.st_ctime + _SETTLED_AFTER else _read.__wrapped__
    return read(path, (status.st_ino, status.st_size, status.st_ctime_ns))


@lru_cache(4_096)
def _read(path: str, version: tuple[int, int, int]) -> _Registration | None:
    return read_document(path, _Registration)


def foreground(home: str, process: Process) -> str | None:
    record = _registration(os.path.join(home, "sessions", f"{process.pid}.json"))
    return record.session_id if record else None


def _is_registered(process: Process, record: _Registration) -> bool:
    """The file outlives a killed process, whose pid may since have gone to another."""
    if record.proc_start.isdigit():
        return process.start_ticks == int(record.proc_start)
    return record.started_at is None or process.started <= record.started_at / 1000 + _CLOCK_SLACK
