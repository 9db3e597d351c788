"""The local session files, kept up to date in a catalog."""

import os
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator
from sys import intern

from fleetui.harnesses import HARNESSES
from fleetui.harnesses.reading import Ledger
from fleetui.model.session import SessionRef
from fleetui.observe.discovery import HomeFinder
from fleetui.observe.homes import Home, rescued_homes
from fleetui.observe.indexing import scan
from fleetui.observe.indexing.catalog import Catalog
from fleetui.observe.indexing.index import LOCAL, Index
from fleetui.observe.indexing.parallel import read_all
from fleetui.observe.indexing.source import Source, SourceRead
from fleetui.observe.live.processes import ProcessTable
from fleetui.state.context import Context

Progress = tuple[int, int]
"""Files read, and files to read."""
_FILES_PER_SAVE = 250
_READ_LAST = 64 << 20
"""A file of more bytes than this must not hold back the first rows."""


class Inventory:
    """Every session file in every home, read as far as it has been written."""

    def __init__(
        self,
        context: Context,
        index: Index,
        catalog: Catalog,
        on_vanished: Callable[[Source, Ledger], None],
    ) -> None:
        self.homes: list[Home] = []
        self.processes = ProcessTable()
        self.finder = HomeFinder(context, self.processes, remembers=True)
        self.sources: dict[str, Source] = {}
        self.problems: dict[str, str] = {}
        """What is wrong with a folder, by its path."""
        self.unread: Container[SessionRef] | None = None
        """During `read_all_homes`, the owners of files that are still to be read."""
        self._context = context
        self._index = index
        self._catalog = catalog
        self._on_vanished = on_vanished
        self._indexed: dict[str, Source] | None = None
        self._home_at: dict[str, Home] = {}

    def read_all_homes(self) -> Iterator[Progress]:
        """Look at every home. Files never read before come newest first, a batch at each step."""
        first_time = self._indexed is None
        self._indexed = self._index.sources(LOCAL) if first_time else {}
        self.processes.refresh()
        self._find_homes()
        self.problems = {}
        found = {file.path: file for home in self.homes for file in scan.walk(home, self.problems)}
        unread = self._catch_up(found.values())
        remaining = Counter(SessionRef(file.home.harness, file.place.id) for file in unread)
        self.unread, done = remaining, 0
        for reads in self._read_afresh(unread):
            for read in reads:
                remaining[owner := read.source.owner] -= 1
                if not remaining[owner]:
                    del remaining[owner]
            done += len(reads)
            yield done, len(unread)
        self.unread = None
        self._drop([path for path in (*self.sources, *self._indexed) if path not in found])
        self._indexed = {}

    def find_new_homes(self) -> bool:
        """Follow homes that have come or gone, and say whether any has."""
        before = self.homes
        self._find_homes()
        differing = set(before).symmetric_difference(self.homes)
        self.notice(home.path for home in differing)
        return bool(differing)

    def _find_homes(self) -> None:
        self.homes = [*self.finder.find(), *rescued_homes(self._context)]
        self._home_at = {home.path: home for home in reversed(self.homes)}

    def covers(self, path: str) -> bool:
        """Whether this is a home, or is in one."""
        return self._locate(path)[0] is not None

    def notice(self, paths: Iterable[str]) -> None:
        """Look again at files or folders that may have changed."""
        found: dict[str, scan.SessionFile] = {}
        missing: list[str] = []
        searched: set[str] = set()
        for path in paths:
            home, names = self._locate(path)
            if home and names and (file := scan.examine(home, path, names)):
                found[path] = file
            elif path in self.sources:
                missing.append(path)
            elif not home or self._may_hold_sessions(home, names, path):
                self.problems.pop(path, None)
                inside = scan.walk(home, self.problems, names) if home else ()
                found.update((file.path, file) for file in inside)
                searched.add(path + "/")
        for length in set(map(len, searched)):
            missing += (known for known in self.sources if known[:length] in searched)
        for _ in self._read_afresh(self._catch_up(found.values())):
            pass
        self._drop([path for path in missing if path not in found])

    def _locate(self, path: str) -> tuple[Home | None, tuple[str, ...]]:
        folder = path
        while folder and folder not in self._home_at:
            folder = folder.rpartition("/")[0]
        home = self._home_at.get(folder)
        within = path[len(home.path) + 1 :] if home else ""
        return home, tuple(within.split("/")) if within else ()

    def _may_hold_sessions(self, home: Home, names: tuple[str, ...], path: str) -> bool:
        layout = HARNESSES[home.harness].layout
        in_folders = not names or (names[0] in layout.FOLDERS and layout.descends(names))
        return in_folders and not os.path.isfile(path)

    def _catch_up(self, files: Iterable[scan.SessionFile]) -> list[scan.SessionFile]:
        """Read what is new in the files that are known, and return the others."""
        indexed = self._indexed or {}
        unread, grown = [], []
        for found in files:
            current = self.sources.get(found.path)
            before = current or indexed.get(found.path)
            if before is None:
                unread.append(found)
            elif (before.version, before.home, before.facts.error) != (
                found.version,
                found.home,
                None,
            ):
                grown.append(scan.read(found, before, lambda source: self.ledger(source).ids))
            elif current is None:
                before.home, before.place = found.home, found.place  # Share them, to save memory.
                self._add(before)
        self._index.save(LOCAL, grown)
        for read in grown:
            self._add(read.source)
        return unread

    def _read_afresh(self, unread: list[scan.SessionFile]) -> Iterator[list[SourceRead]]:
        unread.sort(key=lambda found: (found.version[1] > _READ_LAST, -found.version[2]))
        unsaved: list[SourceRead] = []
        for reads in read_all(unread, lambda found: found.version[1], scan.read, SourceRead):
            for read in reads:
                self._add(read.source)
            unsaved += reads
            if len(unsaved) >= _FILES_PER_SAVE:
                self._index.save(LOCAL, unsaved)
                unsaved = []
            yield reads
        self._index.save(LOCAL, unsaved)

    def _add(self, source: Source) -> None:
        facts = source.facts  # Thousands of sessions share a few of each of these.
        facts.cwd = facts.cwd and intern(facts.cwd)
        facts.later_cwd = facts.later_cwd and intern(facts.later_cwd)
        facts.model = facts.model and intern(facts.model)
        facts.branch = facts.branch and intern(facts.branch)
        self.sources[source.path] = source
        self._catalog.add(source)

    def _drop(self, paths: list[str]) -> None:
        dropped = []
        for path in dict.fromkeys(paths):
            source = self.sources.pop(path, None) or (self._indexed or {})[path]
            self._catalog.remove(source)
            # A file may merely be in a home that these settings do not name, or be out of reach.
            if _is_gone(path):
                dropped.append(source)
        for source in sorted(dropped, key=lambda source: source.place.part):  # Subagents last.
            if source.is_transcript and (ledger := self._index.ledger(source)):
                self._on_vanished(source, ledger)
        self._index.save(LOCAL, [], [source.path for source in dropped])

    def ledger(self, source: Source) -> Ledger:
        """A local transcript's entries, as far as `source` has read."""
        if (ledger := self._index.ledger(source)) is not None:
            return ledger
        again = scan.read_again(source)
        self._index.save(LOCAL, [again])
        return again.ledger.as_of(source.facts)


def _is_gone(path: str) -> bool:
    try:
        os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return True
    except OSError:
        pass  # It is out of reach, which says nothing of whether it is there.
    return False
