"""A copy of a session with its entries at hand, read from a home or from the store."""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import product
from typing import NamedTuple

from msgspec import Struct

from fleetui.harnesses.layout import SNAPSHOTS
from fleetui.harnesses.mirroring import Entry, File, Mirroring
from fleetui.mirror.transfer.scratch import Scratch
from fleetui.model.session import SessionRef
from fleetui.observe.cursor import Cursor, chunks, open_file, version_of
from fleetui.observe.homes import Home
from fleetui.state.context import Context
from fleetui.state.mirror_state import MirrorStates
from fleetui.stores.backend import ABSENT, Backend, Key
from fleetui.verdicts.cut_heads import head_length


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


class FileProgress(Struct, frozen=True):
    """How far a file has been read, and how many entries that made."""

    cursor: Cursor = Cursor()
    entries: int = 0


class Rewritten(Exception):
    """A file no longer begins with what was read from it."""


class LoadedCopy(Struct, kw_only=True, eq=False):
    """A session's entries in one project of a home, or of the store when `home` is None."""

    project: str
    home: Home | None = None
    streams: Streams = {}
    progress: dict[File, FileProgress] = {}
    versions: dict[StreamName, str] = {}
    damaged: set[StreamName] = set()
    scratch: Scratch | None = None
    """Of a stored copy, which is read again after a write."""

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


def read_onward(
    facet: Mirroring, home: Home, file: File, progress: FileProgress
) -> Iterator[tuple[list[Entry], FileProgress]]:
    """A file's further entries, in batches, each with the progress that includes it."""
    path, offset, count = (
        os.path.join(home.path, file.path),
        progress.cursor.offset,
        progress.entries,
    )
    with open_file(path) as opened:
        if file.replaced:
            yield facet.pack(file, opened.read(), 0), FileProgress()
            return
        version = version_of(os.fstat(opened.fileno()))
        if offset and not progress.cursor.can_go_on_in(opened, path):
            raise Rewritten
        blank = b""
        for _, chunk in chunks(opened, path, offset):
            # Blank lines travel with the line that follows them.
            chunk = blank + chunk
            if not (written := len(chunk.rstrip())):
                blank = chunk
                continue
            end = chunk.find(b"\n", written) + 1 or len(chunk)
            entries, blank = facet.pack(file, chunk[:end], count), chunk[end:]
            offset, count = offset + end, count + len(entries)
            # After a last line that lacks its newline, the next reading has to start again.
            is_whole = chunk.endswith(b"\n")
            cursor = Cursor.at(opened, offset, version) if is_whole else Cursor(offset=offset)
            yield entries, FileProgress(cursor, count)


def read_local(facet: Mirroring, home: Home, files: list[File], scratch: Scratch) -> LoadedCopy:
    """Transcripts are read first, so that no file beside one is older than it."""
    copy = LoadedCopy(project=files[0].place.project if files else "", home=home)
    for file in sorted(files, key=lambda file: file.replaced):
        with suppress(FileNotFoundError):
            for entries, progress in read_onward(facet, home, file, FileProgress()):
                copy.progress[file] = progress
                if entries:
                    copy.streams.setdefault(StreamName.of(file), []).extend(
                        map(scratch.keep, entries)
                    )
    return copy


def leave_out_cut(context: Context, ref: SessionRef, local: Iterable[LoadedCopy]) -> None:
    """Drop from these copies what a retention job has deleted from the store."""
    cut = MirrorStates(context.database).of(ref).cut
    for copy, (part, ids) in product(local, cut.items()):
        stream = copy.streams.pop(name := StreamName(ref.id, part), [])
        start = head_length((entry.id for entry in stream), set(ids))
        while start and start < len(stream) and not stream[start].id:
            start += 1  # Bookkeeping goes with the entry that it follows, and may quote it.
        if stream[start:]:
            copy.streams[name] = stream[start:]


def read_stored(
    facet: Mirroring, store: Backend, project: str, known: Collection[StreamName], scratch: Scratch
) -> LoadedCopy:
    """Every stream of the ids among `known`. A store that cannot list them is asked for each."""
    copy = LoadedCopy(project=project, scratch=scratch)
    stamps = store.stamps({Key(project, name.id) for name in known})
    names = {StreamName(key.session, key.subpath) for key in stamps}
    for name in sorted(names.union(known if "list_subkeys" in store.missing else ())):
        reread(facet, store, copy, name)
    return copy


class StoredRows(Struct):
    """One stream as the store has it."""

    version: str = ABSENT
    rows: list[Entry] = []
    """The damaged ones too."""
    entries: list[Entry] = []


def read_rows(facet: Mirroring, store: Backend, copy: LoadedCopy, name: StreamName) -> StoredRows:
    assert copy.scratch is not None
    found = StoredRows()
    for page in store.read_pages(copy.key(name)):
        if not page.continued:
            found = StoredRows()
        found.version = page.version
        for text in page.entries:
            entry = facet.parse(text)
            found.rows.append(kept := copy.scratch.keep(entry or Entry(text)))
            if entry:
                found.entries.append(kept)
    return found


def reread(facet: Mirroring, store: Backend, copy: LoadedCopy, name: StreamName) -> None:
    found = read_rows(facet, store, copy, name)
    copy.versions[name] = found.version
    copy.streams.pop(name, None)
    copy.damaged.discard(name)
    if found.entries:
        copy.streams[name] = found.entries
    if len(found.entries) < len(found.rows):
        copy.damaged.add(name)
