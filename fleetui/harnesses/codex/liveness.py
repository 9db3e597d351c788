"""The writer of a Codex session holds a lock on `thread-writer-locks/<id>.lock`."""

import os
from collections.abc import Iterator, Sequence

from fleetui.harnesses.codex.layout import LOCKS
from fleetui.harnesses.liveness import Claim, Processes, arguments_of

CONTINUE_FLAGS = frozenset({"--last"})
FORK_FLAGS = frozenset({"fork"})

_NO_SESSION = frozenset({"login", "logout", "mcp", "sandbox", "doctor", "update", "--version"})


def is_agent(argv: Sequence[str]) -> bool:
    arguments = arguments_of("codex", argv)
    return arguments is not None and _NO_SESSION.isdisjoint(arguments[:1])


def claims(home: str, processes: Processes) -> Iterator[Claim]:
    folder = os.path.join(home, LOCKS)
    try:
        names = [name for name in os.listdir(folder) if not name.startswith(".")]
    except OSError:
        return
    for name in names:
        # The file stays after a kill, and trying the lock could make a real resume fail.
        if holder := processes.lock_holder(os.path.join(folder, name)):
            yield Claim(name.removesuffix(".lock"), holder)
