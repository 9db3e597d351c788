"""Finding temporary homes and holding their transcripts, on a thread that nothing else delays."""

import os
import sqlite3
import time
from contextlib import suppress
from glob import glob
from pathlib import PurePath
from queue import Empty, SimpleQueue
from threading import Thread

from fleetui.mirror.rescue import Rescue
from fleetui.model.errors import FAILURES
from fleetui.observe.folder_watch import FolderWatch
from fleetui.observe.homes import Home, find_homes, temporary_folder
from fleetui.state.context import Context

_GLANCE = 0.08
"""How often the folders in which a home may appear are looked at: one `stat` each."""
_SETTLING = 1.0
"""A home is made a folder at a time, so the search goes on for this long after the first."""
_SWEEP_EVERY = 5.0


class Rescuer(Thread):
    def __init__(self, context: Context) -> None:
        super().__init__(name="rescue", daemon=True)
        self.holds: dict[Home, Rescue] = {}
        self._context = context
        self._heard: SimpleQueue[set[str] | None] = SimpleQueue()
        self._watch = FolderWatch(self._heard.put, recursive=True)
        self._nurseries: dict[str, int | None] = {}
        self._failing: set[Home] = set()

    def run(self) -> None:
        search_until = sweep_at = 0.0
        paths: set[str] | None = set()
        while paths is not None:
            now = time.monotonic()
            if any(_changed_at(folder) != seen for folder, seen in self._nurseries.items()):
                # Twice, because a second change within one tick of the clock does not show.
                search_until = max(search_until, now + 1.5 * _GLANCE)
            due = {home for home in self.holds if _touches(paths, home)}
            if is_sweep := now >= sweep_at:
                sweep_at, due = now + _SWEEP_EVERY, set(self.holds)
            if (is_sweep or now < search_until) and self._search():
                search_until = now + _SETTLING
            for home in due & self.holds.keys():
                self._hold(home)
            try:
                paths = self._heard.get(timeout=_GLANCE)
            except Empty:
                paths = set()
        self._watch.close()
        for home, rescue in self.holds.items():
            self._hold(home)
            rescue.close()

    def stop(self) -> None:
        self._heard.put(None)
        self.join()

    def _search(self) -> bool:
        """Follow the homes that there are now, and say whether any folder is new."""
        context, before = self._context, {*self._nurseries, *self.holds}
        folders = [temporary_folder(context)]
        for pattern in map(PurePath, context.settings.homes):
            folders += (
                path for parent in (pattern, *pattern.parents) for path in glob(str(parent))
            )
        self._nurseries = {folder: _changed_at(folder) for folder in folders}
        with suppress(OSError):  # A folder went while it was looked at: the next search will do.
            self._follow({home for home in find_homes(context) if home.kind == "temporary"})
        return not before.issuperset((*self._nurseries, *self.holds))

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
            if home not in self._failing:
                with suppress(sqlite3.Error):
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
