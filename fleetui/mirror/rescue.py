"""Holding on to the transcripts of temporary homes, so that they outlive their deletion.

A rescued copy is a home at `rescued/<harness>/<name>/` in the state folder. Its files are hard
links where that is possible. Otherwise the original is held open and copied as it grows, so that
even its last bytes can be read after it is deleted. Any number of processes may do this at once.
"""

import os
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import BinaryIO
from zlib import crc32

import msgspec
from msgspec import Struct

from fleetui.harnesses import HARNESSES
from fleetui.harnesses.jsonl import read_document
from fleetui.harnesses.layout import SNAPSHOTS
from fleetui.harnesses.mirroring import File
from fleetui.mirror.merging import adds_to
from fleetui.mirror.subject import Subject
from fleetui.model.session import SessionRef
from fleetui.observe import scan
from fleetui.observe.chunks import CHUNK, anchor, open_file
from fleetui.observe.homes import OWN_HOMES, Home
from fleetui.state.context import Context
from fleetui.state.database import NewerFormat
from fleetui.state.files import draft_of, sync_folder, write_atomically
from fleetui.stores.folders import private_folder

_FORMAT = 1
_RECORD = "rescue.json"


class _Record(Struct):
    format: int = 0
    origin: str = ""


def origin_of(rescued: str) -> str | None:
    """The temporary home that a rescued one was taken from."""
    path = os.path.join(rescued, _RECORD)
    record = read_document(path, _Record) or _Record()
    if record.format > _FORMAT:
        raise NewerFormat(
            f"{path} is from a newer fleetui, and was left untouched; upgrade fleetui"
        )
    return record.origin or None


def discard(rescued: Home, files: Iterable[File]) -> None:
    """Delete one session's files, and the rescued home once it holds no other's."""
    origin_of(rescued.path)
    for file in files:
        with suppress(FileNotFoundError):
            os.unlink(os.path.join(rescued.path, file.path))
    if not any(scan.walk(rescued, {})):
        shutil.rmtree(rescued.path, ignore_errors=True)


def release(context: Context, subject: Subject, homes: Collection[Home]) -> None:
    """Let these rescued copies go, each if a fresh read of the store holds all of it."""
    holdings = subject.read(context)
    stored = [one.streams for one in holdings if not one.home]
    for holding in holdings:
        if holding.home in homes and any(not adds_to(holding, streams) for streams in stored):
            assert holding.home is not None
            discard(holding.home, holding.marks)


class Rescue:
    """The hold on one temporary home."""

    def __init__(self, context: Context, home: Home) -> None:
        self.home = home
        self._context = context
        name = f"{os.path.basename(home.path)[:100]}-{crc32(os.fsencode(home.path)):08x}"
        self._folder = context.path(OWN_HOMES["rescued"], home.harness, name)
        self._open: dict[File, BinaryIO] = {}
        self._announced: set[str] = set()

    def hold(self) -> None:
        """Catch up with the home, whether it has grown or gone."""
        for file, original in self._open.items():
            if os.path.exists(kept := os.path.join(self._folder, file.path)):
                _extend(original, kept)
        held = set()
        for file in self._files():
            with suppress(FileNotFoundError):
                self._hold(file)
                held.add(file.place.id)
        for session_id in held - self._announced:
            ref, said = SessionRef(self.home.harness, session_id), f"held from {self.home.path}"
            self._context.events.record("mirror.rescued", ref, said, once=f"{said}:{session_id}")
            self._announced.add(session_id)

    def _files(self) -> Iterator[File]:
        facet, home = HARNESSES[self.home.harness].mirroring, self.home.path
        for found in scan.walk(self.home, {}):
            # Whoever owns the home could plant a link to a file of ours.
            if not found.place.part and os.path.realpath(found.path) == found.path:
                files = facet.files(home, os.path.relpath(found.path, home))
                yield from (file for file in files if not file.place.part.startswith(SNAPSHOTS))

    def _hold(self, file: File) -> None:
        path, kept = (os.path.join(top, file.path) for top in (self.home.path, self._folder))
        status = os.lstat(path)
        if os.path.exists(kept) and os.path.samestat(status, os.stat(kept)):
            return
        original = self._open.get(file)
        if original is None or not os.path.samestat(status, os.fstat(original.fileno())):
            original = self._reopen(file, path, status)
        if os.path.exists(kept):
            if _extend(original, kept):
                return
            if not file.replaced:
                self._set_aside(file, kept)
        self._record(self._folder)
        if _link(path, kept, status):
            self._open.pop(file).close()
        else:
            write_atomically(kept, _blocks(original, 0))

    def _reopen(self, file: File, path: str, status: os.stat_result) -> BinaryIO:
        opened = open_file(path)
        if not os.path.samestat(status, os.fstat(opened.fileno())):
            opened.close()
            raise FileNotFoundError(path)
        if earlier := self._open.get(file):
            earlier.close()
        self._open[file] = opened
        return opened

    def _set_aside(self, file: File, kept: str) -> None:
        """A transcript that began again leaves what it held before as a rescued copy of its own."""
        folder = f"{self._folder}-{os.urandom(3).hex()}"
        self._record(folder)
        private_folder(os.path.dirname(aside := os.path.join(folder, file.path)))
        os.rename(kept, aside)

    def _record(self, folder: str) -> None:
        if origin_of(folder) is None:
            record = msgspec.json.encode(_Record(_FORMAT, self.home.path))
            write_atomically(os.path.join(folder, _RECORD), [record])

    def close(self) -> None:
        for original in self._open.values():
            original.close()
        self._open = {}


def _link(path: str, kept: str, status: os.stat_result) -> bool:
    draft = draft_of(kept)
    try:
        os.link(path, draft, follow_symlinks=False)
    except OSError:
        return False  # Another file system, another user's file, or it has just been deleted.
    try:
        if linked := os.path.samestat(status, os.lstat(draft)):
            os.replace(draft, kept)
            sync_folder(os.path.dirname(kept))
        return linked
    finally:
        with suppress(FileNotFoundError):
            os.unlink(draft)


def _extend(original: BinaryIO, kept: str) -> bool:
    """Add what the copy lacks, at its own offsets. False if it is not how the original begins."""
    with open(kept, "r+b", buffering=0) as copy:
        size = copy.seek(0, os.SEEK_END)
        status = os.fstat(original.fileno())
        if size > status.st_size or anchor(copy, size) != anchor(original, size):
            return False
        if size < status.st_size:
            for block in _blocks(original, size):
                if copy.write(block) != len(block):
                    raise OSError(f"{kept}: the disk is full")
            os.fsync(copy.fileno())
    return True


def _blocks(file: BinaryIO, offset: int) -> Iterator[bytes]:
    file.seek(offset)
    return iter(partial(file.read, CHUNK), b"")
