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

from fleetui.files import draft_of, private_folder, sync_path, write_atomically
from fleetui.harnesses import HARNESSES
from fleetui.harnesses.jsonl import read_document
from fleetui.harnesses.layout import SNAPSHOTS
from fleetui.harnesses.mirroring import File
from fleetui.mirror.target import ActionTarget
from fleetui.mirror.transfer.merging import adds_to
from fleetui.model.session import SessionRef
from fleetui.observe.cursor import CHUNK, Cursor, open_file
from fleetui.observe.homes import OWN_HOMES, Home
from fleetui.observe.indexing import scan
from fleetui.state.context import Context
from fleetui.state.database import NewerFormat

_FORMAT = 1
_RECORD = "rescue.json"


class _RescueRecord(Struct):
    """`rescue.json`, which says where a rescued home came from."""

    format: int = 0
    origin: str = ""


def origin_of(rescued: str) -> str | None:
    """The temporary home that a rescued one was taken from."""
    path = os.path.join(rescued, _RECORD)
    record = read_document(path, _RescueRecord) or _RescueRecord()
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


def release(context: Context, target: ActionTarget, homes: Collection[Home]) -> None:
    """Let these rescued copies go, each if a fresh read of the store holds all of it."""
    loaded = target.without_cut().read(context)
    stored = [copy.streams for copy in loaded if not copy.home]
    for copy in loaded:
        if copy.home in homes and any(not adds_to(copy, streams) for streams in stored):
            assert copy.home is not None
            discard(copy.home, copy.progress)


class Rescue:
    """Keeps a copy of one temporary home's transcripts, up to their last bytes."""

    def __init__(self, context: Context, home: Home) -> None:
        self.home = home
        self._context = context
        name = f"{os.path.basename(home.path)[:100]}-{crc32(os.fsencode(home.path)):08x}"
        self._folder = context.path(OWN_HOMES["rescued"], home.harness, name)
        self._open: dict[File, BinaryIO] = {}
        self._announced: set[str] = set()

    def hold(self) -> None:
        """Catch up with the home, whether it has grown or gone. What fails is held open."""
        for file in self._files():
            with suppress(FileNotFoundError):
                self._open_original(file)
        for file, original in list(self._open.items()):
            self._save(file, original)
            if file.place.id not in self._announced:
                ref, said = SessionRef(self.home.harness, file.place.id), f"from {self.home.path}"
                once = f"from {self.home.path}:{ref.id}"
                self._context.events.record("mirror.rescued", ref, said, once=once)
                self._announced.add(ref.id)

    def _files(self) -> Iterator[File]:
        facet, home = HARNESSES[self.home.harness].mirroring, self.home.path
        for found in scan.walk(self.home, {}):
            # Whoever owns the home could plant a link to a file of ours.
            if not found.place.part and os.path.realpath(found.path) == found.path:
                files = facet.files(home, os.path.relpath(found.path, home))
                yield from (file for file in files if not file.place.part.startswith(SNAPSHOTS))

    def _open_original(self, file: File) -> None:
        """Keep the file open, so that it can be read after its deletion, unless it is linked."""
        path, kept = os.path.join(self.home.path, file.path), self._kept(file)
        status, earlier = os.lstat(path), self._open.get(file)
        if earlier and os.path.samestat(status, os.fstat(earlier.fileno())):
            return
        if os.path.exists(kept) and os.path.samestat(status, os.stat(kept)):
            return
        if earlier:
            with suppress(FileNotFoundError), self._open.pop(file):
                _extend(earlier, kept)
        opened = open_file(path)
        if os.path.samestat(status, os.fstat(opened.fileno())):
            self._open[file] = opened
        else:
            opened.close()

    def _save(self, file: File, original: BinaryIO) -> None:
        kept = self._kept(file)
        if os.path.exists(kept):
            if _extend(original, kept):
                return
            if not file.replaced:
                self._set_aside(file, kept)
        self._record(self._folder)
        if _link(os.path.join(self.home.path, file.path), kept, os.fstat(original.fileno())):
            self._open.pop(file).close()
        else:
            write_atomically(kept, _blocks(original, 0))

    def _kept(self, file: File) -> str:
        return os.path.join(self._folder, file.path)

    def _set_aside(self, file: File, kept: str) -> None:
        """A transcript that began again leaves what it held before as a rescued copy of its own."""
        folder = f"{self._folder}-{os.urandom(3).hex()}"
        self._record(folder)
        private_folder(os.path.dirname(aside := os.path.join(folder, file.path)))
        os.rename(kept, aside)

    def _record(self, folder: str) -> None:
        if origin_of(folder) is None:
            record = msgspec.json.encode(_RescueRecord(_FORMAT, self.home.path))
            write_atomically(os.path.join(folder, _RECORD), [record])

    def close(self) -> None:
        for original in self._open.values():
            original.close()
        self._open = {}
        # A hard link grows with no event in its own folder, so make one. It may not exist.
        with suppress(OSError):
            for folder in HARNESSES[self.home.harness].layout.FOLDERS:
                os.utime(os.path.join(self._folder, folder))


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
            os.fsync(copy.fileno())
    return True


def _blocks(file: BinaryIO, offset: int) -> Iterator[bytes]:
    file.seek(offset)
    return iter(partial(file.read, CHUNK), b"")
