"""Prompts that were taken back before the first token. Only Grok's own log records those."""

import os
from functools import lru_cache

from msgspec import Struct

from fleetui.harnesses.confinement import confined_open
from fleetui.harnesses.grok.layout import LOG
from fleetui.harnesses.jsonl import LineDecoder

_TAIL = 1 << 22
_BEGAN, _CANCELLED = "shell.handle_prompt.start", "shell.cancel.rewind_decision"


class _LogContext(Struct):
    """The details of a line of the log."""

    rewind_disposition: str | None = None


class _LogLine(Struct):
    """A line of the log, which all of a home's processes share."""

    msg: str = ""
    sid: str = ""
    pid: int = 0
    ctx: _LogContext | None = None


_LINES = LineDecoder(_LogLine)


def taken_back(home: str) -> frozenset[tuple[int, str]]:
    """The pid and session of each whose latest prompt was."""
    try:
        status = os.stat(path := os.path.join(home, LOG))
        return _read(path, status.st_ino, status.st_size)
    except OSError:
        return frozenset()


@lru_cache(16)
def _read(path: str, inode: int, size: int) -> frozenset[tuple[int, str]]:
    with open(path, "rb", opener=confined_open) as file:
        file.seek(max(size - _TAIL, 0))
        texts = file.read(_TAIL).split(b"\n")
    latest: dict[tuple[int, str], bool] = {}
    began, cancelled = _BEGAN.encode(), _CANCELLED.encode()
    for line in (_LINES.decode(text) for text in texts if began in text or cancelled in text):
        if line and line.msg in (_BEGAN, _CANCELLED):
            latest[line.pid, line.sid] = bool(line.ctx and line.ctx.rewind_disposition == "rewound")
    return frozenset(key for key, was in latest.items() if was)
