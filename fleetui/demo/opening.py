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
_BEACON = "open"


@contextmanager
def open_demo(*, outages: bool = True, wait: bool = False) -> Iterator[Sandbox]:
    """The past is there at once. The agents start meanwhile, unless they are waited for."""
    root = os.path.realpath(tempfile.mkdtemp(prefix=_PREFIX))
    with _cleared_away(root):
        sandbox, tales = Sandbox(root), story().tales
        sandbox.build([tale.place for tale in tales])
        for tale in tales:
            write_history(sandbox, tale)
        if not outages:
            sandbox.calm.touch()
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
    """Keepers inherit this process's environment, so the mark in it tells them apart."""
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
    with (sandbox.root / _BEACON).open("w") as beacon:
        fcntl.flock(beacon, fcntl.LOCK_EX)
        yield


def find_demo() -> Sandbox | None:
    """The latest of this user's open demos. Anyone can plant a folder in the temporary one."""
    found = []
    for beacon in Path(tempfile.gettempdir()).resolve().glob(f"{_PREFIX}*/{_BEACON}"):
        folder = beacon.parent.lstat()
        is_ours = (folder.st_uid, folder.st_mode) == (os.getuid(), stat.S_IFDIR | 0o700)
        if is_ours and _is_locked(beacon):
            found.append(beacon)
    return Sandbox(max(found, key=os.path.getmtime).parent) if found else None


def _is_locked(path: Path) -> bool:
    with path.open() as file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False
