"""Reaching the files of a process that has mounts of its own, by way of `/proc/PID/root`."""

import os
import stat
from contextlib import suppress

import psutil

_LINKS_FOLLOWED = 40


def root_of(process: psutil.Process) -> str:
    """The path of its root folder from here, or nothing if it sees the files that we do.

    It goes through the oldest ancestor with the same root, so that it outlasts one worker.
    """
    if (view := _view(process.pid)) == _view("self"):
        return ""
    with suppress(psutil.Error, OSError):  # An ancestor has ended, or is another user's.
        while (parent := process.parent()) and _view(parent.pid) == view:
            process = parent
    return f"/proc/{process.pid}/root"


def _view(pid: int | str) -> tuple[str, int, int]:
    root = os.stat(f"/proc/{pid}/root")
    return os.readlink(f"/proc/{pid}/ns/mnt"), root.st_dev, root.st_ino


def reach(root: str, path: str) -> str:
    """The real path from here of what is at `path` under that root: the same, if it is shared."""
    if not root:
        return os.path.realpath(path)
    path = existing = _resolve(root, path)
    while existing != "/" and not os.path.lexists(root + existing):
        existing = os.path.dirname(existing)
    with suppress(OSError):
        if os.path.samestat(os.stat(root + existing), os.stat(existing)):
            return os.path.realpath(path)
    return root + path


def _resolve(root: str, path: str) -> str:
    """Follow links as the process does: none leads above its root."""
    resolved, pending, links = "/", path.split("/")[::-1], 0
    while pending:
        step = os.path.normpath(os.path.join(resolved, pending.pop()))
        if links < _LINKS_FOLLOWED and (target := _target_of(root, step)):
            links += 1
            pending += target.split("/")[::-1]
            resolved = "/" if target.startswith("/") else resolved
        else:
            resolved = step
    return resolved


def _target_of(root: str, path: str) -> str | None:
    try:
        return None if path == "/" else os.readlink(root + path)
    except OSError:
        return None


def files_open_for_writing(pid: int, root: str) -> list[str]:
    """psutil leaves out each file whose path means nothing outside the container."""
    paths = []
    with os.scandir(f"/proc/{pid}/fd") as descriptors:
        for link in descriptors:
            with suppress(OSError):  # It has just been closed.
                is_written = link.stat(follow_symlinks=False).st_mode & stat.S_IWUSR
                if is_written and stat.S_ISREG(link.stat().st_mode):
                    paths.append(reach(root, os.readlink(link)))
    return paths
