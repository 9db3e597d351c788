"""Files and folders that are private, survive a crash, and are shared among processes."""

import fcntl
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

from fleetui import system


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
    return os.path.join(private_folder(os.path.dirname(path)), f".{os.urandom(6).hex()}.tmp")


def is_draft(name: str) -> bool:
    return name.startswith(".") and name.endswith(".tmp")


def write_atomically(path: str, pieces: Iterable[bytes], *, sync: bool = True) -> None:
    """Afterwards, however this ends, the file is the old one or the whole new one.

    Without `sync` that holds if the process dies, but not if the machine does.
    """
    draft = draft_of(path)
    try:
        with open(os.open(draft, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600), "wb") as file:
            file.writelines(pieces)
            if sync:
                file.flush()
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
