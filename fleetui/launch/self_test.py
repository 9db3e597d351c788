"""Trying what fleetui needs of the system: watching, locks and a PTY."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from tempfile import TemporaryDirectory
from threading import Event

from fleetui import system
from fleetui.files import private_folder
from fleetui.launch.probe import in_a_terminal
from fleetui.model.errors import FAILURES
from fleetui.model.plan import Check, CheckName
from fleetui.model.text import one_line
from fleetui.observe.folder_watch import FolderWatch
from fleetui.observe.live.processes import ProcessTable, SystemProcess
from fleetui.state.context import Context
from fleetui.state.locks import is_locked, take_lock

_PATIENCE = 10
_IN_A_PTY = "import os; open('/dev/tty').close(); print('size', *os.get_terminal_size())"
_SIZE = (97, 31)


def self_test(context: Context) -> Iterator[Check]:
    """It works in the state folder, since what that file system can do is what counts."""
    with TemporaryDirectory(prefix="probe-", dir=private_folder(context.path("cache"))) as scratch:
        folder = system.real_path(scratch)
        yield _tried("pty", "A program gets a terminal of the right size.", lambda: _pty(folder))
        passed = "A new file is noticed, and so is an append to one that stays open."
        yield _tried("watch", passed, lambda: _watch(folder))
        passed = "A lock keeps others out, goes with its holder, and can be traced to it."
        yield _tried("locks", passed, lambda: _locks(context))


def _tried(name: CheckName, passed: str, fault_in: Callable[[], str | None]) -> Check:
    try:
        fault = fault_in()
    except FAILURES as error:
        fault = f"It could not be tried: {error}."
    fix = "If the state folder is on a local disk, this is a bug in fleetui on this system."
    return Check(name, False, fault, fix) if fault else Check(name, True, passed)


def _pty(folder: str) -> str | None:
    code, said = in_a_terminal([sys.executable, "-c", _IN_A_PTY], folder, os.environ, _SIZE)
    if code == 0 and "size {} {}".format(*_SIZE) in said:
        return None
    return f'A program in a terminal exits {code}, saying "{one_line(said.strip()[-200:])}".'


def _watch(folder: str) -> str | None:
    path, heard, wanted_size = f"{folder}/watched", Event(), 0

    def hear(paths: set[str]) -> None:
        if path in paths and os.path.getsize(path) == wanted_size:
            heard.set()

    with ExitStack() as stack:
        watch = FolderWatch(hear, recursive=True, writers=[os.getpid()])
        stack.enter_context(closing(watch)).aim([folder])
        open(path, "x").close()
        if not heard.wait(_PATIENCE):
            return f"A new file was not noticed within {_PATIENCE} s."
        file = stack.enter_context(open(path, "ab", buffering=0))
        # Twice, since a late report of the file's making could pass for the first.
        for _ in range(2):
            wanted_size += 1
            heard.clear()
            file.write(b"\n")
            if not heard.wait(_PATIENCE):
                return f"An append to an open file was not noticed within {_PATIENCE} s."
    return None


def _locks(context: Context) -> str | None:
    key = ("probe", str(os.getpid()))
    if not (lock := take_lock(context, key)):
        return "A free lock could not be taken."
    path = system.real_path(context.path("locks", ".".join(key)))
    with lock:
        table = ProcessTable()
        table.agents = [SystemProcess(os.getpid())]
        if not ((traced := table.lock_holder(path)) and traced.pid == os.getpid()):
            return "A lock cannot be traced to its holder, so Codex's writers will not be seen."
        argv = [sys.executable, "-c", "input()"]
        holder = subprocess.Popen(argv, stdin=subprocess.PIPE, pass_fds=[lock.descriptor])
    with holder:
        was_held = is_locked(context, key)
        holder.kill()
    if not was_held:
        return "A lock that another process holds could be taken, so a session may get two writers."
    return "A lock outlasted its holder." if is_locked(context, key) else None
