"""The writer of a Codex session holds a lock on `thread-writer-locks/<id>.lock`.

Older releases take no lock. Like the newer ones, they hold the session's rollout open.
"""

import os
from collections.abc import Iterator, Sequence

from fleetui.harnesses.codex import terminals
from fleetui.harnesses.codex.layout import LOCKS, place
from fleetui.harnesses.liveness import (
    DaemonHold,
    Process,
    Processes,
    Role,
    WriterClaim,
    arguments_of,
)

CONTINUE_FLAGS = frozenset({"--last"})
FORK_FLAGS = frozenset({"fork"})
ASKING_TITLE: str | None = r"\[ . \] Action Required"
MAY_GO_UNREGISTERED = False

_NO_SESSION = frozenset({"login", "logout", "mcp", "sandbox", "doctor", "update", "--version"})
_HEADLESS = frozenset({"exec", "e", "review", "app-server", "mcp-server"})
_HELPERS = frozenset({"agents", "archive", "delete", "exec-server", "queue", "remote-control"})


def is_agent(argv: Sequence[str]) -> bool:
    arguments = arguments_of("codex", argv)
    return arguments is not None and _NO_SESSION.isdisjoint(arguments[:1])


def role(argv: Sequence[str]) -> Role:
    arguments = arguments_of("codex", argv) or ()
    manages_the_daemon = list(arguments[:2]) in (["app-server", "daemon"], ["app-server", "proxy"])
    if manages_the_daemon or terminals.is_daemon(argv) or not _HELPERS.isdisjoint(arguments[:1]):
        return "helper"
    return "interactive" if _HEADLESS.isdisjoint(arguments) else "headless"


def claims(home: str, processes: Processes) -> Iterator[WriterClaim]:
    locked = list(_by_locks(home, processes))
    yield from locked
    holders = {claim.process.pid for claim in locked if claim.process}
    for process in processes.agents:
        if process.pid not in holders:
            yield from _by_open_rollouts(home, process)


def _by_open_rollouts(home: str, process: Process) -> Iterator[WriterClaim]:
    # macOS does not say whether a file is open for writing, and a fork reads its parent's.
    only_read = () if FORK_FLAGS.isdisjoint(process.argv) else process.argv
    for path in process.open_files:
        found = path.startswith(f"{home}/") and place(path[len(home) + 1 :].split("/"))
        if found and found.id and found.id not in only_read:
            yield WriterClaim(found.id, process)


def _by_locks(home: str, processes: Processes) -> Iterator[WriterClaim]:
    folder = os.path.join(home, LOCKS)
    try:
        names = [name for name in os.listdir(folder) if not name.startswith(".")]
    except OSError:
        return
    for name in names:
        # The file stays after a kill, and trying the lock could make a real resume fail.
        if holder := processes.lock_holder(os.path.join(folder, name)):
            yield WriterClaim(name.removesuffix(".lock"), holder)


def in_detail(
    home: str, claims: Sequence[WriterClaim], processes: Processes
) -> Iterator[WriterClaim]:
    by_holder: dict[Process, list[WriterClaim]] = {}
    for claim in claims:
        if claim.process:
            by_holder.setdefault(claim.process, []).append(claim)
    clients = [
        process
        for process in processes.agents
        if process not in by_holder and _may_use_the_daemon(process)
    ]
    for holder, its in by_holder.items():
        yield from terminals.of_process(home, holder, its, clients)


def _may_use_the_daemon(process: Process) -> bool:
    """npm's `codex` is a script that starts the program itself."""
    is_the_program = os.path.basename(process.argv[0]).startswith("codex")
    is_a_terminal = is_the_program and role(process.argv) == "interactive" and process.tty
    return bool(is_a_terminal) and "--no-daemon" not in process.argv


def release(hold: DaemonHold, writer: Process) -> float:
    from fleetui.harnesses.codex.daemon import unload

    return unload(hold.home, hold.name)


def left_a_trace(home: str, session_id: str, pid: int) -> bool:
    return os.path.exists(f"{home}/{LOCKS}/{session_id}.lock")


def foreground(home: str, process: Process, among: Sequence[str]) -> str | None:
    fronts = terminals.may_be_in_front(home, process, among)
    return fronts[0] if len(fronts) == 1 else None
