"""The process that clears the demo away when its input ends, however the demo itself ended."""

import os
import shutil
import signal
import sys
import time
from contextlib import suppress

import psutil


def clear_away(mark: str, root: str, owner: int) -> None:
    """A process may start another before it is killed, so look until none is found."""
    while found := _processes(mark, root, spared={owner, os.getpid()}):
        for process in found:
            with suppress(psutil.Error):  # It has already ended.
                process.kill()
        time.sleep(0.02)
    shutil.rmtree(root, ignore_errors=True)


def _processes(mark: str, root: str, spared: set[int]) -> list[psutil.Process]:
    return [
        process
        for process in psutil.process_iter(["environ"])
        if (process.info["environ"] or {}).get(mark) == root and process.pid not in spared
    ]


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    assignment, parent = sys.stdin.readline().removesuffix("\n"), os.getppid()
    sys.stdin.read()
    mark, _, root = assignment.partition("=")
    if root:
        clear_away(mark, root, parent)
