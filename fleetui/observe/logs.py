"""Following log files through rotation and restarts, so that each failure is recorded once."""

import os
from contextlib import suppress
from glob import escape, glob
from typing import BinaryIO

from msgspec import Struct

from fleetui.observe.chunks import anchor, chunks, open_file
from fleetui.observe.failures import record_report, reports_in
from fleetui.state.context import Context
from fleetui.state.records import Records

_COMPRESSED = (".gz", ".zst", ".xz", ".bz2")


class _Cursor(Struct, frozen=True):
    inode: int
    offset: int
    anchor: int

    def fits(self, file: BinaryIO) -> bool:
        """Whether the file is, or is a copy of, the one that this cursor has read from."""
        status = os.fstat(file.fileno())
        if not self.offset:
            return status.st_ino == self.inode
        return status.st_size >= self.offset and anchor(file, self.offset) == self.anchor


class LogFiles:
    def __init__(self, context: Context) -> None:
        self.problems: dict[str, str] = {}
        self._context = context
        self._cursors = Records(context.database, "log_cursors", _Cursor)
        self._seen: dict[str, tuple[int, int, int]] = {}

    def paths(self) -> list[str]:
        matches = (glob(one, recursive=True) for one in self._context.settings.logs)
        found = [os.path.abspath(path) for paths in matches for path in paths]
        return [path for path in found if os.path.isfile(path) and not path.endswith(_COMPRESSED)]

    def follow(self) -> None:
        """Record the failures in whatever has been logged since the last call, by any process."""
        versions = {}
        for path in self.paths():
            with suppress(OSError):
                status = os.stat(path)
                versions[path] = (status.st_ino, status.st_size, status.st_ctime_ns)
        paths = versions.keys() | self._seen.keys()
        changed = sorted(path for path in paths if versions.get(path) != self._seen.get(path))
        self._seen = versions
        for path in {*changed, *self._follow_rotation(changed)} if changed else ():
            self.problems.pop(path, None)
            try:
                self._read(path)
            except FileNotFoundError:
                continue
            except OSError as error:
                self.problems[path] = f"cannot be read: {error.strerror or error}"

    def _follow_rotation(self, paths: list[str]) -> list[str]:
        """Move each cursor to where its log has been renamed or copied, and return those places."""
        with self._cursors.database.transaction():
            displaced = [
                (path, cursor)
                for path in paths
                if (cursor := self._cursors.get(path)) and not _fits(cursor, path, same_file=True)
            ]
            moves = {}
            for path, cursor in displaced:
                self._cursors.put(path, None)
                relatives = glob(escape(os.path.splitext(path)[0]) + "*")
                relatives.sort(key=lambda relative: relative == path)
                if heir := next((one for one in relatives if _fits(cursor, one)), None):
                    moves[heir] = cursor
            for heir, cursor in moves.items():
                self._cursors.put(heir, cursor)
        return list(moves)

    def _read(self, path: str) -> None:
        with open_file(path) as file:
            inode = os.fstat(file.fileno()).st_ino
            cursor = self._cursors.get(path)
            start = cursor.offset if cursor else 0
            if cursor is None:
                self._cursors.update(path, lambda now: now or _Cursor(inode, 0, 0))
            for offset, chunk in chunks(file, path, start, on_long_line=lambda _: None):
                reports, end = reports_in(chunk), offset + len(chunk)
                with self._cursors.database.transaction():
                    cursor = self._cursors.get(path)
                    if cursor is None or cursor.offset != start:
                        self._seen.pop(path, None)
                        return  # Another process is reading this log too.
                    for _, report in reports:
                        record_report(self._context, report)
                    self._cursors.put(path, _Cursor(inode, end, anchor(file, end)))
                start = end


def _fits(cursor: _Cursor, path: str, *, same_file: bool = False) -> bool:
    try:
        with open_file(path) as file:
            replaced = same_file and os.fstat(file.fileno()).st_ino != cursor.inode
            return not replaced and cursor.fits(file)
    except OSError:
        return False
