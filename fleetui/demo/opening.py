"""Opening a demo, and finding one that is open."""

import fcntl
import os
import stat
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from fleetui.demo.history import write_history
from fleetui.demo.sandbox import MARK, Sandbox
from fleetui.demo.story import story
from fleetui.launch.detached import start_module
from fleetui.model.errors import FleetuiError

LABEL = "demo: simulated agents"
_PREFIX = "fleetui-demo-"
_OPEN_LOCK = "open"


@contextmanager
def open_demo(*, outages: bool = True, wait: bool = False) -> Iterator[Sandbox]:
    """Earlier turns are written first. Without `wait`, the agents start in the background."""
    root = os.path.realpath(tempfile.mkdtemp(prefix=_PREFIX))
    with _cleared_away(root):
        sandbox, sessions = Sandbox(root), story().sessions
        sandbox.build([session.place for session in sessions])
        for session in sessions:
            write_history(sandbox, session)
        if not outages:
            sandbox.no_outages.touch()
        with (sandbox.root / "director.log").open("w+") as log:
            director = start_module(
                "fleetui.demo.director", stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
            while wait and not sandbox.ready.exists():
                if director.poll():
                    raise FleetuiError(f"the demo did not start: {Path(log.name).read_text()}")
                time.sleep(0.05)
        yield sandbox


@contextmanager
def _cleared_away(root: str) -> Iterator[None]:
    """Start the janitor, which finds the demo's processes by the `MARK` that they inherit."""
    with start_module("fleetui.demo.janitor", stdin=subprocess.PIPE, bufsize=0) as janitor:
        assert janitor.stdin
        janitor.stdin.write(os.fsencode(f"{MARK}={root}\n"))
        os.environ[MARK] = root
        try:
            yield
        finally:
            del os.environ[MARK]


@contextmanager
def findable(sandbox: Sandbox) -> Iterator[None]:
    """Let other commands use this demo. The lock tells it from one that a power cut left."""
    with (sandbox.root / _OPEN_LOCK).open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def find_demo() -> Sandbox | None:
    """The latest of this user's open demos. Anyone can plant a folder in the temporary one."""
    found = []
    for lock in Path(tempfile.gettempdir()).resolve().glob(f"{_PREFIX}*/{_OPEN_LOCK}"):
        folder = lock.parent.lstat()
        is_ours = (folder.st_uid, folder.st_mode) == (os.getuid(), stat.S_IFDIR | 0o700)
        if is_ours and _is_locked(lock):
            found.append(lock)
    return Sandbox(max(found, key=os.path.getmtime).parent) if found else None


def _is_locked(path: Path) -> bool:
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
