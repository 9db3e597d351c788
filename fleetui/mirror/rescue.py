"""Holding on to the transcripts of temporary homes, so that they outlive their deletion.

A rescued copy is a home at `rescued/<harness>/<name>/` in the state folder. Its files are hard
links where that is possible. Otherwise the original is held open and copied as it grows, so that
even its last bytes can be read after it is deleted. Any number of processes may do this at once.
"""

import os
import resource
import shutil
import sqlite3
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from math import inf
from typing import BinaryIO
from zlib import crc32

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from fleetui import system
from fleetui.files import draft_of, private_folder, sync_path, write_atomically
from fleetui.harnesses import HARNESSES
from fleetui.harnesses.confinement import (
    confine,
    is_in_a_container,
    open_folder,
    real_path,
    status_of,
)
from fleetui.harnesses.jsonl import read_document
from fleetui.harnesses.layout import SNAPSHOTS
from fleetui.harnesses.mirroring import File
from fleetui.model.session import SessionRef
from fleetui.observe.cursor import CHUNK, Cursor, FileVersion, Unreadable, open_file, version_of
from fleetui.observe.homes import OWN_HOMES, Home
from fleetui.observe.indexing import scan
from fleetui.state.context import Context
from fleetui.state.database import NewerFormat
from fleetui.state.folders import tell_watchers

_FORMAT = 1
_RECORD = "rescue.json"
_KEPT = "+kept-"
_MOST_OPEN = 1_024
_SETTLING = 0.5


class _RescueRecord(Struct):
    """`rescue.json`, which says where a rescued home came from."""

    format: int = 0
    origin: str = ""


def copy_name(origin: str) -> str:
    """The name of a home's rescued copy, on which every process agrees."""
    return f"{os.path.basename(origin)[:100].lstrip('.')}-{crc32(os.fsencode(origin)):08x}"


def origin_of(rescued: str) -> str | None:
    """The temporary home that a rescued one was taken from. None for one that is kept for good."""
    path = os.path.join(rescued, _RECORD)
    record = read_document(path, _RescueRecord) or _RescueRecord()
    if record.format > _FORMAT:
        raise NewerFormat(
            f"{path} is from a newer fleetui, and was left untouched; upgrade fleetui"
        )
    return record.origin or None


def keep_copy(context: Context, home: Home, session: str) -> None:
    """Keep one session of a lasting home past its harness's clean-up. It is never released."""
    facet = HARNESSES[home.harness].mirroring
    folder = context.path(OWN_HOMES["rescued"], home.harness, _KEPT + copy_name(home.path))
    write_atomically(os.path.join(folder, _RECORD), [msgspec.json.encode(_RescueRecord(_FORMAT))])
    for transcript in facet.transcripts(home.path, session):
        for file in facet.files(home.path, transcript):
            path, kept = (os.path.join(top, file.path) for top in (home.path, folder))
            if not file.place.part.startswith(SNAPSHOTS):
                with open_file(path) as original:
                    write_atomically(kept, _blocks(original, 0))
                    written = os.fstat(original.fileno()).st_mtime_ns
                os.utime(kept, ns=(written, written))  # Or its row would seem to have had a turn.
    tell_watchers(folder)


def is_kept_for_good(rescued: Home) -> bool:
    return os.path.basename(rescued.path).startswith(_KEPT)


def discard(rescued: Home, files: Iterable[File]) -> None:
    """Delete one session's files, and the rescued home once it holds no other's."""
    origin_of(rescued.path)
    for file in files:
        with suppress(FileNotFoundError):
            os.unlink(os.path.join(rescued.path, file.path))
    if not any(scan.walk(rescued, {})):
        shutil.rmtree(rescued.path, ignore_errors=True)
    tell_watchers(rescued.path)


