"""Finding temporary homes and holding their transcripts, on a worker that nothing else delays."""

import os
import sqlite3
import time
from collections.abc import Iterable
from glob import glob
from math import inf
from pathlib import PurePath
from queue import SimpleQueue

from fleetui import log
from fleetui.harnesses import HARNESSES
from fleetui.mirror.rescue import OpenOriginals, Rescue
from fleetui.model.errors import FAILURES
from fleetui.observe.discovery import HomeFinder
from fleetui.observe.folder_watch import FolderWatch
from fleetui.observe.homes import Home, temporary_folder
from fleetui.observe.live.processes import ProcessTable
from fleetui.state.context import Context
from fleetui.worker import Backoff, Worker

_GLANCE = 0.08
"""How often the folders in which a home may appear are looked at: one `stat` each."""
_PROCESSES_EVERY = 0.15
"""No CLI starts, answers and ends in less."""
_SETTLING = 1.0
"""A home is made a folder at a time, so the search goes on for this long after the first."""
_SWEEP_EVERY = 5.0
_TIME_SLICE = 0.05
"""A home with thousands of files to copy gives way to the others after this long."""
_HELD_AFTER_ITS_AGENT = 60.0


class Rescuer:
    """Keeps a `Rescue` going for each temporary home that may still be written."""

    def __init__(self, context: Context) -> None:
        self.holds: dict[Home, Rescue] = {}
        self._context = context
        self._processes = ProcessTable()
        self._finder = HomeFinder(context, self._processes, remembers=False)
        self._budget = OpenOriginals()
        self._heard: SimpleQueue[set[str]] = SimpleQueue()
        self._watch = FolderWatch(self._hear, recursive=True)
        self._parent_folders: dict[str, int | None] = {}
        """Where a temporary home may appear, and when each last changed."""
        self._failing: set[Home] = set()
        self._unfinished: set[Home] = set()
        self._search_until = self._sweep_at = self._processes_at = 0.0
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
        heard = [self._heard.get() for _ in range(self._heard.qsize())]
        if any(_changed_at(folder) != seen for folder, seen in self._parent_folders.items()):
            # Search twice: a second change within one tick of the clock leaves the same mtime.
            self._search_until = max(self._search_until, now + 1.5 * _GLANCE)
        if is_sweep := now >= self._sweep_at or not all(heard):
            self._sweep_at = now + _SWEEP_EVERY
            self._processes.review_programs()
        must_search = self._agents_have_moved(now, is_sweep) or is_sweep or now < self._search_until
        if must_search and self._search():
            self._search_until = now + _SETTLING
        paths = set[str]().union(*heard)
        for home, rescue in self.holds.items():
            changed = [path for path in paths if (path + "/").startswith(home.path + "/")]
            if is_sweep or changed or home in self._unfinished or rescue.is_settling:
                self._hold(home, None if is_sweep else changed)
        return 0 if self._unfinished else _GLANCE

    def _agents_have_moved(self, now: float, is_sweep: bool) -> bool:
        if now < self._processes_at and not is_sweep:
            return False
        self._processes_at = now + _PROCESSES_EVERY
        if not (self._processes.may_have_grown() or self.holds or is_sweep):
            return False
        return self._processes.refresh(only=()) or self._finder.may_have_changed()

    def _finish(self) -> None:
        self._processes.refresh(only=())
        self._search()
        self._watch.close()
        for home, rescue in self.holds.items():
            self._hold(home, seconds=inf)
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
            self._follow(set(filter(self._needs_holding, self._finder.find())))
        return not before.issuperset((*self._parent_folders, *self.holds))

    def _needs_holding(self, home: Home) -> bool:
        """A throw-away folder that nobody deletes must not be a burden for ever."""
        idle_for = time.monotonic() - self._finder.last_used.get(home, inf)
        is_at_risk = home.kind == "temporary" and idle_for < _HELD_AFTER_ITS_AGENT
        return is_at_risk and HARNESSES[home.harness].can_mirror

    def _follow(self, homes: set[Home]) -> None:
        for home in homes - self.holds.keys():
            self.holds[home] = Rescue(self._context, home, self._budget)
            self._hold(home)
        for home in self.holds.keys() - homes:
            self._hold(home, seconds=inf)
            if home not in self._failing:
                self.holds.pop(home).close()
        unheard = self._watch.aim(home.path for home in homes)
        for home in homes:
            if home.path in unheard:
                self._hold(home)

    def _hold(
        self, home: Home, changed: Iterable[str] | None = None, seconds: float = _TIME_SLICE
    ) -> None:
        self._unfinished.discard(home)
        try:
            if not self.holds[home].hold(changed, seconds):
                self._unfinished.add(home)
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
