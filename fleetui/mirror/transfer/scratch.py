"""Keeping the texts of a large session's entries on disk while its copies are compared."""

import os
import shutil
import weakref

from fleetui.files import private_folder
from fleetui.harnesses.mirroring import Entry
from fleetui.model.errors import Refused
from fleetui.state.context import Context

KEPT_IN_MEMORY = 4 << 20
_ROOM_LEFT = 256 << 20
"""For the agents, which would lose turns on a full disk."""
_ROOM_CHECKED_EVERY = 16 << 20
_SIZE_BITS = 32


class _ScratchFile:
    """It has no name, and goes with the last entry that refers to it, or with the process."""

    def __init__(self, folder: str) -> None:
        from tempfile import TemporaryFile

        self._folder = private_folder(folder)
        self._file = TemporaryFile(buffering=0, dir=folder)  # noqa: SIM115
        self._size = self._checked_to = 0
        weakref.finalize(self, self._file.close)

    def add(self, text: bytes) -> int:
        """Returns its offset and its size as one number, which takes less memory than two."""
        start, end = self._size, self._size + len(text)
        if end > self._checked_to:
            self._require_room(len(text) + _ROOM_CHECKED_EVERY)
            self._checked_to = end + _ROOM_CHECKED_EVERY
        while self._size < end:
            self._size += self._file.write(text[self._size - start :])
        return start << _SIZE_BITS | len(text)

    def read(self, span: int) -> bytes:
        start, size = divmod(span, 1 << _SIZE_BITS)
        return os.pread(self._file.fileno(), size, start)

    def _require_room(self, size: int) -> None:
        if shutil.disk_usage(self._folder).free < size + _ROOM_LEFT:
            raise Refused(
                f"a session this large is compared on disk, and {self._folder} has too little "
                f"room; free the session's size and {_ROOM_LEFT >> 20} MB more"
            )


class _EntryOnDisk(Entry, kw_only=True):
    """An entry whose text is read each time that it is wanted."""

    file: _ScratchFile
    span: int

    @property
    def text(self) -> bytes:
        return self.file.read(self.span)


class Scratch:
    """Holds the entries of one session's copies: the first in memory, and the rest on disk.

    The texts are copied, since a transcript or a stream may change while an action is under way.
    What several copies have in common is held once.
    """

    def __init__(self, context: Context) -> None:
        self._folder = context.path("cache")
        self._room = KEPT_IN_MEMORY
        self._file: _ScratchFile | None = None
        self._by_hash: dict[int, Entry] = {}
        self._ids: dict[str | None, str | None] = {}

    def keep(self, entry: Entry) -> Entry:
        """An equal entry, to be held in place of this one."""
        text = entry.text
        if self._room >= len(text):
            self._room -= len(text)
            return entry
        if (known := self._by_hash.get(hash(text))) and known.text == text:
            return known
        file = self._file = self._file or _ScratchFile(self._folder)
        names = (self._ids.setdefault(name, name) for name in (entry.id, entry.parent))
        kept = self._by_hash[hash(text)] = _EntryOnDisk(b"", *names, file=file, span=file.add(text))
        return kept
