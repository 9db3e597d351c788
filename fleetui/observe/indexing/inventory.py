"""The local session files, kept up to date in the index."""

import os
import time
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator
from itertools import chain

import msgspec

from fleetui.harnesses import HARNESSES
from fleetui.harnesses.reading import Ledger
from fleetui.model.session import SessionRef
from fleetui.model.text import is_encodable, printable
from fleetui.observe.discovery import HomeFinder
from fleetui.observe.homes import Home, RescuedHomes
from fleetui.observe.indexing import scan
from fleetui.observe.indexing.catalog import Catalog
from fleetui.observe.indexing.index import LOCAL, Index
from fleetui.observe.indexing.known_files import ALL_FILES, KnownFiles, Part, stamp_of
from fleetui.observe.indexing.parallel import read_all
from fleetui.observe.indexing.source import Source, SourceRead
from fleetui.observe.live.processes import ProcessTable
from fleetui.state.context import Context

Progress = tuple[int, int]
"""How many have been read, and how many there are to read."""
_SAVE_EVERY = 0.05
_READ_LAST = 64 << 20
"""A file of more bytes than this must not hold back the first rows."""
_pack = msgspec.msgpack.Encoder().encode


class _Findings:
    """What a look at the disk has turned up, before any file is read."""

    def __init__(self) -> None:
        self.began = time.time()
        self.files: set[str] = set()
        """Those that are new, or are not as the index has them."""
        self.listed: dict[str, tuple[str, str | None]] = {}
        self.gone_folders: list[str] = []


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
        """All but the rescued ones."""
        self.rescued = RescuedHomes(context)
        self.processes = ProcessTable()
        self.finder = HomeFinder(context, self.processes, remembers=True)
        self.problems: dict[str, str] = {}
        """What is wrong with a folder, by its path."""
        self.unread: Container[SessionRef] | None = None
        """During `sweep`, the owners of files that are still to be read."""
        self._context = context
        self._index = index
        self._known = KnownFiles(index)
        self._catalog = catalog
        self._on_vanished = on_vanished
        self._homes_by_path: dict[str, list[Home]] = {}

    def find_homes(self, *, rescued_too: bool = True) -> set[Home]:
        """Returns those that have come or gone. The process table is taken as it is."""
        before, self.homes = self.homes, self.finder.find()
        differing = set(before).symmetric_difference(self.homes)
        return self._exchange(differing | self.rescued.list_again() if rescued_too else differing)

    def follow_rescued(self, changed: Iterable[str]) -> set[Home]:
        """As `find_homes`, for any rescued ones at these paths."""
        return self._exchange(self.rescued.follow(changed))

    def _exchange(self, differing: set[Home]) -> set[Home]:
        if not differing:
            return differing
        now: dict[str, list[Home]] = {home.path: [] for home in differing}
        for home in (*self.homes, *filter(None, map(self.rescued.by_path.get, now))):
            if home.path in now:
                now[home.path].append(home)
        for path, homes in now.items():
            self._homes_by_path.pop(path, None)
            if homes and is_encodable(path):
                self._homes_by_path[path] = homes
        self._catalog.exchange_homes(differing, chain.from_iterable(now.values()))
        return differing

    @property
    def all_homes(self) -> list[Home]:
        return [*self.homes, *self.rescued.by_path.values()]

    @property
    def lasting_homes(self) -> set[str]:
        known = filter(None, (self._homes_by_path.get(home.path) for home in self.homes))
        return {homes[0].path for homes in known if homes[0].lasts}

    def covers(self, path: str) -> bool:
        """Whether this is a home, or is in one."""
        return bool(self._locate(path)[0])

    def sweep(self, part: Part = ALL_FILES) -> Iterator[Progress]:
        """Look at known files and folders, and for new ones. New files are read newest first."""
        findings = _Findings()
        if part is ALL_FILES:
            odd = (home.path for home in self.all_homes if home.path not in self._homes_by_path)
            self.problems = dict.fromkeys(map(printable, odd), scan.NOT_UTF_8)
        self._look_at(part, findings)
        for path in self._known.unknown("folders", list(self._homes_by_path)):
            self._list(path, path, findings)
        yield from self._take(findings)

    def notice(self, paths: Iterable[str]) -> None:
        """Look again at files or folders that may have changed."""
        findings = _Findings()
        for path in paths:
            while not is_encodable(path):  # Listing its folder reports it.
                path = os.path.dirname(path)
            homes, names = self._locate(path)
            if names and any(HARNESSES[home.harness].layout.place(names) for home in homes):
                findings.files.add(path)
            elif not homes or any(_may_hold_sessions(home, names, path) for home in homes):
                self._look_at(Part.under(path), findings)
                if homes:
                    self._list(path, homes[0].path, findings)
        for _ in self._take(findings):
            pass

    def notice_sessions(self, prefixes: Iterable[str]) -> None:
        """Look again at the files and folders of the sessions whose ids start so."""
        findings = _Findings()
        for prefix in prefixes:
            self._look_at(Part.of_sessions(prefix), findings)
        for _ in self._take(findings):
            pass

    def _look_at(self, part: Part, findings: _Findings) -> None:
        stat = os.stat
        for path, version, _ in self._known.files(part):
            try:
                status = stat(path)
            except OSError:
                findings.files.add(path)
                continue
            if _pack((status.st_ino, status.st_size, status.st_mtime_ns)) != version:
                findings.files.add(path)
        for path, stamp, home in self._known.folders(part):
            if (now := stamp_of(path)) is None:
                findings.gone_folders.append(path)
                self.problems.pop(path, None)
                findings.files.update(file[0] for file in self._known.files(Part.under(path)))
            elif not now or now != stamp:
                self._list(path, home, findings, stamp)

    def _list(
        self, folder: str, home_path: str, findings: _Findings, known_as: str | None = None
    ) -> None:
        """Find the new files in a folder, and in the new folders within it."""
        homes = self._homes_by_path.get(home_path)
        if not homes or folder in findings.listed or (stamp := stamp_of(folder)) is None:
            return
        names = tuple(folder[len(home_path) :].split("/")[1:])
        self.problems.pop(folder, None)
        files, folders = list[str](), list[str]()
        for home in homes:
            listing = scan.list_folder(home, names, self.problems)
            files += listing.files
            folders += listing.folders
            stamp = stamp if listing.is_sure else ""
        if stamp != known_as:
            findings.listed[folder] = home_path, stamp
        findings.files.update(self._known.unknown("sources", files))
        for path in self._known.unknown("folders", folders):
            self._list(path, home_path, findings)

    def _locate(self, path: str) -> tuple[list[Home], tuple[str, ...]]:
        """The innermost home that holds a path, as each harness that has it, and the way there."""
        folder = path
        while folder and folder not in self._homes_by_path:
            folder = folder.rpartition("/")[0]
        names = tuple(path[len(folder) :].split("/")[1:]) if folder else ()
        return self._homes_by_path.get(folder, []), names

    def _take(self, findings: _Findings) -> Iterator[Progress]:
        unread, grown, missing = [], [], []
        for path in findings.files:
            homes, names = self._locate(path)
            found = next(filter(None, (scan.examine(home, path, names) for home in homes)), None)
            before = self._index.source(path)
            if found is None:
                missing.append((path, before, bool(homes)))
                if homes and not before and os.path.lexists(path):  # It may yet be a session's.
                    findings.listed[os.path.dirname(path)] = homes[0].path, ""
            elif before is None:
                unread.append(found)
            elif not _is_current(before, found):
                grown.append(scan.read(found, before, lambda source: self.ledger(source).ids))
        self._save(grown, findings.began)
        if unread:
            yield from self._read_afresh(unread, findings.began)
        if missing:
            self._drop(missing)
        self._known.save_folders(findings.listed, findings.gone_folders)

    def _save(self, reads: list[SourceRead], began: float, gone: Iterable[str] = ()) -> None:
        self._index.save(LOCAL, reads, began, gone)
        if reads or gone:
            self._catalog.forget()

    def _read_afresh(self, unread: list[scan.SessionFile], began: float) -> Iterator[Progress]:
        unread.sort(key=lambda found: (found.version[1] > _READ_LAST, -found.version[2]))
        remaining = Counter(SessionRef(file.home.harness, file.place.id) for file in unread)
        is_outermost, unsaved, done, save_at = self.unread is None, [], 0, 0.0
        if is_outermost:
            self.unread = remaining
        try:
            for reads in read_all(unread, lambda found: found.version[1], scan.read, SourceRead):
                unsaved += reads
                done += len(reads)
                if done < len(unread) and time.monotonic() < save_at:
                    continue
                self._save(unsaved, began)
                for owner in (read.source.owner for read in unsaved):
                    remaining[owner] -= 1
                    if not remaining[owner]:
                        del remaining[owner]
                yield done, len(unread)
                unsaved, save_at = [], time.monotonic() + _SAVE_EVERY
        finally:
            if is_outermost:
                self.unread = None

    def _drop(self, missing: list[tuple[str, Source | None, bool]]) -> None:
        """Each has its path, its source, and whether it is in a home that these settings name."""
        gone, hidden = dict[str, Source | None](), []
        for path, source, is_watched in missing:
            if _is_gone(path):
                gone[path] = source
            elif source and source.is_in_reach and is_watched:
                hidden.append(source)
        if hidden:
            self._index.put_out_of_reach(hidden)
        sources = sorted(filter(None, gone.values()), key=lambda source: source.place.part)
        self._index.set_aside(sources)
        self._catalog.forget()
        for source in sources:  # Subagents last.
            if source.is_transcript and (ledger := self._index.ledger(source)):
                self._on_vanished(source, ledger)
        self._save([], time.time(), gone)

    def ledger(self, source: Source) -> Ledger:
        """A local transcript's entries, as far as `source` has read."""
        if (ledger := self._index.ledger(source)) is not None:
            return ledger
        began, again = time.time(), scan.read_again(source)
        self._index.save(LOCAL, [again], began)
        return again.ledger.as_of(source.facts)


def _is_current(source: Source, found: scan.SessionFile) -> bool:
    is_same_home = source.home is not None and source.home.path == found.home.path
    is_whole = source.is_in_reach and not source.facts.error
    return source.version == found.version and is_same_home and is_whole


def _may_hold_sessions(home: Home, names: tuple[str, ...], path: str) -> bool:
    layout = HARNESSES[home.harness].layout
    in_folders = not names or (names[0] in layout.FOLDERS and layout.descends(names))
    return in_folders and not os.path.isfile(path)


def _is_gone(path: str) -> bool:
    try:
        os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return True
    except OSError:
        pass  # It is out of reach, which says nothing of whether it is there.
    return False
