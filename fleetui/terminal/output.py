"""How much an agent has written to its terminal."""

import os
import struct
import time
from contextlib import suppress
from functools import lru_cache

from fleetui import system
from fleetui.model.session import Session
from fleetui.state.context import Context
from fleetui.state.runs import run_folder
from fleetui.terminal.protocol import COUNT_FORMAT, OUTPUT_COUNT

_TICK = 8
"""Linux moves a terminal's time of change only once in this many seconds, to hide keystrokes."""


def output_count(context: Context, session: Session) -> int | None:
    """A number that grows with the terminal's output; None for an agent with no terminal."""
    if not session.pid:
        return None
    if session.run:
        path = os.path.join(run_folder(context, session.run), OUTPUT_COUNT)
        # The file goes when the run ends.
        with suppress(OSError, struct.error), open(path, "rb", buffering=0) as file:
            leader, count = COUNT_FORMAT.unpack(file.read(COUNT_FORMAT.size))
            if session.tty and os.getsid(session.pid) == leader:
                return int(count)
    if session.tty and (system.terminal_is_its_input() or not session.sdk):
        with suppress(OSError):  # The process has ended, or is not ours.
            return _estimate(session.pid, session.tty).count()
    return None


class _OutputEstimate:
    """For a terminal that is not ours: what the process writes while its terminal is changing.

    Its writes alone would mislead, since an idle agent goes on writing to pipes and logs.
    """

    def __init__(self, pid: int, tty: str) -> None:
        self._pid, self._tty = pid, tty
        self._total = 0
        self._before = self._sample()

    def _sample(self) -> tuple[float, int]:
        return os.stat(self._tty).st_mtime, system.bytes_written(self._pid)

    def count(self) -> int:
        (was_changed_at, had_written), self._before = self._before, self._sample()
        changed_at, written = self._before
        if changed_at != was_changed_at:
            self._total += max(1, written - had_written)
        elif changed_at // _TICK == time.time() // _TICK:
            self._total += written - had_written
        return self._total


_estimate = lru_cache(maxsize=1_024)(_OutputEstimate)
