"""Finding a home's session files, and reading what is new in one."""

import os
from collections.abc import Callable, Iterable
from stat import S_ISREG
from typing import BinaryIO

import msgspec
from msgspec import Struct

from fleetui.harnesses import HARNESSES
from fleetui.harnesses.confinement import open_folder, status_of
from fleetui.harnesses.layout import TRANSCRIPT, Place
from fleetui.harnesses.reading import Facts, Reading
from fleetui.model.text import is_encodable, printable
from fleetui.observe.cursor import (
    LINE_LIMIT,
    Cursor,
    FileVersion,
    chunks,
    is_compressed,
    open_file,
    version_of,
)
from fleetui.observe.homes import Home
from fleetui.observe.indexing.pace import Pacer
from fleetui.observe.indexing.source import SlotUse, Source, SourceRead

NOT_UTF_8 = "is skipped: its name is not UTF-8"
_DEPTH_LIMIT = 10


class SessionFile(Struct, gc=False):
    """A file in a home that belongs to a session, found but not yet read."""

    path: str
    home: Home
    place: Place
    version: FileVersion


def examine(home: Home, path: str, names: tuple[str, ...]) -> SessionFile | None:
    """The session file at this path, if it is one."""
    place = HARNESSES[home.harness].layout.place(names)
    return _found(home, path, place) if place and is_encodable(path) else None


def _found(home: Home, path: str, place: Place) -> SessionFile | None:
    try:
        status = status_of(path)
    except OSError:
        return None
    if not S_ISREG(status.st_mode):
        return None
    if not place.id and place.kind == TRANSCRIPT:
        if not (owner := HARNESSES[home.harness].layout.owner(path)):
            return None
        place = Place(place.project, owner, place.part)
    return SessionFile(path, home, place, version_of(status))


class FolderListing(Struct):
    """The paths in one folder that are named like session files, and of the folders to go into."""

    files: list[str] = []
    folders: list[str] = []
    is_sure: bool = True
    """Nothing in it can become a session's without a change to the folder itself."""


def list_folder(home: Home, names: tuple[str, ...], problems: dict[str, str]) -> FolderListing:
    """What cannot be read is a problem."""
    layout, listing = HARNESSES[home.harness].layout, FolderListing()
    folder = "/".join((home.path, *names))
    try:
        if home.owner is not None:
            os.close(open_folder(folder))  # It may be behind a link.
        children = list(os.scandir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return FolderListing(is_sure=False)
    except OSError as error:
        problems[printable(folder)] = f"cannot be read: {error.strerror}"
        return FolderListing(is_sure=False)
    for child in children:
        within, path = (*names, child.name), child.path
        if not (path.isascii() or is_encodable(path)):
            problems[printable(path)] = NOT_UTF_8
            listing.is_sure = False
        elif layout.place(within):
            listing.files.append(path)
            listing.is_sure &= not child.is_symlink()
        elif within[0] in layout.FOLDERS and len(within) < _DEPTH_LIMIT and layout.descends(within):
            listing.is_sure &= not child.is_symlink()
            if _is_folder(child, follows_links=home.owner is None):
                listing.folders.append(path)
    return listing


def walk(home: Home, problems: dict[str, str], start: tuple[str, ...] = ()) -> list[SessionFile]:
    """The session files of a home, or of one folder in it."""
    files, pending = list[SessionFile](), [start]
    while pending:
        listing = list_folder(home, names := pending.pop(), problems)
        pending += ((*names, os.path.basename(path)) for path in listing.folders)
        found = (examine(home, path, (*names, os.path.basename(path))) for path in listing.files)
        files += filter(None, found)
    return files


def _is_folder(child: os.DirEntry[str], *, follows_links: bool) -> bool:
    if not (follows_links and child.is_symlink()):
        return child.is_dir(follow_symlinks=False)
    leads_back = (os.path.dirname(child.path) + "/").startswith(os.path.realpath(child) + "/")
    return os.path.isdir(child) and not leads_back


def read(
    found: SessionFile,
    before: Source | None = None,
    earlier_ids: Callable[[Source], Iterable[str]] = lambda _: (),
) -> SourceRead:
    """Read a file onward from `before` if that is still how it begins, else from its start."""
    path, home, place, version = found.path, found.home, found.place, found.version
    source = Source(path, home.harness, home, place, Facts(), version, version[2] / 1e9)
    reading = Reading(path, place.id, source.facts)
    continued, slots = False, []
    try:
        with open_file(path) as file:
            if before and (continued := _can_go_on(file, before)):
                source.facts, source.offset = copy_facts(before.facts), before.offset
                source.pace = before.pace
                reading = Reading(path, place.id, source.facts, lambda: earlier_ids(before))
            slots = _fold(file, source, reading)
    except OSError as error:
        source.facts.error = error.strerror or str(error)
    return SourceRead.of(source, reading.added, continued, slots)


def read_again(source: Source) -> SourceRead:
    """Read a known file from its start, when the index cannot give its ledger."""
    assert source.home is not None and isinstance(source.version, tuple)
    return read(SessionFile(source.path, source.home, source.place, source.version))


def copy_facts(facts: Facts) -> Facts:
    return msgspec.msgpack.decode(msgspec.msgpack.encode(facts), type=Facts)


def _can_go_on(file: BinaryIO, before: Source) -> bool:
    is_replaced_whole = before.place.kind in HARNESSES[before.harness].reader.REPLACED
    if is_replaced_whole or before.facts.error:
        return False
    return before.cursor.can_go_on_in(file, before.path)


def _fold(file: BinaryIO, source: Source, reading: Reading) -> list[SlotUse]:
    reader, kind = HARNESSES[source.harness].reader, source.place.kind
    if kind in reader.REPLACED:
        reader.fold(reading, kind, file.read(min(int(source.version[1]) + 4096, LINE_LIMIT)))
        return []
    pacer = Pacer(source)

    def on_long_line(offset: int) -> None:
        reading.note_damage(offset - reading.offset)

    for reading.offset, chunk in chunks(file, source.path, source.offset, on_long_line):
        pacer.fold(reading, chunk)
        source.offset = reading.offset + len(chunk)
    if not is_compressed(source.path):
        source.anchor = Cursor.at(file, source.offset).anchor
    return pacer.finish()
