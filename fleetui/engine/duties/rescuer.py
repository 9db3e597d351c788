"""Finding temporary homes and holding their transcripts, on a worker that nothing else delays."""

import os
import sqlite3
import time
from glob import glob
from pathlib import PurePath
from queue import SimpleQueue

from fleetui import log
from fleetui.harnesses import HARNESSES
from fleetui.mirror.rescue import Rescue
from fleetui.model.errors import FAILURES
from fleetui.observe.folder_watch import FolderWatch
from fleetui.observe.homes import Home, find_homes, temporary_folder
from fleetui.state.context import Context
from fleetui.worker import Backoff, Worker

_GLANCE = 0.08
"""How often the folders in which a home may appear are looked at: one `stat` each."""
_SETTLING = 1.0
"""A home is made a folder at a time, so the search goes on for this long after the first."""
_SWEEP_EVERY = 5.0


class Rescuer:
    """Keeps a `Rescue` going for each temporary home that exists."""

    def __init__(self, context: Context) -> None:
        self.holds: dict[Home, Rescue] = {}
        self._context = context
        self._heard: SimpleQueue[set[str]] = SimpleQueue()
        self._watch = FolderWatch(self._hear, recursive=True)
        self._parent_folders: dict[str, int | None] = {}
        """Where a temporary home may appear, and when each last changed."""
        self._failing: set[Home] = set()
        self._search_until = self._sweep_at = 0.0
        retry = Backoff(_GLANCE, _SWEEP_EVERY)
        self._worker = Worker("rescuing", self._step, backoff=retry, finish=self._finish)

    def start(self) -> None:
        self._worker.start()

    def stop(self) -> None:
        self._worker.stop()
        self._worker.join()

    def _hear(self, paths: set[str]) -> None:
        self._heard.put(paths)
        self._worker.wake()

    def _step(self) -> float:
        now = time.monotonic()
        paths = {path for _ in range(self._heard.qsize()) for path in self._heard.get()}
        if any(_changed_at(folder) != seen for folder, seen in self._parent_folders.items()):
            # Search twice: a second change within one tick of the clock leaves the same mtime.
            self._search_until = max(self._search_until, now + 1.5 * _GLANCE)
        due = {home for home in self.holds if _touches(paths, home)}
        if is_sweep := now >= self._sweep_at:
            self._sweep_at, due = now + _SWEEP_EVERY, set(self.holds)
        if (is_sweep or now < self._search_until) and self._search():
            self._search_until = now + _SETTLING
        for home in due & self.holds.keys():
            self._hold(home)
        return _GLANCE

    def _finish(self) -> None:
        self._watch.close()
        for home, rescue in self.holds.items():
            self._hold(home)
            rescue.close()

    def _search(self) -> bool:
        """Follow the homes that there are now, and say whether any folder is new."""
        context, before = self._context, {*self._parent_folders, *self.holds}
        folders = [temporary_folder(context)]
        for pattern in map(PurePath, context.settings.homes):
            folders += (
                path for parent in (pattern, *pattern.parents) for path in glob(str(parent))
            )
        self._parent_folders = {folder: _changed_at(folder) for folder in folders}
        with log.tolerating("searching for temporary homes", OSError):
            temporary = (home for home in find_homes(context) if home.kind == "temporary")
            self._follow({home for home in temporary if HARNESSES[home.harness].can_mirror})
        return not before.issuperset((*self._parent_folders, *self.holds))

    def _follow(self, homes: set[Home]) -> None:
        if homes == self.holds.keys():
            return
        for home in self.holds.keys() - homes:
            self._hold(home)
            if home not in self._failing:
                self.holds.pop(home).close()
        for home in homes - self.holds.keys():
            self.holds[home] = Rescue(self._context, home)
            self._hold(home)
        self._watch.aim(home.path for home in homes)
        for home in homes:
            self._hold(home)  # The new watch has not heard what came before it.

    def _hold(self, home: Home) -> None:
        try:
            self.holds[home].hold()
        except FAILURES as error:
            log.failure(f"rescuing {home.path}", error)
            if home not in self._failing:
                with log.tolerating("recording a failed rescue", sqlite3.Error):
                    self._context.events.record("rescue.failed", None, f"{home.path}: {error}")
            self._failing.add(home)
        else:
            self._failing.discard(home)


def _changed_at(folder: str) -> int | None:
    try:
        return os.stat(folder).st_mtime_ns
    except OSError:
        return None


def _touches(paths: set[str], home: Home) -> bool:
    return any(path.startswith(home.path) for path in paths)
