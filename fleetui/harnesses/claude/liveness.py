"""Claude holds no file open. Each process describes itself in `sessions/<pid>.json`."""

import os
import time
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from fleetui.harnesses.jsonl import read_document
from fleetui.harnesses.liveness import (
    DaemonHold,
    Process,
    Processes,
    Role,
    WriterClaim,
    arguments_of,
)
from fleetui.model.dialogs import WAITING_FOR

CONTINUE_FLAGS = frozenset({"--continue", "-c"})
FORK_FLAGS = frozenset({"--fork-session"})
ASKING_TITLE: str | None = None
MAY_GO_UNREGISTERED = True

_NO_SESSION = frozenset({"mcp", "auth", "doctor", "update", "install", "plugin", "--version"})
_HELPERS = frozenset({"daemon", "attach", "agents", "logs", "stop", "kill", "respawn", "rm"})
_HEADLESS = frozenset({"--print", "-p", "--output-format"})
_STATUSES: dict[str | None, Literal["working", "waiting", "idle"]] = {
    "busy": "working",
    "waiting": "waiting",
    "idle": "idle",
}
_REASONS: dict[str | None, str] = {
    "permission prompt": WAITING_FOR["approval"],
    "input needed": WAITING_FOR["question"],
    "dialog open": WAITING_FOR["other"],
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
    kind: str | None = None
    job_id: str | None = None


class _Job(Struct, rename="camel"):
    """`jobs/<id>/state.json`: a background session."""

    respawn_flags: tuple[str, ...] = ()


def is_agent(argv: Sequence[str]) -> bool:
    arguments = arguments_of("claude", argv)
    if arguments is None:
        return any("/claude/versions/" in word or "/claude-code/cli." in word for word in argv[:2])
    return _NO_SESSION.isdisjoint(arguments[:1])


def role(argv: Sequence[str]) -> Role:
    arguments = arguments_of("claude", argv)
    arguments = argv[1:] if arguments is None else arguments
    if not _HELPERS.isdisjoint(arguments[:1]) or "--bg-spare" in arguments:
        return "helper"
    return "interactive" if _HEADLESS.isdisjoint(arguments) else "headless"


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
                _REASONS.get(record.waiting_for, record.waiting_for),
                since=(record.updated_at or record.started_at or 0) / 1000,
                tmux_pane=mark + pane if mark else None,
                loading=record.status is None and record.entrypoint == "cli",
                daemon=_hold(home, record, process) if process else None,
            )


def _hold(home: str, record: _Registration, agent: Process) -> DaemonHold | None:
    if not (record.kind == "bg" and (job := record.job_id) and job.isalnum()):
        return None
    program = agent.program if agent.program and "claude" in agent.program else "claude"
    return DaemonHold(home, job, record.pid, (program, "attach", job))


def in_detail(
    home: str, claims: Sequence[WriterClaim], processes: Processes
) -> Iterator[WriterClaim]:
    for claim in claims:
        if claim.daemon is None:
            yield claim
            continue
        job = read_document(f"{home}/jobs/{claim.daemon.name}/state.json", _Job) or _Job()
        viewers = (it for it in processes.agents if _is_attached(it, claim.session_id))
        terminal = next(viewers, None)
        yield replace(claim, terminal=terminal, tmux_pane=None, arguments=job.respawn_flags)


def _is_attached(process: Process, session_id: str) -> bool:
    match arguments_of("claude", process.argv):
        case ["attach", name] if name:
            return session_id.startswith(name)
    return False


def release(hold: DaemonHold, writer: Process) -> float:
    from fleetui.harnesses.claude.background import stop_job

    stop_job(hold.viewer[0], hold.name, writer)
    return 0


def left_a_trace(home: str, session_id: str, pid: int) -> bool:
    record = _registration(os.path.join(home, "sessions", f"{pid}.json"))
    return record is not None and record.session_id == session_id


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


def foreground(home: str, process: Process, among: Sequence[str]) -> str | None:
    record = _registration(os.path.join(home, "sessions", f"{process.pid}.json"))
    return record.session_id if record else None


def _is_registered(process: Process, record: _Registration) -> bool:
    """The file outlives a killed process, whose pid may since have gone to another."""
    if record.proc_start.isdigit():
        return process.start_ticks == int(record.proc_start)
    return record.started_at is None or process.started <= record.started_at / 1000 + _CLOCK_SLACK
