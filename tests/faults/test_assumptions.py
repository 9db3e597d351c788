"""Where watchfiles, psutil or another system does not behave as one would expect."""

import os
import pty
import subprocess
import sys
from contextlib import closing
from threading import Event

import psutil

from fleetui import system
from fleetui.observe.folder_watch import FolderWatch
from fleetui.observe.live import processes
from tests.support.waiting import until


def test_a_watch_that_is_replaced_first_tells_what_it_heard(home):
    heard, go_on = set(), Event()
    (first := home / "first").mkdir()
    (second := home / "second").mkdir()
    with closing(
        FolderWatch(lambda paths: (heard.update(paths), go_on.wait()), recursive=True)
    ) as watch:
        watch.aim([str(first)])
        (first / "early").touch()
        until(lambda: heard)
        (first / "late").touch()
        watch.aim([str(first), str(second)])
        go_on.set()
        until(lambda: str(first / "late") in heard)


def test_a_change_is_told_by_the_name_that_was_watched(home):
    heard = set()
    (home / "real").mkdir()
    (link := home / "link").symlink_to(home / "real")
    with closing(FolderWatch(heard.update, recursive=True)) as watch:
        watch.aim([str(link)])
        (home / "real" / "file").touch()
        until(lambda: str(link / "file") in heard)


def test_setting_the_clock_does_not_disown_a_registry(monkeypatch):
    ticks, process = (
        processes.SystemProcess(os.getpid()).start_ticks,
        processes.SystemProcess(os.getpid()),
    )
    assert process.started
    booted = psutil.boot_time()
    monkeypatch.setattr(psutil, "boot_time", lambda: booted + 300)
    assert process.start_ticks == ticks


def test_a_system_without_proc_still_gives_terminals_and_locks(monkeypatch, home):
    psutil.Process().terminal()  # From now on psutil knows of no new terminal.
    ours, theirs = pty.openpty()
    with open(lock := home / "held.lock", "w") as held:
        agent = subprocess.Popen(
            ["codex", "-c", "input()"],
            executable=sys.executable,
            env={"PYTHONHOME": sys.base_prefix},
            pass_fds=[held.fileno()],
            preexec_fn=lambda: os.login_tty(theirs),
        )
    try:
        monkeypatch.setattr(system, "_PROC", str(home / "absent"))
        table = processes.ProcessTable()
        table.refresh()
        holder = table.lock_holder(str(lock))
        monkeypatch.setattr(system, "IS_MAC", True)
        assert (holder.pid, holder.tty) == (agent.pid, os.ttyname(theirs))
    finally:
        agent.kill()
        agent.wait()
        os.close(ours)
        os.close(theirs)
