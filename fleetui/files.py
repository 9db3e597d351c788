"""Files and folders that are private, survive a crash, and are shared among processes."""

import fcntl
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from fleetui import system

_OWN_DRAFT = ".fleetui.tmp"


def private_folder(path: str) -> str:
    """Make a folder, and any missing parent, that only this user can enter."""
    if not os.path.isdir(path):
        private_folder(os.path.dirname(path))
        os.makedirs(path, 0o700, exist_ok=True)
    return path


@contextmanager
def taking_turns(folder: str) -> Iterator[None]:
    """Wait until no other process or thread is in such a block for this folder."""
    descriptor = os.open(private_folder(folder), os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        fcntl.flock(descriptor, fcntl.LOCK_UN)  # Closing is not enough after a fork.
        os.close(descriptor)


def draft_of(path: str) -> str:
    """An unused name beside a path, which nothing takes for a session's file."""
    name = f".{os.urandom(6).hex()}{_OWN_DRAFT}"
    return os.path.join(private_folder(os.path.dirname(path)), name)


def is_draft(name: str) -> bool:
    return name.startswith(".") and name.endswith(".tmp")


def is_own_draft(name: str) -> bool:
    """Whether `draft_of` gave this name. Other programs keep drafts in a harness's home too."""
    return name.endswith(_OWN_DRAFT)


def clear_abandoned_drafts(folder: str) -> None:
    """Remove what `write_atomically` left in a folder when its process was killed."""
    names = []
    with suppress(OSError):
        names = os.listdir(folder)
    for path in (os.path.join(folder, name) for name in names if is_own_draft(name)):
        flags = os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK
        with suppress(OSError), open(os.open(path, flags), "wb") as draft:
            if os.path.getsize(path):  # An empty one may be about to be locked.
                fcntl.flock(draft, fcntl.LOCK_EX | fcntl.LOCK_NB)
                os.unlink(path)


def write_atomically(path: str, pieces: Iterable[bytes], *, sync: bool = True) -> None:
    """Afterwards, however this ends, the file is the old one or the whole new one.

    Without `sync` that holds if the process dies, but not if the machine does.
    """
    draft = draft_of(path)
    try:
        with open(os.open(draft, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600), "wb") as file:
            with suppress(OSError):  # Where there are no locks, no draft is taken for abandoned.
                fcntl.flock(file, fcntl.LOCK_EX)
            file.writelines(pieces)
            file.flush()
            if sync:
                system.flush_to_disk(file.fileno())
            os.replace(draft, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)
    if sync:
        sync_path(os.path.dirname(path))


def sync_path(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        system.flush_to_disk(descriptor)
    finally:
        os.close(descriptor)
