"""Reading a home that is another user's, or a container's, without being led out of it.

Its owner can put any link there, and a container's links would be resolved against our root. So
every reader of homes goes through `status_of` and `confined_open`, to which all but the owner's
regular files, reached by no link, do not exist.
"""

import errno
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock

_BY_WAY_OF_PROC = re.compile(r"/proc/(\d+/root|self/fd/\d+)(?=/|$)")
"""The kernel's own links to a container's root and to an open folder, which are followed."""
_FOLDER = getattr(os, "O_PATH", os.O_RDONLY) | os.O_DIRECTORY
_HOMES_REMEMBERED = 20_000
"""A home stays confined after it has gone, since a reader may still have its path."""

_owners: dict[str, int] = {}
_lock = Lock()


def confine(home: str, owner: int | None) -> None:
    """From now on, read only this user's files in this home. None makes it an ordinary one."""
    with _lock:
        if owner is None:
            _owners.pop(home, None)
        elif _owners.get(home) != owner:
            _owners[home] = owner
            if len(_owners) > _HOMES_REMEMBERED:
                gone = (path for path in _owners if not os.path.isdir(path))
                _owners.pop(next(gone, ""), None)


def owner_of(path: str) -> int | None:
    """The user to whose files this path is confined, if it is in such a home."""
    while _owners and path:
        if (owner := _owners.get(path)) is not None:
            return owner
        path = path.rpartition("/")[0]
    return None


def is_in_a_container(path: str) -> bool:
    return _BY_WAY_OF_PROC.match(path) is not None


def real_path(path: str) -> str:
    """As `os.path.realpath`, which would take a container's root for ours."""
    return path if is_in_a_container(path) else os.path.realpath(path)


def status_of(path: str) -> os.stat_result:
    if (owner := owner_of(path)) is None:
        return os.stat(path)
    with _folder_of(path) as (folder, name):
        return _owned(os.lstat(name, dir_fd=folder), owner, path)


def confined_open(path: str, flags: int) -> int:
    """An `opener` for `open`."""
    if (owner := owner_of(path)) is None:
        return os.open(path, flags)
    with _folder_of(path) as (folder, name):
        _owned(os.lstat(name, dir_fd=folder), owner, path)  # Opening a device can itself do harm.
        descriptor = os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    try:
        _owned(os.fstat(descriptor), owner, path)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def open_folder(path: str) -> int:
    """A descriptor of the folder at this real path, reached by no link."""
    start = found[0] if (found := _BY_WAY_OF_PROC.match(path)) else "/"
    folder = os.open(start, _FOLDER)
    for name in filter(None, path[len(start) :].split("/")):
        try:
            inner = os.open(name, _FOLDER | os.O_NOFOLLOW, dir_fd=folder)
        except OSError as error:
            raise _absent(path) if error.errno in (errno.ELOOP, errno.ENOTDIR) else error from None
        finally:
            os.close(folder)
        folder = inner
    return folder


@contextmanager
def _folder_of(path: str) -> Iterator[tuple[int, str]]:
    parent, name = os.path.split(path)
    folder = open_folder(parent)
    try:
        yield folder, name
    finally:
        os.close(folder)


def _owned(status: os.stat_result, owner: int, path: str) -> os.stat_result:
    if not stat.S_ISREG(status.st_mode) or status.st_uid != owner:
        raise _absent(path)
    return status


def _absent(path: str) -> FileNotFoundError:
    return FileNotFoundError(errno.ENOENT, "It is not a regular file of the home's owner", path)
