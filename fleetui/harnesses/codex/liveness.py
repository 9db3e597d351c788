"""The writer of a Codex session holds a lock on `thread-writer-locks/<id>.lock`.

Older releases take no lock. Like the newer ones, they hold the session's rollout open.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress

from fleetui.harnesses.codex.layout import FIRST_LINE_LIMIT, LOCKS, place, session_meta
from fleetui.harnesses.confinement import confined_open
from fleetui.harnesses.liveness import Process, Processes, WriterClaim, arguments_of

CONTINUE_FLAGS = frozenset({"--last"})
FORK_FLAGS = frozenset({"fork"})
ASKING_TITLE: str | None = r"\[ . \] Action Required"

_NO_SESSION = frozenset({"login", "logout", "mcp", "sandbox", "doctor", "update", "--version"})


def is_agent(argv: Sequence[str]) -> bool:
    arguments = arguments_of("codex", argv)
    return arguments is not None and _NO_SESSION.isdisjoint(arguments[:1])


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


def foreground(home: str, process: Process) -> str | None:
    """The one last written. After `/new` that is the old one, until the new one has a prompt."""
    written = []
    for path in process.open_files:
        if (found := place(os.path.relpath(path, home).split(os.sep))) and found.id:
            # It may have been archived or deleted since the process listed it.
            with suppress(OSError), open(path, "rb", opener=confined_open) as rollout:
                meta = session_meta(rollout.readline(FIRST_LINE_LIMIT))
                if meta and not meta.parent_thread_id:
                    written.append((os.fstat(rollout.fileno()).st_mtime_ns, found.id))
    return max(written)[1] if written else None
