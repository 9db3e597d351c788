"""Turning a session's entries back into the files of a home."""

import os
from collections.abc import Iterable
from contextlib import suppress

from msgspec import Struct

from fleetui.files import clear_abandoned_drafts, write_atomically
from fleetui.harnesses.confinement import owner_of
from fleetui.harnesses.layout import Place
from fleetui.harnesses.mirroring import Content, Entry, Mirroring, in_one_piece
from fleetui.mirror.transfer.backups import Backup
from fleetui.mirror.transfer.loaded_copies import LoadedCopy, StreamName, Streams
from fleetui.mirror.transfer.to_store import in_sending_order
from fleetui.model.errors import Refused
from fleetui.model.text import one_line
from fleetui.observe.cursor import open_file
from fleetui.stores.keys import in_a_home

_NAME_LIMIT = 255


class Unpacked(Struct):
    """A session's streams as the contents of files."""

    files: dict[StreamName, dict[str, Content]] = {}
    """For each stream, its files by their paths in a home. Main transcripts are last."""
    skipped: list[str] = []

    @property
    def by_path(self) -> dict[str, Content]:
        return {
            path: data
            for stream_files in self.files.values()
            for path, data in stream_files.items()
        }

    def main_path(self, session_id: str) -> str | None:
        return next(iter(self.files.get(StreamName(session_id), ())), None)


def unpack(
    facet: Mirroring, streams: Streams, project: str, moved: tuple[str, str | None]
) -> Unpacked:
    """`moved` is an id, and the folder to put it in, if not the one that it came from."""
    unpacked, project = Unpacked(), in_a_home(project)
    for name in sorted(streams, key=lambda name: (*in_sending_order(name), name.id == moved[0])):
        folder = moved[1] if name.id == moved[0] else None
        folder = folder or facet.folder(project, streams.get(StreamName(name.id), streams[name]))
        files = facet.unpack(Place(project, *name), streams[name], folder)
        if files and all(map(_stays_inside, files)):
            unpacked.files[name] = files
        else:
            unpacked.skipped.append(one_line("/".join(filter(None, name))))
    return unpacked


def _stays_inside(path: str) -> bool:
    return path.isprintable() and all(
        name not in ("", ".", "..") and len(name.encode()) <= _NAME_LIMIT
        for name in path.split("/")
    )


class FileChanges(Struct):
    """What must change in a home for it to hold a session."""

    home: str
    write: dict[str, Content] = {}
    append: dict[str, Content] = {}
    remove: list[str] = []

    @classmethod
    def plan(
        cls, facet: Mirroring, home: str, there: LoadedCopy, wanted: Streams, unpacked: Unpacked
    ) -> "FileChanges":
        """`there` is what the home holds now."""
        if owner_of(home) is not None:
            raise Refused(f"{home} is another user's home, and is never written; run as that user")
        changes = cls(home)
        # A transcript with the right entries is left alone: it has lines that do not travel.
        settled = {
            file.path.removesuffix(".zst")
            for file in there.progress
            if not file.replaced
            and (links := _links(there.streams.get(name := StreamName.of(file), ())))
            and links == _links(wanted.get(name, ()))
        }
        files = unpacked.by_path
        for name, stream_files in unpacked.files.items():
            for path, data in stream_files.items():
                if path in facet.SHARED_FILES:
                    if there.streams.get(name) != wanted[name]:
                        earlier = changes.append.get(path, tuple)
                        changes.append[path] = in_one_piece(b"".join((*earlier(), *data())))
                elif path not in settled and not _holds(os.path.join(home, path), data):
                    changes.write[path] = data
        kept = {*files, *facet.SHARED_FILES, *(f"{path}.zst" for path in files.keys() & settled)}
        changes.remove = [
            file.path
            for file in there.progress
            if file.path not in kept
            and file.place.id in file.path
            and StreamName.of(file) in there.streams
        ]
        return changes

    def __bool__(self) -> bool:
        return bool(self.write or self.append or self.remove)

    @property
    def replaces(self) -> list[str]:
        paths = (os.path.join(self.home, path) for path in (*self.write, *self.remove))
        return list(filter(os.path.isfile, paths))

    def clear_drafts(self, paths: Iterable[str]) -> None:
        """Those beside these files of the home. A killed write leaves one, with its text."""
        for folder in set(map(os.path.dirname, paths)):
            clear_abandoned_drafts(os.path.join(self.home, folder))

    def apply(self, backup: Backup) -> None:
        self.clear_drafts(self.write)
        for path in self.replaces:
            backup.keep_file(path)
        for path, data in self.write.items():
            write_atomically(os.path.join(self.home, path), data())
        for path, data in self.append.items():
            flags = os.O_CREAT | os.O_APPEND | os.O_WRONLY
            with open(os.open(os.path.join(self.home, path), flags, 0o600), "ab") as file:
                file.write(b"".join(data()))
        for path in self.remove:
            os.unlink(os.path.join(self.home, path))
            with suppress(OSError):  # It holds other files.
                os.rmdir(os.path.dirname(os.path.join(self.home, path)))


def _links(entries: Iterable[Entry]) -> list[tuple[str, str | None]]:
    return list({entry.id: entry.parent for entry in entries if entry.id}.items())


def _holds(path: str, content: Content) -> bool:
    try:
        with open_file(path) as file:
            return all(file.read(len(piece)) == piece for piece in content()) and not file.read(1)
    except FileNotFoundError:
        return False


def lay_out(
    facet: Mirroring, session_id: str, there: LoadedCopy, wanted: Streams
) -> tuple[FileChanges, Unpacked]:
    """Plan to make a home's holding of a session what is wanted, in the folder that it is in."""
    assert there.home is not None
    main = there.streams.get(StreamName(session_id))
    folder = facet.folder(there.project, main) if main else None
    unpacked = unpack(facet, wanted, there.project, (session_id, folder))
    return FileChanges.plan(facet, there.home.path, there, wanted, unpacked), unpacked
