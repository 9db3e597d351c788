"""Hearing of changes to files, through watchfiles."""

import os
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future

import watchfiles

from fleetui import log, system
from fleetui.harnesses.confinement import owner_of, real_path
from fleetui.model.text import is_encodable, one_line
from fleetui.observe.open_file_watch import OpenFileWatch
from fleetui.worker import Worker

_DEBOUNCE_MS = 25
_STEP_MS = 15
_POLL_MS = 1_000
_REST_AFTER_ERROR = 0.2
_NETWORK_FILE_SYSTEMS = ("nfs", "cifs", "smb", "afp", "fuse.sshfs", "9p", "ceph", "lustre", "gpfs")
_WATCH_ERRORS = (OSError, RuntimeError)
"""The latter at the kernel's limit on inotify instances, or for a name that is not UTF-8."""


class FolderWatch:
    """Watches a set of folders that may change. `on_paths` is called from another thread.

    No paths at all means that changes may have gone unheard, and that `aim` is due again.
    """

    def __init__(
        self,
        on_paths: Callable[[set[str]], None],
        *,
        recursive: bool,
        writers: Iterable[int] | None = None,
    ) -> None:
        self._held_open = OpenFileWatch(on_paths, writers)
        self.polling_because: str | None = None
        self._on_paths = on_paths
        self._recursive = recursive
        self._folders: dict[str, int] = {}
        self._listeners: list[_Listener] = []

    def aim(self, folders: Iterable[str]) -> list[str]:
        """Watch those of these folders that exist. Returns those that were not watched before."""
        wanted = {folder: inode for folder in folders if (inode := _inode(folder))}
        if wanted == self._folders:
            return []
        added = [folder for folder, inode in wanted.items() if self._folders.get(folder) != inode]
        # The old listeners go on for long enough to tell what came before the new one.
        linger = 2 * _POLL_MS if self.polling_because else 4 * _DEBOUNCE_MS
        superseded = [listener for listener in self._listeners if listener.worker.is_running]
        self._folders = wanted
        self._held_open.aim(wanted if self._recursive else ())
        # watchfiles follows links. A folder that is left out for one is covered by sweeps.
        safe = [folder for folder in wanted if not (self._recursive and _leads_out(folder))]
        try:
            self._listeners = [*superseded, self._listen(safe)] if safe else superseded
        except FileNotFoundError:
            self._folders = {}  # One has just gone: the old listener stays until the next call.
        else:
            for listener in superseded:
                listener.stop_after(linger)
        return added

    def _listen(self, folders: list[str]) -> "_Listener":
        def listener() -> _Listener:
            is_polling = self.polling_because is not None
            return _Listener(folders, self._recursive, is_polling, self._tell)

        is_remote = _is_remote([real_path(folder) for folder in folders])
        self.polling_because = "it is on a network file system" if is_remote else None
        try:
            return listener()
        except FileNotFoundError:
            raise
        except _WATCH_ERRORS as error:
            cause = one_line(str(error).partition(" (")[0], 120)
            self.polling_because = f"the kernel refused a watch ({cause})"
            return listener()

    def _tell(self, paths: set[str]) -> None:
        if not paths:
            self._folders = {}
        self._on_paths(paths)

    def close(self) -> None:
        self._held_open.close()
        for listener in self._listeners:
            listener.stop_after(0)
        for listener in self._listeners:
            listener.worker.join()


class _Listener:
    """One `watchfiles.watch` of fixed folders, on a worker. It is also that call's `stop_event`.

    Making one returns once changes are being heard, or raises why they cannot be.
    """

    def __init__(
        self,
        folders: list[str],
        recursive: bool,
        is_polling: bool,
        tell: Callable[[set[str]], None],
    ) -> None:
        # macOS reports real paths whatever it was asked to watch, so ask for those everywhere.
        aliases = [(system.as_on_disk(real_path(folder)), folder) for folder in folders]
        self._real = list(dict(aliases))
        self._links = [(target, name) for target, name in aliases if target != name]
        self._recursive, self._is_polling, self._tell = recursive, is_polling, tell
        self._steps, self._last_step = 0, float("inf")
        self._began: Future[None] = Future()
        self.worker = Worker.once("file watch", self._listen)
        self._began.result()

    def stop_after(self, milliseconds: int) -> None:
        """In steps, not by the clock, since on stopping watchfiles drops what it has not told."""
        self._last_step = min(self._last_step, self._steps + milliseconds / _STEP_MS)

    @property
    def is_set(self) -> Callable[[], bool]:
        """watchfiles does not say when its watch is in place, but it looks this up only then."""
        if not self._began.done():
            self._began.set_result(None)
        return self._take_step

    def _take_step(self) -> bool:
        self._steps += 1
        return self._steps > self._last_step

    def _listen(self) -> None:
        try:
            self._tell_changes()
        except Exception as error:
            if not self._began.done():
                self._began.set_exception(error)
                return
            if not isinstance(error, _WATCH_ERRORS):
                raise
            log.failure("watching files", str(error))
            time.sleep(_REST_AFTER_ERROR)
            self._tell(set())

    def _tell_changes(self) -> None:
        batches = watchfiles.watch(
            *self._real,
            watch_filter=None,
            debounce=_DEBOUNCE_MS,
            step=_STEP_MS,
            stop_event=self,
            rust_timeout=_POLL_MS if self._is_polling else 0,
            yield_on_timeout=True,
            force_polling=self._is_polling,
            poll_delay_ms=_POLL_MS,
            recursive=self._recursive,
            # This hides every error, not only a denied permission: the watch limit too.
            ignore_permission_denied=self._is_polling,
        )
        # Polling compares times in whole seconds, so what it saw is told again a second later.
        seen_at = dict.fromkeys(self._real, time.monotonic()) if self._is_polling else {}
        for changes in batches:
            now, paths = time.monotonic(), {path for _, path in changes}
            again = {path for path, at in seen_at.items() if now >= at + 1}
            if self._is_polling:
                seen_at = {path: at for path, at in seen_at.items() if path not in again}
                seen_at |= dict.fromkeys(paths, now)
            if paths := paths | again:
                self._tell(paths | _through(self._links, paths))


def _through(links: list[tuple[str, str]], paths: set[str]) -> set[str]:
    """The same paths by way of the links that lead to their folders."""
    return {
        name + path[len(target) :]
        for target, name in links
        for path in paths
        if (path + "/").startswith(target + "/")
    }


def _leads_out(folder: str) -> bool:
    """Whether it is in a confined home, and is or holds a link to a folder."""
    if owner_of(folder) is None:
        return False
    inside = (f"{parent}/{name}" for parent, names, _ in os.walk(folder) for name in names)
    return os.path.islink(folder) or any(map(os.path.islink, inside))


def _inode(folder: str) -> int | None:
    try:
        is_watchable = is_encodable(real_path(folder)) and os.access(folder, os.R_OK)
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
