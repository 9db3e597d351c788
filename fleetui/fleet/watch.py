"""Hearing of changes to files, through watchfiles."""

import os
from collections.abc import Callable, Iterable
from threading import Event, Thread

from watchfiles._rust_notify import RustNotify

from fleetui.model.text import is_encodable

_DEBOUNCE_MS = 25
_STEP_MS = 15
_POLL_MS = 1_000
_REST_AFTER_ERROR = 0.2
_NETWORK_FILE_SYSTEMS = ("nfs", "cifs", "smb", "fuse.sshfs", "9p", "ceph", "lustre")


class Watch:
    """Watches a set of folders that may change. `on_paths` is called from another thread.

    No paths at all means that changes may have gone unheard, and that `aim` is due again.
    """

    def __init__(self, on_paths: Callable[[set[str]], None], *, recursive: bool) -> None:
        self.polling_because: str | None = None
        self._on_paths = on_paths
        self._recursive = recursive
        self._folders: dict[str, int] = {}
        self._stopping = Event()
        self._threads: list[Thread] = []

    def aim(self, folders: Iterable[str]) -> list[str]:
        """Watch those of these folders that exist. Returns those that were not watched before."""
        wanted = {folder: inode for folder in folders if (inode := _inode(folder))}
        if wanted == self._folders:
            return []
        added = [folder for folder, inode in wanted.items() if self._folders.get(folder) != inode]
        superseded, self._stopping = self._stopping, Event()
        self._folders = wanted
        try:
            if wanted:
                self._start(list(wanted), superseded)
        except FileNotFoundError:
            self._folders = {}  # One has just gone: the next call will try again.
        else:
            superseded.set()
        return added

    def _start(self, folders: list[str], superseded: Event) -> None:
        self.polling_because = "it is on a network file system" if _is_remote(folders) else None
        try:
            notifier = self._notifier(folders)
        except OSError as error:
            if isinstance(error, FileNotFoundError):
                self._stopping = superseded
                raise
            self.polling_because = f"the kernel refused a watch ({error})"
            notifier = self._notifier(folders)
        thread = Thread(target=self._listen, args=(notifier, self._stopping), name="watch")
        thread.daemon = True
        thread.start()
        self._threads = [*(one for one in self._threads if one.is_alive()), thread]

    def _notifier(self, folders: list[str]) -> RustNotify:
        polling = self.polling_because is not None
        return RustNotify(folders, False, polling, _POLL_MS, self._recursive, True)

    def _listen(self, notifier: RustNotify, stopping: Event) -> None:
        try:
            with notifier:
                while isinstance(heard := notifier.watch(_DEBOUNCE_MS, _STEP_MS, 0, stopping), set):
                    self._on_paths({path for _, path in heard})
        except (OSError, RuntimeError):
            # A notifier is of no use after an error, such as a name that is not UTF-8.
            if not stopping.wait(_REST_AFTER_ERROR):
                self._folders = {}
        self._on_paths(set())

    def close(self) -> None:
        self._stopping.set()
        for thread in self._threads:
            thread.join()


def _inode(folder: str) -> int | None:
    try:
        return (
            os.stat(folder).st_ino if is_encodable(folder) and os.access(folder, os.R_OK) else None
        )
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