class OpenOriginals:
    """The files that one process's rescues hold open: at most a quarter of its descriptors.

    To make room, the file that has been quiet for longest is copied and closed, a subagent's before
    a main transcript. It is opened again if it grows.
    """

    def __init__(self) -> None:
        allowed = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._limit = min(allowed // 4, _MOST_OPEN) if allowed > 0 else _MOST_OPEN
        self._subagents: dict[Hashable, Callable[[], None]] = {}
        self._others: dict[Hashable, Callable[[], None]] = {}

    def make_room(self) -> None:
        while len(self._subagents) + len(self._others) >= self._limit:
            let_go = next(iter((self._subagents or self._others).values()))
            let_go()

    def note_use(self, key: Hashable, let_go: Callable[[], None], *, is_subagent: bool) -> None:
        self.forget(key)
        (self._subagents if is_subagent else self._others)[key] = let_go

    def forget(self, key: Hashable) -> None:
        self._subagents.pop(key, None)
        self._others.pop(key, None)


class Rescue:
    """Keeps a copy of one temporary home's transcripts, up to their last bytes."""

    def __init__(self, context: Context, home: Home, budget: OpenOriginals | None = None) -> None:
        self.home = home
        self._context = context
        self._budget = budget or OpenOriginals()
        self._folder = context.path(OWN_HOMES["rescued"], home.harness, copy_name(home.path))
        self._reached = home
        """The home by the path that is read, which for a container's outlasts the container."""
        self._home_descriptor: int | None = None
        self._known: dict[str, File] = {}
        self._due: dict[File, None] = {}
        self._open: dict[File, BinaryIO] = {}
        self._saved: dict[File, FileVersion] = {}
        self._has_news = False
        self._settles_at = 0.0
        self._announced: set[str] = set()

    def hold(self, changed: Iterable[str] | None = None, seconds: float = inf) -> bool:
        """Catch up with the home, whether it has grown or gone. What fails is held open.

        `changed` are the only paths that may have. Returns False if `seconds` were not enough.
        """
        problems = self._list(changed)
        deadline, failure = time.monotonic() + seconds, None
        for file in list(self._due):
            try:
                self._take(file)
                del self._due[file]
            except (OSError, sqlite3.OperationalError) as error:
                failure = failure or error
            if time.monotonic() > deadline and not failure:
                break
        if self._has_news:
            self._has_news = False
            tell_watchers(self._folder)
        if failure or problems:
            raise failure or OSError(" ".join(next(iter(problems.items()))))
        return not self._due

    @property
    def is_settling(self) -> bool:
        """A folder may just have been made, and its first files come before it is watched."""
        return time.monotonic() < self._settles_at

    def _list(self, changed: Iterable[str] | None) -> dict[str, str]:
        """Put the files that may have changed first in line. Returns what could not be listed."""
        problems: dict[str, str] = {}
        folders = HARNESSES[self.home.harness].layout.FOLDERS
        within = [path[len(self.home.path) + 1 :] for path in changed or ()]
        within = [path for path in within if not path or path.partition("/")[0] in folders]
        is_known = changed is not None and all(path in self._known for path in within)
        if changed is not None and not is_known:
            self._settles_at = time.monotonic() + _SETTLING
        if is_known and not self.is_settling:
            files = [self._known[path] for path in within]
        else:
            self._pin_home()
            self._known = {file.path: file for file in self._files(problems)}
            files = [*self._open, *self._known.values()]
        files.sort(key=lambda file: bool(file.place.part))
        self._due = dict.fromkeys(files) | self._due
        return problems

    def _files(self, problems: dict[str, str]) -> Iterator[File]:
        facet, home = HARNESSES[self.home.harness].mirroring, self._reached.path
        mains = (found for found in scan.walk(self._reached, problems) if not found.place.part)
        for found in sorted(mains, key=lambda found: -found.version[2]):
            if real_path(found.path) == found.path:  # A link could lead to the credentials.
                with suppress(FileNotFoundError):
                    files = facet.files(home, found.path[len(home) + 1 :])
                    yield from (file for file in files if not file.place.part.startswith(SNAPSHOTS))

    def _pin_home(self) -> None:
        """The path of a container's home goes with its last process, but an open folder stays."""
        if self._home_descriptor is None and is_in_a_container(self.home.path):
            self._budget.make_room()
            with suppress(FileNotFoundError, ProcessLookupError):
                self._home_descriptor = open_folder(self.home.path)
                self._reached = replace(self.home, path=f"/proc/self/fd/{self._home_descriptor}")
                self._budget.note_use(self, self._unpin_home, is_subagent=False)
        confine(self._reached.path, self.home.owner)

    def _unpin_home(self) -> None:
        if self._home_descriptor is not None:
            confine(self._reached.path, None)
            os.close(self._home_descriptor)
            self._budget.forget(self)
            self._home_descriptor, self._reached = None, self.home

    def _take(self, file: File) -> None:
        if status := self._status(file):
            self._open_original(file, status)
        if original := self._open.get(file):
            self._save(file, original)
        if file in self._saved and file.place.id not in self._announced:
            ref, said = SessionRef(self.home.harness, file.place.id), f"from {self.home.path}"
            self._context.events.record("mirror.rescued", ref, said, once=f"{said}:{ref.id}")
            self._announced.add(ref.id)

    def _original(self, file: File) -> str:
        return os.path.join(self._reached.path, file.path)

    def _status(self, file: File) -> os.stat_result | None:
        with suppress(FileNotFoundError, NotADirectoryError, ProcessLookupError):
            return (os.lstat if self.home.owner is None else status_of)(self._original(file))
        return None

    def _open_original(self, file: File, status: os.stat_result) -> None:
        """Keep the file open, so that it can be read after its deletion, unless it is linked."""
        kept, earlier = self._kept(file), self._open.get(file)
        if earlier and os.path.samestat(status, os.fstat(earlier.fileno())):
            return
        if self._saved.get(file) == version_of(status):
            return
        if earlier:  # Another process may have set it aside already, and begun on the new one.
            with suppress(FileNotFoundError):
                _extend(earlier, kept)
            self._close(file)
        with suppress(FileNotFoundError):
            if os.path.samestat(status, os.stat(kept)):
                self._saved[file], self._has_news = version_of(status), True
                return
        self._budget.make_room()
        with suppress(FileNotFoundError, Unreadable):
            opened = open_file(self._original(file))
            if os.path.samestat(status, os.fstat(opened.fileno())):
                self._open[file] = opened
                self._note_use(file)
            else:
                opened.close()

    def _note_use(self, file: File) -> None:
        let_go = partial(self._let_go, file)
        self._budget.note_use((self, file), let_go, is_subagent=bool(file.place.part))

    def _let_go(self, file: File) -> None:
        self._save(file, self._open[file])
        self._close(file)

    def _close(self, file: File) -> None:
        if original := self._open.pop(file, None):
            self._budget.forget((self, file))
            original.close()

    def _save(self, file: File, original: BinaryIO) -> None:
        kept, status = self._kept(file), os.fstat(original.fileno())
        if self._saved.get(file) == version_of(status):
            return
        self._note_use(file)
        exists = os.path.exists(kept)
        if not (exists and _extend(original, kept)):
            if exists and not file.replaced:
                self._set_aside(file, kept)
            self._record(self._folder)
            # A link changes the original's inode, and would leave our copy its owner's to change.
            if self.home.owner is None and _link(self._original(file), kept, status):
                self._close(file)
            else:
                write_atomically(kept, _blocks(original, 0))
        self._saved[file], self._has_news = version_of(status), True

    def _kept(self, file: File) -> str:
        return os.path.join(self._folder, file.path)

    def _set_aside(self, file: File, kept: str) -> None:
        """A transcript that began again leaves what it held before as a rescued copy of its own."""
        folder = f"{self._folder}-{os.urandom(3).hex()}"
        self._record(folder)
        private_folder(os.path.dirname(aside := os.path.join(folder, file.path)))
        os.rename(kept, aside)
        tell_watchers(folder)

    def _record(self, folder: str) -> None:
        if origin_of(folder) is None:
            record = msgspec.json.encode(_RescueRecord(_FORMAT, self.home.path))
            write_atomically(os.path.join(folder, _RECORD), [record])

    def close(self) -> None:
        for file in list(self._open):
            self._close(file)
        self._unpin_home()
        tell_watchers(self._folder)  # A hard link may have grown.


def _link(path: str, kept: str, status: os.stat_result) -> bool:
    draft = draft_of(kept)
    try:
        os.link(path, draft, follow_symlinks=False)
    except OSError:
        return False  # Another file system, another user's file, or it has just been deleted.
    try:
        if linked := os.path.samestat(status, os.lstat(draft)):
            os.replace(draft, kept)
            sync_path(os.path.dirname(kept))
        return linked
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)


def _extend(original: BinaryIO, kept: str) -> bool:
    """Add what the copy lacks, at its own offsets. False if it is not how the original begins."""
    with open(kept, "r+b", buffering=0) as copy:
        size = copy.seek(0, os.SEEK_END)
        status = os.fstat(original.fileno())
        if not Cursor.at(copy, size).fits(original):
            return False
        # If another process has linked it meanwhile, a write here would go to the original.
        if size < status.st_size and not os.path.samestat(status, os.fstat(copy.fileno())):
            for block in _blocks(original, size):
                if copy.write(block) != len(block):
                    raise OSError(f"{kept}: the disk is full")
            system.flush_to_disk(copy.fileno())
    return True


def _blocks(file: BinaryIO, offset: int) -> Iterator[bytes]:
    file.seek(offset)
    return iter(partial(file.read, CHUNK), b"")
