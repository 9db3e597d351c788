"""Following log files through rotation and restarts, so that each failure is recorded once."""

import os
import sqlite3
import time
from contextlib import suppress
from glob import escape, glob
from itertools import islice
from typing import BinaryIO

from msgspec import Struct
from msgspec.structs import replace

from fleetui import log
from fleetui.observe.cursor import Cursor, chunks, open_file
from fleetui.observe.failure_logs.reports import record_report, reports_in
from fleetui.state.context import Context
from fleetui.state.records import Records

_COMPRESSED = (".gz", ".zst", ".xz", ".bz2")
_REPORTS_AT_ONCE = 200
"""In one transaction, so that a flood of them keeps no other writer waiting."""
_BYTES_AT_ONCE = 32 << 20
GONE_LOGS_KEPT = 1_000
"""A log that is missing may come back with its volume, so its cursor is not dropped at once."""


class _LogPosition(Struct, frozen=True):
    """How far a log has been read, as the database keeps it."""

    inode: int
    offset: int
    anchor: int
    rotated: bool = False
    """Its log was moved here, where the `logs` setting may not look."""

    def fits(self, file: BinaryIO) -> bool:
        """Whether the file is, or is a copy of, the one that has been read."""
        if not self.offset:  # Every file begins with nothing, so only the inode can tell.
            return os.fstat(file.fileno()).st_ino == self.inode
        return Cursor(offset=self.offset, anchor=self.anchor).fits(file)


class LogFiles:
    """The logs that the `logs` setting names. Any number of processes may follow them."""

    def __init__(self, context: Context) -> None:
        self._problems: dict[str, str] = {}
        self._unmatched: list[str] = []
        self._context = context
        self._cursors = Records(context.database, "log_cursors", _LogPosition)
        self._seen: dict[str, tuple[int, int, int]] = {}
        self._unread = self._review_cursors() if context.settings.logs else set()
        self.is_behind = False
        """The last `follow` reached its time limit."""

    def _review_cursors(self) -> set[str]:
        """Forget logs that are long gone. Returns the rotated ones, which may have more to read."""
        cursors = self._cursors.all()
        gone = [path for path in cursors if not os.path.exists(path)]
        with log.tolerating("forgetting old logs", sqlite3.OperationalError):
            for path in gone[:-GONE_LOGS_KEPT]:
                self._cursors.put(path, None)
        return {path for path, cursor in cursors.items() if cursor.rotated}.difference(gone)

    @property
    def notices(self) -> list[str]:
        return [
            *(f"{path} {problem}" for path, problem in self._problems.items()),
            *(f"No failure log matches {pattern} yet." for pattern in self._unmatched),
            *(["Still reading the failure logs."] if self.is_behind else []),
        ]

    def paths(self) -> list[str]:
        matches = {
            pattern: glob(pattern, recursive=True) for pattern in self._context.settings.logs
        }
        self._unmatched = [pattern for pattern, paths in matches.items() if not paths]
        found = [os.path.abspath(path) for paths in matches.values() for path in paths]
        return [path for path in found if os.path.isfile(path) and not path.endswith(_COMPRESSED)]

    def follow(self, time_limit: float = float("inf")) -> None:
        """Record the failures in whatever has been logged since the last call, by any process.

        What is not recorded within `time_limit` seconds, or for want of disk, waits for the next.
        """
        deadline, versions = time.monotonic() + time_limit, {}
        for path in self.paths():
            with suppress(OSError):  # It has been rotated away since it was listed.
                status = os.stat(path)
                versions[path] = (status.st_ino, status.st_size, status.st_ctime_ns)
        paths = versions.keys() | self._seen.keys()
        self._unread.update(path for path in paths if versions.get(path) != self._seen.get(path))
        if self._seen.keys() - versions.keys():
            self._review_cursors()
        self._seen, self.is_behind = versions, False
        try:
            while self._unread and not self.is_behind:
                self._read_unread(deadline)
                self.is_behind = bool(self._unread) and time.monotonic() > deadline
        except sqlite3.OperationalError as error:
            log.failure("reading the failure logs", error)
            self._problems |= dict.fromkeys(self._unread, f"will be read later: {error}")

    def _read_unread(self, deadline: float) -> None:
        self._unread.update(self._follow_rotation(sorted(self._unread)))
        for path in sorted(self._unread, reverse=True):  # `app.log.1` is older than `app.log`.
            self._problems.pop(path, None)
            try:
                if not self._read_some(path):
                    continue
            except FileNotFoundError:
                pass  # It has been rotated away, which the next `follow` will see.
            except OSError as error:
                self._problems[path] = f"cannot be read: {error.strerror or error}"
            self._unread.remove(path)
            if time.monotonic() > deadline:
                return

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
                relatives = glob(escape(os.path.splitext(path)[0]) + "*")
                relatives.sort(key=lambda relative: relative == path)
                if new_path := next(
                    (relative for relative in relatives if _fits(cursor, relative)), None
                ):
                    moves[new_path] = replace(cursor, rotated=new_path != path)
                if new_path or os.access(path, os.R_OK):
                    self._cursors.put(path, None)
            for new_path, cursor in moves.items():
                self._cursors.put(new_path, cursor)
        return list(moves)

    def _read_some(self, path: str) -> bool:
        """Read on as far as one batch of reports, and say whether the end was reached."""
        with open_file(path) as file:
            inode = os.fstat(file.fileno()).st_ino
            fresh = _LogPosition(inode, 0, 0)
            cursor = self._cursors.get(path) or self._cursors.update(path, lambda now: now or fresh)
            assert cursor is not None
            if not cursor.fits(file):
                return True  # It has just been rotated, which the next `follow` will see.
            end, reports, is_all = cursor.offset, [], False
            for offset, chunk in chunks(file, path, cursor.offset, on_long_line=lambda _: None):
                reports = list(islice(reports_in(chunk), _REPORTS_AT_ONCE))
                end = offset + (reports[-1][0] if len(reports) == _REPORTS_AT_ONCE else len(chunk))
                if reports or end > cursor.offset + _BYTES_AT_ONCE:
                    break
            else:
                is_all = True
            if end == cursor.offset:
                return True
            with self._cursors.database.transaction():
                if self._cursors.get(path) != cursor:
                    return False  # Another process is reading this log too.
                for _, report in reports:
                    record_report(self._context, report)
                self._cursors.put(
                    path, _LogPosition(inode, end, Cursor.at(file, end).anchor, cursor.rotated)
                )
            return is_all


def _fits(cursor: _LogPosition, path: str, *, same_file: bool = False) -> bool:
    try:
        with open_file(path) as file:
            replaced = same_file and os.fstat(file.fileno()).st_ino != cursor.inode
            return not replaced and cursor.fits(file)
    except OSError:
        return False
