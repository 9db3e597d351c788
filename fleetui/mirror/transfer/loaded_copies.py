"""A copy of a session with its entries in hand, read from a home or from the store."""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

import psutil
from msgspec import Struct

from fleetui.harnesses.layout import SNAPSHOTS
from fleetui.harnesses.mirroring import Entry, File, Mirroring
from fleetui.model.errors import Refused
from fleetui.observe.chunks import anchor, chunks, is_compressed, open_file
from fleetui.observe.homes import Home
from fleetui.stores.backend import Backend, Key

_MEMORY_PER_BYTE = 6


class StreamName(NamedTuple):
    """A stream, whichever project it is in. A subagent may have an id of its own."""

    id: str
    part: str = ""

    @classmethod
    def of(cls, file: File) -> "StreamName":
        return cls(file.place.id, file.place.part)

    @property
    def is_snapshot(self) -> bool:
        return self.part.startswith(SNAPSHOTS)


Streams = dict[StreamName, list[Entry]]


class Mark(Struct, frozen=True):
    """How far a file has been read."""

    offset: int = 0
    position: int = 0
    anchor: int = 0


class Rewritten(Exception):
    """A file no longer begins with what was read from it."""


class LoadedCopy(Struct, kw_only=True, eq=False):
    """What one project of a home holds of a session, or of the store when `home` is None."""

    project: str
    home: Home | None = None
    streams: Streams = {}
    marks: dict[File, Mark] = {}
    versions: dict[StreamName, str] = {}
    damaged: set[StreamName] = set()

    def key(self, name: StreamName) -> Key:
        return Key(self.project, *name)

    def transcripts(self, owner: str) -> dict[str, list[Entry]]:
        return {
            name.part: entries
            for name, entries in self.streams.items()
            if name.id == owner and not name.is_snapshot
        }


def ids_of(entries: Iterable[Entry]) -> list[str]:
    """Each identity once, in order."""
    return list(dict.fromkeys(entry.id for entry in entries if entry.id))


def identities(streams: Streams) -> set[tuple[StreamName, str]]:
    return {(name, entry.id) for name, entries in streams.items() for entry in entries if entry.id}


def list_files(facet: Mirroring, home: Home, transcripts: Iterable[str]) -> list[File]:
    return [file for transcript in transcripts for file in facet.files(home.path, transcript)]


def require_memory(listed: Iterable[tuple[Home, list[File]]]) -> None:
    """Copies are merged in memory, so one that would exhaust it is refused before it is read."""
    size = 0
    for home, files in listed:
        for file in files:
            with suppress(FileNotFoundError):
                size += os.path.getsize(os.path.join(home.path, file.path))
    needed, free = _MEMORY_PER_BYTE * size, psutil.virtual_memory().available
    if needed > free:
        raise Refused(
            f"this session's files are {size >> 20:,} MB, which needs {needed >> 20:,} MB of "
            f"memory, and {free >> 20:,} MB is free"
        )


def read_onward(
    facet: Mirroring, home: Home, file: File, mark: Mark
) -> Iterator[tuple[list[Entry], Mark]]:
    """A file's entries past a mark, in batches, each with the mark that follows it."""
    path = os.path.join(home.path, file.path)
    with open_file(path) as opened:
        if file.replaced:
            yield facet.pack(file, opened.read(), 0), Mark()
            return
        if mark.offset and (is_compressed(path) or anchor(opened, mark.offset) != mark.anchor):
            raise Rewritten
        blank = b""
        for _, chunk in chunks(opened, path, mark.offset):
            # Blank lines travel with the line that follows them.
            chunk = blank + chunk
            if not (written := len(chunk.rstrip())):
                blank = chunk
                continue
            end = chunk.find(b"\n", written) + 1 or len(chunk)
            entries, blank = facet.pack(file, chunk[:end], mark.position), chunk[end:]
            # A last line that lacks its newline gives no place to go on from.
            checksum = anchor(opened, mark.offset + end) if chunk.endswith(b"\n") else -1
            mark = Mark(mark.offset + end, mark.position + len(entries), checksum)
            yield entries, mark


def read_local(facet: Mirroring, home: Home, files: list[File]) -> LoadedCopy:
    """Transcripts are read first, so that no file beside one is older than it."""
    copy = LoadedCopy(project=files[0].place.project if files else "", home=home)
    for file in sorted(files, key=lambda file: file.replaced):
        with suppress(FileNotFoundError):
            for entries, mark in read_onward(facet, home, file, Mark()):
                copy.marks[file] = mark
                if entries:
                    copy.streams.setdefault(StreamName.of(file), []).extend(entries)
    return copy


def read_stored(
    facet: Mirroring, store: Backend, project: str, known: Collection[StreamName]
) -> LoadedCopy:
    """Every stream of the ids among `known`. A store that cannot list them is asked for each."""
    copy = LoadedCopy(project=project)
    stamps = store.stamps({Key(project, name.id) for name in known})
    names = {StreamName(key.session, key.subpath) for key in stamps}
    for name in sorted(names.union(known if "list_subkeys" in store.missing else ())):
        reread(facet, store, copy, name)
    return copy


def reread(facet: Mirroring, store: Backend, copy: LoadedCopy, name: StreamName) -> None:
    page = store.read(copy.key(name))
    entries = [entry for entry in map(facet.parse, page.entries) if entry]
    copy.versions[name] = page.version
    copy.streams.pop(name, None)
    copy.damaged.discard(name)
    if entries:
        copy.streams[name] = entries
    if len(entries) < len(page.entries):
        copy.damaged.add(name)
