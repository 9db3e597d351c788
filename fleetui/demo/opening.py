"""Opening a demo, and finding one that is open."""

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
from fleetui.launch.keeper import start_module
from fleetui.model.errors import FleetuiError

LABEL = "demo: simulated agents"
_PREFIX = "fleetui-demo-"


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


def find_demo() -> Sandbox | None:
    """This user's latest demo. Anyone can plant a folder in the temporary directory."""
    found = []
    for ready in Path(tempfile.gettempdir()).resolve().glob(f"{_PREFIX}*/ready"):
        status = ready.parent.lstat()
        if status.st_uid == os.getuid() and status.st_mode == stat.S_IFDIR | 0o700:
            found.append((status.st_mtime, ready.parent))
    return Sandbox(max(found)[1]) if found else None
