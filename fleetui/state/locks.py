"""Locks that the kernel frees when their last holder dies, so none is ever stale."""

import fcntl
import os
import time
from contextlib import AbstractContextManager
from urllib.parse import quote

from fleetui.files import taking_turns
from fleetui.model.session import SessionRef
from fleetui.state.context import Context

LockKey = tuple[str, str]
_LONGEST_RELEASE = 15
"""Seconds to wait for a holder that has announced its release."""


class Lock:
    """A lock that this process holds. A child shares it only if it is given the `descriptor`."""

    def __init__(self, descriptor: int) -> None:
        os.set_inheritable(descriptor, False)
        self.descriptor = descriptor

    def announce_release(self) -> None:
        """Only tidying up is left. The lock now counts as free, and a taker waits for it."""
        os.ftruncate(self.descriptor, 1)

    def release(self) -> None:
        """Give up this process's share."""
        if self.descriptor >= 0:
            os.close(self.descriptor)
            self.descriptor = -1

    def __enter__(self) -> "Lock":
        return self

    def __exit__(self, *error: object) -> None:
        self.release()


def lock_session(context: Context, ref: SessionRef) -> Lock | None:
    """The right to write a session on this host, or None if another process has it."""
    return take_lock(context, ref)


def take_lock(context: Context, key: LockKey) -> Lock | None:
    path, deadline = _path(context, key), time.monotonic() + _LONGEST_RELEASE
    while True:
        with _turn(context):
            if lock := _try(path):
                os.ftruncate(lock.descriptor, 0)
                return lock
            if not _is_announced(path) or time.monotonic() > deadline:
                return None
        time.sleep(0.02)


def is_locked(context: Context, key: LockKey) -> bool:
    path = _path(context, key)
    if not os.path.exists(path):
        return False
    with _turn(context):
        return not (_remove_if_free(path) or _is_announced(path))


def sweep_locks(context: Context) -> None:
    """Remove the files of locks that nobody holds."""
    with _turn(context):
        for entry in list(os.scandir(context.path("locks"))):
            _remove_if_free(entry.path)


def _path(context: Context, key: LockKey) -> str:
    return context.path("locks", quote(".".join(key), safe=""))


def _is_announced(path: str) -> bool:
    return os.path.getsize(path) > 0


def _try(path: str) -> Lock | None:
    lock = Lock(os.open(path, os.O_CREAT | os.O_RDWR, 0o600))
    try:
        fcntl.flock(lock.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        lock.release()
        return None
    return lock


def _remove_if_free(path: str) -> bool:
    if lock := _try(path):
        with lock:
            os.unlink(path)
    return lock is not None


def _turn(context: Context) -> AbstractContextManager[None]:
    """Testing a lock takes it for a moment. Taking turns keeps that from failing a real start."""
    return taking_turns(context.path("locks"))


class HostLock:
    """Work that one process on a host does at a time: a node if there is one, else a dashboard."""

    def __init__(self, context: Context, work: str, *, is_node: bool) -> None:
        self._context = context
        self._work = work
        self._is_node = is_node
        self._claim: Lock | None = None
        self._lock: Lock | None = None

    def is_mine(self) -> bool:
        context, claim = self._context, ("node", self._work)
        if self._is_node:
            self._claim = self._claim or take_lock(context, claim)
        elif is_locked(context, claim):
            self.give_up()
            return False
        self._lock = self._lock or take_lock(context, ("turn", self._work))
        return self._lock is not None

    def give_up(self) -> None:
        for lock in filter(None, (self._lock, self._claim)):
            lock.release()
        self._lock = self._claim = None
