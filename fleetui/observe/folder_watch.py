"""Hearing of changes to files, through watchfiles."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from threading import Thread

from watchfiles._rust_notify import RustNotify

from fleetui.model.text import is_encodable, one_line

_DEBOUNCE_MS = 25
_STEP_MS = 15
_POLL_MS = 1_000
_REST_AFTER_ERROR = 0.2
_NETWORK_FILE_SYSTEMS = ("nfs", "cifs", "smb", "afp", "fuse.sshfs", "9p", "ceph", "lustre", "gpfs")


class _Stop:
    """A notifier asks this at each step, and on stopping discards what it has not yet told."""

    _steps, _last_step = 0, float("inf")

    def after(self, milliseconds: int) -> None:
        self._last_step = self._steps + milliseconds / _STEP_MS

    def is_set(self) -> bool:
        self._steps += 1
        return self._steps > self._last_step


class FolderWatch:
    """Watches a set of folders that may change. `on_paths` is called from another thread.

    No paths at all means that changes may have gone unheard, and that `aim` is due again.
    """

    def __init__(self, on_paths: Callable[[set[str]], None], *, recursive: bool) -> None:
        self.polling_because: str | None = None
        self._on_paths = on_paths
        self._recursive = recursive
        self._folders: dict[str, int] = {}
        self._stop = _Stop()
        self._threads: dict[Thread, _Stop] = {}

    def aim(self, folders: Iterable[str]) -> list[str]:
        """Watch those of these folders that exist. Returns those that were not watched before."""
        wanted = {folder: inode for folder in folders if (inode := _inode(folder))}
        if wanted == self._folders:
            return []
        added = [folder for folder, inode in wanted.items() if self._folders.get(folder) != inode]
        # The old watch goes on for long enough to tell what came before the new one.
        linger = 2 * _POLL_MS if self.polling_because else 4 * _DEBOUNCE_MS
        superseded, self._stop = self._stop, _Stop()
        self._folders = wanted
        try:
            if wanted:
                self._start(list(wanted))
        except FileNotFoundError:
            # One has just gone: the old watch stays, and the next call will try again.
            self._folders, self._stop = {}, superseded
        else:
            superseded.after(linger)
        return added

    def _start(self, folders: list[str]) -> None:
        # macOS reports real paths whatever it was asked to watch, so ask for those everywhere.
        aliases = [(os.path.realpath(folder), folder) for folder in folders]
        real = list(dict(aliases))
        self.polling_because = "it is on a network file system" if _is_remote(real) else None
        try:
            notifier = self._notifier(real)
        except FileNotFoundError:
            raise
        except (OSError, RuntimeError) as error:  # The latter at the limit on inotify instances.
            cause = one_line(str(error).partition(" (")[0], 120)
            self.polling_because = f"the kernel refused a watch ({cause})"
            notifier = self._notifier(real)
        links = [(target, name) for target, name in aliases if target != name]
        changes = _changes(notifier, self._stop, real if self.polling_because else [])
        thread = Thread(target=self._listen, args=(changes, links), name="watch")
        thread.daemon = True
        thread.start()
        self._threads = {
            thread: stop for thread, stop in self._threads.items() if thread.is_alive()
        }
        self._threads[thread] = self._stop

    def _notifier(self, folders: list[str]) -> RustNotify:
        polling = self.polling_because is not None
        # The last argument hides every error, not only a denied permission: the watch limit too.
        return RustNotify(folders, False, polling, _POLL_MS, self._recursive, polling)

    def _listen(self, changes: Iterator[set[str]], links: list[tuple[str, str]]) -> None:
        try:
            for paths in changes:
                self._on_paths(paths | _through(links, paths))
        except (OSError, RuntimeError):
            # A notifier is of no use after an error, such as a name that is not UTF-8.
            time.sleep(_REST_AFTER_ERROR)
            self._folders = {}
            self._on_paths(set())

    def close(self) -> None:
        for stop in self._threads.values():
            stop.after(0)
        for thread in self._threads:
            thread.join()


def _changes(notifier: RustNotify, stop: _Stop, polled: list[str]) -> Iterator[set[str]]:
    """Polling compares times in whole seconds, so what it saw is told again a second later."""
    seen_at = dict.fromkeys(polled, time.monotonic())
    with notifier:
        while True:
            heard = notifier.watch(_DEBOUNCE_MS, _STEP_MS, _POLL_MS if seen_at else 0, stop)
            if heard in ("stop", "signal"):
                return
            now = time.monotonic()
            paths = {path for _, path in heard} if isinstance(heard, set) else set()
            again = {path for path, at in seen_at.items() if now >= at + 1}
            if polled:
                seen_at = {path: at for path, at in seen_at.items() if path not in again}
                seen_at |= dict.fromkeys(paths, now)
            if paths or again:
                yield paths | again


def _through(links: list[tuple[str, str]], paths: set[str]) -> set[str]:
    """The same paths by way of the links that lead to their folders."""
    return {
        name + path[len(target) :]
        for target, name in links
        for path in paths
        if (path + "/").startswith(target + "/")
    }


def _inode(folder: str) -> int | None:
    try:
        is_watchable = is_encodable(os.path.realpath(folder)) and os.access(folder, os.R_OK)
        return os.stat(folder).st_ino if is_watchable else None
    except OSError:
        return None


def _is_remote(folders: list[str]) -> bool:
    import psutil

    mounts = sorted(psutil.disk_partitions(all=True), key=lambda mount: -len(mount.mountpoint))
    for folder in folders:
        holders = (m for m in mounts if (folder + "/").startswith(m.mountpoint.rstrip("/") + "/"))
        if (mount := next(holders, None)) and mount.fstype.startswith(_NETWORK_FILE_SYSTEMS):
            return True
    return False
